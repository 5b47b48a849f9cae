"""Asks a model server for a stream, and puts the stream together into the answer that it would otherwise give."""

from collections.abc import Iterator
from typing import Any

from tidegate.errors import TidegateError
from tidegate.inference import CHAT, RESPONSES, BadRequest, parse_object

Json = dict[str, Any]

_GROWING_TEXTS = frozenset({"content", "text", "arguments", "refusal", "reasoning", "reasoning_content"})
_LAST_RESPONSE_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class BrokenStream(TidegateError):
    """The stream ended before its answer did, or is malformed."""


def as_streaming(path: str, body: Json) -> Json:
    return body | {"stream": True} | ({} if path == RESPONSES else {"stream_options": {"include_usage": True}})


def assemble(path: str, stream: bytes) -> tuple[int, Json]:
    """The HTTP status and the body that a whole stream of server-sent events amounts to."""
    answer: Json = {}
    try:
        for data in _event_data(stream):
            if data == b"[DONE]" and answer:
                return 200, _as_chat_completion(answer) if path == CHAT else answer
            event = parse_object(data)
            if event.get("type") in _LAST_RESPONSE_EVENTS:
                return 200, event["response"]
            if error := event if event.get("type") == "error" else event.get("error"):
                code = error.get("code") if isinstance(error, dict) else None
                return code if isinstance(code, int) and 400 <= code < 600 else 500, {"error": error}
            if path != RESPONSES:
                _merge(answer, event)
    except (BadRequest, AttributeError, KeyError, TypeError):
        raise BrokenStream("the node's stream is malformed") from None
    raise BrokenStream("the node's stream ended early")


def _event_data(stream: bytes) -> Iterator[bytes]:
    return (line[5:].strip() for line in stream.splitlines() if line.startswith(b"data:"))


def _merge(whole: Json, piece: Json) -> None:
    for name, value in piece.items():
        if value is None:
            whole.setdefault(name, None)
        elif isinstance(value, dict):
            whole[name] = whole.get(name) or {}
            _merge(whole[name], value)
        elif isinstance(value, list):
            whole[name] = whole.get(name) or []
            _extend(whole[name], value)
        elif isinstance(value, str) and name in _GROWING_TEXTS:
            whole[name] = (whole.get(name) or "") + value
        else:
            whole[name] = value


def _extend(items: list[Any], more: list[Any]) -> None:
    """Choices and tool calls come in pieces that share an index. Anything else, such as logprobs, adds up."""
    for item in more:
        if not (isinstance(item, dict) and "index" in item):
            items.append(item)
        elif earlier := next((known for known in items if known["index"] == item["index"]), None):
            _merge(earlier, item)
        else:
            items.append(item)
            items.sort(key=lambda known: known["index"])


def _as_chat_completion(answer: Json) -> Json:
    for choice in answer["choices"]:
        choice["message"] = {"role": "assistant", "content": None} | choice.pop("delta", {})
        for call in choice["message"].get("tool_calls") or []:
            call.pop("index", None)
    return answer | {"object": "chat.completion"}
