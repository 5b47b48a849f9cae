"""Payloads in transit and at rest: for each, a short line of JSON about it and then a line of content.

The content is never parsed on the way, so reading takes memory in proportion to the bytes whatever they hold.
"""

from pydantic_core import from_json

from tidegate.payloads.commitments import Sealed

MAX_HEADER_BYTES = 2048
MAX_ITEMS = 20_000


def encode(item: Sealed) -> bytes:
    return f"{item.model_dump_json(exclude={'content'})}\n{item.content}\n".encode()


def decode(data: bytes) -> list[Sealed]:
    """Raises ValueError unless `data` is 1 to `MAX_ITEMS` whole payloads."""
    *lines, rest = data.split(b"\n", 2 * MAX_ITEMS)
    if rest or not lines or any(len(header) > MAX_HEADER_BYTES for header in lines[::2]):
        raise ValueError("not a list of payloads")
    items = []
    for header, content in zip(lines[::2], lines[1::2], strict=True):
        fields = from_json(header)
        if not isinstance(fields, dict):
            raise ValueError("not a payload")
        items.append(Sealed.model_validate(fields | {"content": content.decode()}))
    return items
