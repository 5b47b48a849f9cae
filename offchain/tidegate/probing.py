"""The smallest real inference, by which monitors and keepers tell a working node from a broken one."""

import secrets
from typing import Any

from pydantic_core import to_json

from tidegate.inference import CHAT, COMPLETIONS, EMBEDDINGS
from tidegate.settings import Api


def probe_request(model: str, api: Api) -> tuple[str, bytes]:
    """A path and a body. The text is new each time, so that no cache can answer for the model."""
    text = f"Count up from {secrets.randbelow(10**6)}."
    probes: dict[str, tuple[str, dict[str, object]]] = {
        "chat": (CHAT, {"messages": [{"role": "user", "content": text}], "max_tokens": 1}),
        "completions": (COMPLETIONS, {"prompt": text, "max_tokens": 1}),
        "embeddings": (EMBEDDINGS, {"input": text}),
    }
    path, body = probes[api]
    return path, to_json({"model": model} | body)


def is_answer(body: dict[str, Any]) -> bool:
    """Whether `body` has the shape of an answer on any of the OpenAI paths."""
    match body:
        case {"choices": [{"message": {}} | {"text": str()}, *_]} | {"data": [{"embedding": _}, *_]}:
            return True
        case {"output": [*_]}:
            return True
    return False
