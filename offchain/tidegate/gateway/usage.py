"""Works out the units that a reply costs. A node's own count is believed only as far as the reply bears it out."""

from collections.abc import Iterator
from typing import Any

from tidegate.errors import TidegateError
from tidegate.inference import BadRequest, parse_object
from tidegate.probing import is_answer

MAX_EVENT_BYTES = 4 * 2**20

_ANSWER_FIELDS = frozenset({"content", "text"})
_OUTPUT_FIELDS = _ANSWER_FIELDS | {"reasoning", "reasoning_content", "refusal", "name", "arguments"}
_LAST_EVENTS = frozenset({"response.completed", "response.incomplete", "response.failed"})


class BadReply(TidegateError):
    """The node sent something that is not an answer."""


class Tally:
    """Output costs at least a token for each word or streamed piece, and at most one for each byte."""

    def __init__(self, prompt_units: int, answer_units: int) -> None:
        """The two parts of the request's allowance."""
        self._prompt_units, self._answer_units = prompt_units, answer_units
        self.least = self._most = 0
        self._usage: dict[str, Any] | None = None

    def units(self) -> int:
        if self._usage is None and not self._most:
            return 0
        prompt = min(self._claimed("prompt_tokens", "input_tokens", self._prompt_units), self._prompt_units)
        answer = max(self._claimed("completion_tokens", "output_tokens", 0), self.least)
        return prompt + min(answer, self._most, self._answer_units)

    def read_answer(self, body: bytes, echoes_prompt: bool = False) -> None:
        answer = _parse(body)
        if not is_answer(answer):
            raise BadReply("the reply holds no answer")
        for name, text in _texts(answer.get("choices") or answer.get("output")):
            self._most += len(text.encode())
            if name in _ANSWER_FIELDS and not echoes_prompt:
                self.least += len(text.split())
        self._usage = answer["usage"] if isinstance(answer.get("usage"), dict) else {}

    def _claimed(self, name: str, other_name: str, default: int) -> int:
        usage = self._usage or {}
        count = usage.get(name, usage.get(other_name))
        return count if type(count) is int and count > 0 else default


class StreamTally(Tally):
    """Reads server-sent events, in whatever pieces they come."""

    def __init__(self, prompt_units: int, answer_units: int, show_usage: bool) -> None:
        super().__init__(prompt_units, answer_units)
        self.ended = self._failed = False
        self._show_usage = show_usage
        self._pending = b""

    def units(self) -> int:
        """A stream that fails before any output is free, even if the node has counted its prompt."""
        return super().units() if self._most or (self.ended and not self._failed) else 0

    def feed(self, piece: bytes) -> bytes:
        """Returns the whole events to pass on."""
        data = self._pending + piece
        *events, self._pending = (data.replace(b"\r\n", b"\n") if b"\r" in data else data).split(b"\n\n")
        if len(self._pending) > MAX_EVENT_BYTES:
            raise BadReply(f"an event is larger than {MAX_EVENT_BYTES:,} bytes")
        # Some servers send a few pieces that are no tokens, but none sends twice as many.
        if self.least > 2 * self._answer_units + 16:
            raise BadReply("the node ignored the limit on tokens")
        counts = self.least, self._most
        try:
            return b"\n\n".join([*filter(self._read_event, events), b""])
        except BadReply:
            self.least, self._most = counts  # None of this piece is passed on.
            raise

    def read_stream(self, whole: bytes) -> bytes:
        """`feed`, for a stream that came all at once."""
        events = self.feed(whole)
        if not self.ended:
            raise BadReply("the stream ended early")
        return events

    def _read_event(self, event: bytes) -> bool:
        if self.ended:
            return False
        if event.startswith(b"data:") and b"\n" not in event:
            data = event[5:]
        else:
            data = b"\n".join(line[5:] for line in event.split(b"\n") if line.startswith(b"data:"))
        if not data:
            return False
        if data in (b" [DONE]", b"[DONE]"):
            self.ended = True
            return True
        chunk = _parse(data)
        choices = chunk.get("choices")
        if type(choices) is list:
            for choice in choices:
                self._count_piece(_output_bytes(choice))
        elif type(delta := chunk.get("delta")) is str:
            self._count_piece(len(delta.encode()))
        elif chunk.get("error") or chunk.get("type") == "error":
            self.ended = self._failed = True
        elif str(chunk.get("type")) in _LAST_EVENTS and type(chunk.get("response")) is dict:
            self.ended, self._failed, chunk = True, chunk["type"] == "response.failed", chunk["response"]
        if type(usage := chunk.get("usage")) is dict:
            self._usage = usage
            return self._show_usage or choices != []
        return True

    def _count_piece(self, size: int) -> None:
        if size:
            self.least += 1
            self._most += size


def _parse(data: bytes) -> dict[str, Any]:
    try:
        return parse_object(data)
    except BadRequest:
        raise BadReply("the reply is not a JSON object") from None


def _output_bytes(choice: Any) -> int:
    # Nearly every event is plain chat text, which is worth a short cut.
    delta = choice.get("delta") if type(choice) is dict else None
    if type(delta) is dict and len(delta) == 1 and type(content := delta.get("content")) is str and content:
        return len(content.encode())
    return sum(len(text.encode()) for _, text in _texts(choice)) or int(_shows_a_token(choice))


def _shows_a_token(choice: Any) -> bool:
    """A server holds back text that may begin a stop string, but can still give its tokens in these fields."""
    if type(choice) is not dict:
        return False
    logprobs = choice.get("logprobs")
    return bool(choice.get("token_ids") or (type(logprobs) is dict and any(logprobs.values())))


def _texts(value: object) -> Iterator[tuple[str, str]]:
    """What the model wrote, each with the name of its field."""
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, str):
                if name in _OUTPUT_FIELDS:
                    yield name, item
            elif item and name != "logprobs":
                yield from _texts(item)
