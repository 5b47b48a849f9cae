"""Asks a lease's node for a real inference."""

import asyncio
import time
from typing import Any

import aiohttp

from tidegate.chain.deployment import Pool
from tidegate.errors import TidegateError
from tidegate.inference import parse_object
from tidegate.probing import is_answer, probe_request
from tidegate.web.outbound import KeeperCaller, read_limited

MAX_REPLY_BYTES = 2**20


class ProbeFailed(TidegateError):
    pass


class NoAnswer(ProbeFailed):
    """Nothing came back, which may as well be the fault of the monitor's own network."""


async def probe(keepers: KeeperCaller, pool: Pool, offer: Any, lease: int, seconds: float) -> float:
    """Returns how long a good answer took, or raises `ProbeFailed`."""
    started = time.monotonic()
    try:
        async with asyncio.timeout(seconds), keepers.post(offer, lease, *probe_request(pool.model, pool.api)) as reply:
            if reply.status != 200:
                raise ProbeFailed(f"HTTP {reply.status}")
            answer = parse_object(await read_limited(reply, MAX_REPLY_BYTES))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise NoAnswer(f"no answer ({type(error).__name__})") from None
    except (TidegateError, ValueError) as error:
        raise ProbeFailed(str(error)) from None
    if not is_answer(answer):
        raise ProbeFailed("the reply holds no answer")
    return time.monotonic() - started
