"""Asks a lease's node for a real inference."""

import asyncio
import secrets
import time
from typing import Any

import aiohttp
from pydantic_core import to_json

from tidegate.chain.deployment import Pool
from tidegate.errors import TidegateError
from tidegate.inference import CHAT, COMPLETIONS, EMBEDDINGS, parse_object
from tidegate.web.outbound import KeeperCaller, read_limited

MAX_REPLY_BYTES = 2**20


class ProbeFailed(TidegateError):
    pass


async def probe(keepers: KeeperCaller, pool: Pool, offer: Any, lease: int, seconds: float) -> float:
    """Returns how long a good answer took, or raises `ProbeFailed`."""
    # A new number each time, so that no cache can answer for the model.
    text = f"Count up from {secrets.randbelow(10**6)}."
    probes: dict[str, tuple[str, dict[str, object]]] = {
        "chat": (CHAT, {"messages": [{"role": "user", "content": text}], "max_tokens": 1}),
        "completions": (COMPLETIONS, {"prompt": text, "max_tokens": 1}),
        "embeddings": (EMBEDDINGS, {"input": text}),
    }
    path, body = probes[pool.api]
    started = time.monotonic()
    try:
        request = to_json({"model": pool.model} | body)
        async with asyncio.timeout(seconds), keepers.post(offer, lease, path, request) as response:
            if response.status != 200:
                raise ProbeFailed(f"HTTP {response.status}")
            answer = parse_object(await read_limited(response, MAX_REPLY_BYTES))
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise ProbeFailed(f"no answer ({type(error).__name__})") from None
    except TidegateError as error:
        raise ProbeFailed(str(error)) from None
    match answer:
        case {"choices": [{"message": {}} | {"text": str()}, *_]} | {"data": [{"embedding": [_, *_]}, *_]}:
            return time.monotonic() - started
    raise ProbeFailed("the reply holds no answer")
