"""How to run a model server, written once for every platform."""

import re
import sys
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from tidegate.drivers.protocol import CannotDeliver, NodeSpec

# Only a bare {word} counts, so JSON, ${variables} and {{jinja}} in an argument pass through as written.
_PLACEHOLDER = re.compile(r"(?<![{$])\{([a-z_]+)\}")
_PLACEHOLDER_NAMES = ("host", "port", "model", "slots")

VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class NodeTemplate(BaseModel):
    """A model server's command and environment. Both may use {host}, {port}, {model} and {slots}."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True)

    command: list[str] = []
    """The program and its arguments; no shell reads them. Empty where the platform supplies the command."""
    env: dict[VariableName, str] = Field(default={}, repr=False)
    api_key_env: VariableName
    """The variable from which the server reads its API key, which keeps the key off command lines."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.api_key_env in self.env:
            raise ValueError(f"env must not set {self.api_key_env}: each node gets a key of its own")
        for text in (*self.command, *self.env.values()):
            if "\0" in text:
                raise ValueError("an argument or a variable cannot hold a NUL character")
            for name in _PLACEHOLDER.findall(text):
                if name not in _PLACEHOLDER_NAMES:
                    raise ValueError(f"unknown placeholder {{{name}}}; use {', '.join(_PLACEHOLDER_NAMES)}")
        return self

    def render(self, spec: NodeSpec, host: str, port: int) -> tuple[list[str], dict[str, str]]:
        """The command and environment of one node, which is to listen on `host` and `port`."""
        # The pool's operator names the model, and must not be able to pass options to a provider's server.
        if spec.model.startswith("-") or not spec.model.isprintable():
            raise CannotDeliver(f"{spec.model!r} is not a usable model name")
        values = {"host": host, "port": port, "model": spec.model, "slots": spec.slots}

        def fill(text: str) -> str:
            return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), text)

        env = {name: fill(value) for name, value in self.env.items()}
        return [fill(argument) for argument in self.command], env | {self.api_key_env: spec.api_key}


def standin_template(start_delay: float = 0.0, seconds_per_token: float = 0.0) -> NodeTemplate:
    """Runs `tidegate.standin`, the stand-in model for demos and tests, on this machine's Python."""
    return NodeTemplate(
        command=[
            *(sys.executable, "-P", "-m", "tidegate.standin"),
            *("--host={host}", "--port={port}", "--model={model}", "--slots={slots}"),
            *(f"--start-delay={start_delay}", f"--seconds-per-token={seconds_per_token}"),
        ],
        api_key_env="STANDIN_API_KEY",
    )
