"""Runs a command's coroutine: a signal ends it tidily, and a user's mistake gets one line."""

import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import click

from tidegate.errors import TidegateError

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    import asyncio

    received: list[int] = []

    async def until_signalled() -> T:
        task = asyncio.ensure_future(work)

        def stop(number: int) -> None:
            # Only once: a second Ctrl-C would cut the clean-up short and leave processes behind.
            if not received:
                task.cancel()
            received.append(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await task

    try:
        return asyncio.run(until_signalled())
    except asyncio.CancelledError:
        raise SystemExit(128 + received[0]) from None
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, ExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, TidegateError):
            raise click.ClickException(str(cause)) from None
        raise
