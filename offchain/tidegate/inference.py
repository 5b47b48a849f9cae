"""OpenAI requests as Tidegate sells them: what one may cost, and how a node is held to that."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from pydantic_core import from_json, to_json

from tidegate.errors import TidegateError

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, EMBEDDINGS = "/v1/responses", "/v1/embeddings"
PATHS = (CHAT, COMPLETIONS, RESPONSES, EMBEDDINGS)
MAX_REQUEST_BYTES = 4 * 2**20
MAX_ANSWER_BYTES = 16 * 2**20
BYTES_PER_UNIT = 4
"""A prompt is counted by its size, so that client and keeper agree on it without the model's tokenizer."""
DEFAULT_MAX_TOKENS = 512

_PROMPT_FIELDS = {CHAT: "messages", COMPLETIONS: "prompt", RESPONSES: "input", EMBEDDINGS: "input"}
_LIMIT_FIELDS = ("max_completion_tokens", "max_output_tokens", "max_tokens")
# vLLM and llama.cpp take these. Each lets a request outrun its limit, or reach into the provider's machine.
_REFUSED_FIELDS = frozenset(
    {"n_predict", "n_cmpl", "best_of", "use_beam_search", "priority", "id_slot", "lora", "background"}
    | {"chat_template", "vllm_xargs", "kv_transfer_params", "ec_transfer_params"}
    | {"previous_response_id", "conversation", "prompt_embeds"}
)
_MEDIA_FIELDS = frozenset({"url", "image_url", "audio_url", "video_url", "file_url"})


class BadRequest(TidegateError):
    """No node will be asked. The message says why, and never quotes the prompt."""


def parse_object(data: bytes) -> dict[str, Any]:
    """Read untrusted JSON. Unlike the standard library's parser, this one limits nesting (to 200 levels)."""
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise BadRequest(f"the body is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise BadRequest("the body must be a JSON object")
    return value


@dataclass(frozen=True)
class Inference:
    """A request that has passed `check`. Fields that Tidegate does not know pass through."""

    path: str
    body: dict[str, Any]
    prompt_units: int
    choices: int
    max_tokens: int | None
    """For each choice, as the client asked."""

    @classmethod
    def check(cls, path: object, body: object) -> Self:
        if path not in PATHS:
            raise BadRequest(f"the url must be one of {', '.join(PATHS)}")
        if not isinstance(body, dict):
            raise BadRequest("the body must be a JSON object")
        prompt = body.get(_PROMPT_FIELDS[path])
        if not isinstance(prompt, str | list) or not prompt:
            raise BadRequest(f"{_PROMPT_FIELDS[path]} is missing or empty")
        if refused := [name for name in _REFUSED_FIELDS & body.keys() if body[name] is not None]:
            raise BadRequest(f"not supported: {', '.join(sorted(refused))}")
        # vLLM reads `messages` on its embeddings path too.
        media = prompt if path == CHAT else [prompt, body.get("messages")]
        if any(not link.startswith("data:") for link in _media_links(media)):
            raise BadRequest("media must be sent as data: URLs, since nodes fetch nothing")
        limits = [_count(body, name) for name in _LIMIT_FIELDS if body.get(name) is not None]
        choices = _count(body, "n") if body.get("n") is not None else 1
        if path == COMPLETIONS and isinstance(prompt, list) and not all(isinstance(p, int) for p in prompt):
            choices *= len(prompt)
        size = len(to_json({name: value for name, value in body.items() if name != "model"}))
        if size > MAX_REQUEST_BYTES:
            raise BadRequest(f"the request is larger than {MAX_REQUEST_BYTES:,} bytes")
        return cls(path, body, -(-size // BYTES_PER_UNIT), choices, min(limits, default=None))

    @classmethod
    def chat(cls, prompt: str, max_tokens: int | None = None) -> Self:
        limit = {} if max_tokens is None else {"max_tokens": max_tokens}
        return cls.check(CHAT, {"messages": [{"role": "user", "content": prompt}], **limit})

    def units(self, default_max_tokens: int = DEFAULT_MAX_TOKENS) -> int:
        """The allowance that this request needs."""
        if self.path == EMBEDDINGS:
            return self.prompt_units
        return self.prompt_units + self.choices * (self.max_tokens or default_max_tokens)

    def for_node(self, model: str, units: int, most_tokens: int | None = None) -> dict[str, Any]:
        """The body to send to a node, which can then spend no more than `units`."""
        body = {name: value for name, value in self.body.items() if name not in _LIMIT_FIELDS} | {"model": model}
        room = (units - self.prompt_units) // self.choices
        if room < (0 if self.path == EMBEDDINGS else 1):
            raise BadRequest(f"the prompt alone takes {self.prompt_units} of the {units} units paid for")
        if self.path != EMBEDDINGS:
            limit = min(room, self.max_tokens or room, most_tokens or room)
            body["max_output_tokens" if self.path == RESPONSES else "max_tokens"] = limit
        return body


def answer_text(answer: dict[str, Any]) -> str:
    """The text of a chat, completions or responses answer; empty if it has none."""
    match answer:
        case {"choices": [{"message": {"content": str(text)}}, *_]} | {"choices": [{"text": str(text)}, *_]}:
            return text
        case {"output": [*_, {"content": [{"text": str(text)}, *_]}]}:
            return text
    return ""


def _count(body: dict[str, Any], name: str) -> int:
    value = body[name]
    if type(value) is not int or value < 1:
        raise BadRequest(f"{name} must be a whole number of at least 1")
    return value


def _media_links(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _media_links(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, str) and name in _MEDIA_FIELDS:
                yield item
            elif name in ("input_audio", "input_video") and isinstance(item, dict):
                # llama.cpp also follows a link that is given in place of the base64 data.
                yield from (text for text in item.values() if isinstance(text, str) and ":" in text)
            else:
                yield from _media_links(item)
