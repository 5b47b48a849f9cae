"""Asks a lease's node for a real inference."""

import asyncio
import errno
import time
from typing import Any

import aiohttp

from tidegate.chain.deployment import Pool
from tidegate.errors import TidegateError
from tidegate.inference import parse_object
from tidegate.probing import is_answer, probe_request
from tidegate.web.handoff import Handoff
from tidegate.web.outbound import KeeperCaller, read_limited

MAX_REPLY_BYTES = 2**20


class ProbeFailed(TidegateError):
    pass


class NoAnswer(ProbeFailed):
    """Nothing came back, which may as well be the fault of the monitor's own network."""


async def probe(keepers: KeeperCaller, pool: Pool, offer: Any, lease: int, seconds: float) -> float:
    """Returns how long a good answer took, or raises `ProbeFailed`."""
    started = time.monotonic()
    # The keeper gives up on a hung node before we give up on the keeper, and says so.
    limits = Handoff(wait_seconds=seconds * 0.5, silence_seconds=seconds * 0.4).headers()
    request = keepers.post(offer, lease, *probe_request(pool.model, pool.api), limits)
    try:
        async with asyncio.timeout(seconds), request as reply:
            if reply.status != 200:
                raise ProbeFailed(f"HTTP {reply.status}")
            answer = parse_object(await read_limited(reply, MAX_REPLY_BYTES))
    except (aiohttp.ClientError, TimeoutError) as error:
        if isinstance(error, OSError) and error.errno == errno.ECONNREFUSED:
            raise ProbeFailed("the connection was refused") from None
        raise NoAnswer(f"no answer ({type(error).__name__})") from None
    except (TidegateError, ValueError) as error:
        raise ProbeFailed(str(error)) from None
    if not is_answer(answer):
        raise ProbeFailed("the reply holds no answer")
    return time.monotonic() - started
