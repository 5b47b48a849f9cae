"""The model server behind both sides of the comparison. Its replies are canned, so that it takes little of the CPU.

A stream has `CHUNKS` events of text, each written on its own. If the prompt holds `SLOW`, they come apart in time.
"""

import asyncio
import json
import re
import sys
from pathlib import Path

MODEL = "bench"
WORD = "lorem"
CHUNKS = 50
SLOW = "take-your-time"
SLOW_SECONDS_PER_CHUNK = 0.4

_ENVELOPE = {"id": "chatcmpl-bench", "created": 1, "model": MODEL}
_USAGE = {"prompt_tokens": 25, "completion_tokens": CHUNKS, "total_tokens": 25 + CHUNKS}
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_STREAM = re.compile(rb'"stream": ?true')


def _frame(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _chunk(**fields: object) -> bytes:
    return _frame(json.dumps(_ENVELOPE | {"object": "chat.completion.chunk"} | fields))


_CHOICE = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": f" {WORD}" * CHUNKS}}
_ANSWER = json.dumps(_ENVELOPE | {"object": "chat.completion", "choices": [_CHOICE], "usage": _USAGE}).encode()
_WHOLE = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(_ANSWER), _ANSWER)
_OPENING = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_TEXT = _chunk(choices=[{"index": 0, "finish_reason": None, "delta": {"content": f" {WORD}"}}])
_ENDING = (
    _chunk(choices=[{"index": 0, "finish_reason": "stop", "delta": {}}])
    + _chunk(choices=[], usage=_USAGE)
    + _frame("[DONE]")
    + b"0\r\n\r\n"
)


def content_length(head: bytes) -> int | None:
    match = _LENGTH.search(head)
    return int(match[1]) if match else None


async def _answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            body = await reader.readexactly(content_length(await reader.readuntil(b"\r\n\r\n")) or 0)
            if not _STREAM.search(body):
                writer.write(_WHOLE)
                continue
            slow = SLOW.encode() in body
            writer.write(_OPENING)
            for _ in range(CHUNKS):
                writer.write(_TEXT)
                if slow:
                    await asyncio.sleep(SLOW_SECONDS_PER_CHUNK)
            writer.write(_ENDING)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def _serve(port: int) -> None:
    server = await asyncio.start_server(_answer, "127.0.0.1", port, limit=2**20, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    # The keeper chooses the port, and the benchmark reads it from the file.
    _, port_text, port_file = sys.argv
    Path(port_file).write_text(port_text)
    asyncio.run(_serve(int(port_text)))
