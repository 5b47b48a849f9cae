"""How to run a model server, written once for every platform."""

import re
import sys
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from tidegate.drivers.credentials import MASK, find_credential
from tidegate.drivers.protocol import CannotDeliver, DriverConfigError, NodeSpec
from tidegate.files import Section

# Only a bare {word} counts, so JSON, ${variables} and {{jinja}} in an argument pass through as written.
_PLACEHOLDER = re.compile(r"(?<![{$])\{([a-z_]+)\}")
_PLACEHOLDER_NAMES = ("host", "port", "model", "slots", "gpus")

VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Image = Annotated[str, StringConstraints(pattern=r"^[\w./:-]+(:\w[\w.-]*|@sha256:[0-9a-f]{64})$")]
"""With a tag or a digest."""

_PRESETS: dict[str, dict[str, Any]] = {
    "vllm": {
        "image": "vllm/vllm-openai:v0.26.0",
        "command": [
            *("vllm", "serve", "{model}", "--host={host}", "--port={port}"),
            *("--max-num-seqs={slots}", "--tensor-parallel-size={gpus}"),
        ],
        "api_key_env": "VLLM_API_KEY",
        "secret_env": ["HF_TOKEN"],
    }
}


class Resources(Section):
    """What one node is given where it runs as a container."""

    gpus: int = Field(default=1, ge=0, le=24)
    cpus: int = Field(default=4, ge=1, le=384)
    memory_gib: int = Field(default=32, ge=1, le=2048)
    storage_gib: int = Field(default=100, ge=1, le=32768)
    shared_memory_gib: int = Field(default=8, ge=0, le=2048)
    """The size of /dev/shm, through which PyTorch's processes talk."""


class NodeTemplate(Section):
    """A model server's command and environment. Both may use {host}, {port}, {model}, {slots} and {gpus}."""

    preset: Literal["vllm"] | None = None
    """Defaults for the other fields. What the file sets itself still wins."""
    command: list[str] = []
    """The program and its arguments; no shell reads them. Empty where the platform supplies the command."""
    extra_args: list[str] = []
    """Follow the command, so that a preset's need not be repeated."""
    env: dict[VariableName, str] = Field(default={}, repr=False)
    api_key_env: VariableName
    """The variable from which the server reads its API key, which keeps the key off command lines."""
    secret_env: list[VariableName] = []
    """Credentials that each node is handed, if the keeper has them."""
    image: Image | None = None
    port: int = Field(default=8000, ge=1, le=65535)
    """Inside a container."""
    health_path: str = Field(default="/health", pattern=r"^/\S*$")
    resources: Resources = Resources()

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        return _PRESETS.get(str(data.get("preset")), {}) | data if isinstance(data, dict) else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.extra_args and not self.command:
            raise ValueError("extra_args needs a command or a preset")
        if self.api_key_env in (*self.env, *self.secret_env):
            raise ValueError(f"env must not set {self.api_key_env}: each node gets a key of its own")
        for text in (*self.command, *self.extra_args, *self.env.values()):
            if "\0" in text:
                raise ValueError("an argument or a variable cannot hold a NUL character")
            for name in _PLACEHOLDER.findall(text):
                if name not in _PLACEHOLDER_NAMES:
                    raise ValueError(f"unknown placeholder {{{name}}}; use {', '.join(_PLACEHOLDER_NAMES)}")
        return self

    def secrets(self) -> dict[str, str]:
        return {name: value for name in self.secret_env if (value := find_credential(name))}

    def require_image(self, driver: str) -> str:
        if self.image is None:
            raise DriverConfigError(f"driver {driver!r} runs containers: set node.image, or node.preset")
        return self.image

    def render_container(self, spec: NodeSpec, masked: bool = False) -> tuple[list[str], dict[str, str]]:
        return self.render(spec, "0.0.0.0", self.port, masked)

    def render(self, spec: NodeSpec, host: str, port: int, masked: bool = False) -> tuple[list[str], dict[str, str]]:
        """The command and environment of one node, which is to listen on `host` and `port`."""
        # The pool's operator names the model, and must not be able to pass options to a provider's server.
        # Kubernetes, on which Akash's providers run too, would replace $(NAME) with the value of a secret.
        if spec.model.startswith("-") or "$(" in spec.model or not spec.model.isprintable():
            raise CannotDeliver(f"{spec.model!r} is not a usable model name")
        values = {"host": host, "port": port, "model": spec.model, "slots": spec.slots, "gpus": self.resources.gpus}

        def fill(text: str) -> str:
            return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), text)

        env = {name: fill(value) for name, value in self.env.items()}
        secrets = self.secrets() | {self.api_key_env: spec.api_key}
        command = [fill(argument) for argument in (*self.command, *self.extra_args)]
        return command, env | (dict.fromkeys(secrets, MASK) if masked else secrets)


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
