"""The one back-off policy, and the loop in which each long-running program repeats its work."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NoReturn

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from tidegate.errors import TidegateError

log = logging.getLogger(__name__)

HUNG_SECONDS = 600


@dataclass(eq=False)
class Loop:
    name: str
    seconds: float
    failures: int = 0
    """In a row."""
    stepped_at: float = field(default_factory=time.monotonic)

    def is_healthy(self) -> bool:
        return self.failures < 3 and time.monotonic() < self.stepped_at + 8 * self.seconds + HUNG_SECONDS


LOOPS: set[Loop] = set()
"""Those that `repeat` is running."""


def retrying(*errors: type[BaseException], attempts: int = 4) -> AsyncRetrying:
    """Call the result with a coroutine function. The last error is raised as it is."""
    return AsyncRetrying(
        retry=retry_if_exception_type(errors),
        stop=stop_after_attempt(attempts),
        wait=wait_random_exponential(multiplier=0.25, max=8),
        reraise=True,
    )


async def repeat(
    name: str, step: Callable[[], Awaitable[object]], seconds: float, wake: asyncio.Event | None = None
) -> NoReturn:
    """Run `step` every `seconds`, or as soon as `wake` is set. After a failure it waits longer, up to eightfold."""
    wake = wake or asyncio.Event()
    LOOPS.add(loop := Loop(name, seconds))
    try:
        while True:
            wake.clear()
            try:
                await step()
                loop.failures = 0
            except Exception as error:
                loop.failures += 1
                log.warning("%s failed: %s", name, error, exc_info=not isinstance(error, TidegateError))
                await asyncio.sleep(seconds * (2 ** min(loop.failures - 1, 3) - 1))
            loop.stepped_at = time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await wake.wait()
    finally:
        LOOPS.discard(loop)


@asynccontextmanager
async def in_background(*loops: Coroutine[None, None, NoReturn]) -> AsyncIterator[None]:
    """Unlike a task group's, these tasks run on while a cancelled body is still tidying up."""
    tasks = list(map(asyncio.create_task, loops))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
