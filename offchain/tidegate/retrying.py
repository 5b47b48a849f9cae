"""The one back-off policy, and the loops in which each long-running program repeats its work."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, TypeVar

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from tidegate.errors import TidegateError

log = logging.getLogger(__name__)

T = TypeVar("T")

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


def retrying(*errors: type[BaseException], attempts: int = 4) -> Callable[..., Awaitable[Any]]:
    """Call the result with a coroutine function and its arguments. The last error is raised as it is."""
    policy = AsyncRetrying(
        retry=retry_if_exception_type(errors),
        stop=stop_after_attempt(attempts),
        wait=wait_random_exponential(multiplier=0.25, max=8),
        reraise=True,
    )
    return partial(policy, _cancellably)


async def _cancellably(call: Callable[..., Awaitable[T]], *arguments: object) -> T:
    """HTTP libraries can swallow a cancellation, as aiohttp does while it races a host's addresses."""
    task = _this_task()
    before = task.cancelling()
    try:
        return await call(*arguments)
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError


def _this_task() -> asyncio.Task[Any]:
    task = asyncio.current_task()
    assert task is not None
    return task


async def gather_all(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Lets every call end before it raises the first error, where `gather` would leave the rest running."""
    tasks = list(map(asyncio.ensure_future, calls))
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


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
            except (Exception, asyncio.CancelledError) as error:
                # One that comes from a task which the step awaited must not end the loop unseen.
                if isinstance(error, asyncio.CancelledError) and _this_task().cancelling():
                    raise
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
        await cancel_all(tasks)


async def cancel_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Again until they end, since a task may swallow a cancellation or turn it into an error."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)
