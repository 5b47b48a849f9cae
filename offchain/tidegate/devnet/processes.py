"""Child processes that never outlive their owner's `async with`."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ephemeral_port_reserve import reserve

from tidegate.errors import TidegateError

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 90
"""Longer than a program's default time to finish its requests."""


def free_ports(count: int) -> list[int]:
    """For a minute the system gives them to no one else. Their servers must set SO_REUSEADDR, as most do."""
    return [reserve(HOST) for _ in range(count)]


@dataclass
class Child:
    name: str
    process: asyncio.subprocess.Process
    log: Path

    def require_running(self) -> None:
        if self.process.returncode is not None:
            raise TidegateError(f"{self.name} ended with status {self.process.returncode}: {self._last_words()}")

    async def wait_for_port(self, port: int) -> None:
        for _ in range(START_SECONDS * 20):
            self.require_running()
            with suppress(OSError):
                _, writer = await asyncio.open_connection(HOST, port)
                writer.close()
                return
            await asyncio.sleep(0.05)
        raise TidegateError(f"{self.name} is not listening after {START_SECONDS} s")

    async def stop(self) -> None:
        """Fails if SIGTERM is not enough."""
        with suppress(ProcessLookupError):
            self.process.send_signal(signal.SIGCONT)  # A suspended process would not act on SIGTERM.
            self.process.terminate()
        ending = asyncio.create_task(self.process.wait())
        try:
            ended, _ = await asyncio.wait([ending], timeout=STOP_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                self.process.kill()
        await ending
        if not ended:
            raise TidegateError(f"{self.name} had to be killed, {STOP_SECONDS} s after SIGTERM: {self._last_words()}")

    def _last_words(self) -> str:
        return self.log.read_text(errors="replace")[-1000:].strip()


@asynccontextmanager
async def running(
    name: str, command: Sequence[str | Path], folder: Path, env: Mapping[str, str] | None = None
) -> AsyncIterator[Child]:
    """Its output goes to `name`.log in `folder`. In a session of its own, it leaves Ctrl-C to its owner."""
    log = folder / f"{name}.log"
    with log.open("ab") as output:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=os.environ | dict(env or {}),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    child = Child(name, process, log)
    try:
        yield child
    finally:
        await child.stop()
