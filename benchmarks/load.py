"""A bare HTTP client, light enough to share two cores with what it measures. It checks every reply."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from benchmarks.upstream import CHUNKS, MODEL, WORD, content_length


class WrongReply(Exception):
    pass


@dataclass(frozen=True)
class Target:
    port: int
    key: str

    def request(self, prompt: str, *, stream: bool) -> bytes:
        fields = {"model": MODEL, "messages": [{"role": "user", "content": prompt}], "max_tokens": CHUNKS}
        body = json.dumps(fields | {"stream": stream})
        headers = f"Host: localhost\r\nAuthorization: Bearer {self.key}\r\nContent-Type: application/json"
        return f"POST /v1/chat/completions HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


@dataclass(frozen=True)
class Connection:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def begin(self, request: bytes) -> bytes:
        self.writer.write(request)
        return await self.reader.readuntil(b"\r\n\r\n")

    async def finish(self, head: bytes) -> None:
        length = content_length(head)
        body = await (self.reader.readuntil(b"\r\n0\r\n\r\n") if length is None else self.reader.readexactly(length))
        if not head.startswith(b"HTTP/1.1 200") or body.count(WORD.encode()) != CHUNKS:
            raise WrongReply(f"{head[:40]!r} {body[-300:]!r}")

    async def ask(self, request: bytes) -> float:
        """Seconds until the reply's last byte."""
        started = time.perf_counter()
        await self.finish(await self.begin(request))
        return time.perf_counter() - started


@asynccontextmanager
async def connected(target: Target) -> AsyncIterator[Connection]:
    reader, writer = await asyncio.open_connection("127.0.0.1", target.port, limit=2**20)
    try:
        yield Connection(reader, writer)
    finally:
        writer.close()


async def latencies(target: Target, request: bytes, count: int) -> list[float]:
    """One request at a time, on a connection that has already been used."""
    async with connected(target) as connection:
        return [await connection.ask(request) for _ in range(count + 1)][1:]


async def throughput(target: Target, request: bytes, clients: int, seconds: float) -> float:
    """Requests a second, each client sending its next as soon as it has an answer."""
    started, answered = time.perf_counter(), 0

    async def client() -> None:
        nonlocal answered
        async with connected(target) as connection:
            while time.perf_counter() < started + seconds:
                await connection.ask(request)
                answered += 1

    await asyncio.gather(*(client() for _ in range(clients)))
    return answered / (time.perf_counter() - started)
