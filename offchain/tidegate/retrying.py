"""The one back-off policy, and the loop in which each long-running program repeats its work."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import NoReturn

from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from tidegate.errors import TidegateError

log = logging.getLogger(__name__)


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
    failures = 0
    while True:
        wake.clear()
        try:
            await step()
            failures = 0
        except Exception as error:
            failures += 1
            log.warning("%s failed: %s", name, error, exc_info=not isinstance(error, TidegateError))
            await asyncio.sleep(seconds * (2 ** min(failures - 1, 3) - 1))
        timer = asyncio.get_running_loop().call_later(seconds, wake.set)
        try:
            await wake.wait()
        finally:
            timer.cancel()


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
