"""A wave of interactive requests over a batch flood, a killed node, and the ebb."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from tidegate.chain.enums import State
from tidegate.chain.view import PoolView
from tidegate.client import AsyncClient, Inference, NotAnswered
from tidegate.demo.history import History
from tidegate.demo.screen import draw
from tidegate.devnet.presets import PROVIDERS, quick_pool
from tidegate.devnet.stack import Stack, local_chain, local_stack
from tidegate.drivers import standin_template
from tidegate.errors import TidegateError
from tidegate.settings import Settings

WAVE = (1, 2, 4, 6, 6, 6, 6, 6, 6, 6, 6, 6, 4, 2, 1)
"""Interactive requests in each second."""
KILL_AFTER_SECONDS = 7
BATCH_INPUTS = 256
TOKENS, SECONDS_PER_TOKEN = 10, 0.05
GIVE_UP_SECONDS = 180


async def run_demo(show: Callable[[RenderableType], None]) -> dict[str, Any]:
    """Returns the summary. `show` is given each frame of the live view."""
    show("Starting anvil, the contracts, a gateway, a monitor and three keepers...")
    with tempfile.TemporaryDirectory(prefix="tidegate-demo-") as folder:
        node = standin_template(start_delay=0.5, seconds_per_token=SECONDS_PER_TOKEN)
        async with (
            local_chain(Path(folder)) as local,
            local_stack(local, Settings(pools=[quick_pool()]), PROVIDERS, node) as stack,
        ):
            await local.account("client")
            async with stack.client("client") as client:
                return await Story(stack, client, show).tell()


class Story:
    def __init__(self, stack: Stack, client: AsyncClient, show: Callable[[RenderableType], None]) -> None:
        self._stack, self._client, self._show = stack, client, show
        self._view = PoolView(stack.chain, stack.deployment, stack.pool)
        self._history = History(stack.chain, stack.deployment)
        self._signals: list[Any] = []
        self._phase = "A batch flood reaches an empty pool."

    async def tell(self) -> dict[str, Any]:
        try:
            async with asyncio.timeout(GIVE_UP_SECONDS), asyncio.TaskGroup() as group:
                acting = group.create_task(self._act())
                while not acting.done():
                    await self._look()
                    await asyncio.wait([acting], timeout=1)
        except TimeoutError:
            raise TidegateError(f"the demo did not end in {GIVE_UP_SECONDS} s: {self._history.summary()}") from None
        await self._look()
        order = [self._stack.providers[lease.offer].name for lease in self._history.leases.values()]
        return self._history.summary() | {"leased_from": order}

    async def _act(self) -> None:
        job = await self._client.submit_job([Inference.chat(f"Item {n}", TOKENS) for n in range(BATCH_INPUTS)])
        await self._until(lambda: any(lease.state == State.ACTIVE for lease in self._view.leases.values()))
        self._phase = "A wave of interactive requests rises over it."
        async with asyncio.TaskGroup() as group:
            for second, count in enumerate(WAVE):
                if second == KILL_AFTER_SECONDS:
                    group.create_task(self._kill_a_busy_node())
                for _ in range(count):
                    group.create_task(self._ask())
                    await asyncio.sleep(1 / count)
            self._phase = "The wave has passed, and the batch fills the idle slots."
        await self._client.job_results(job)
        self._phase = "All work has ended, and the fleet shrinks."
        await self._until(lambda: not self._view.leases)

    async def _ask(self) -> None:
        # The summary counts refunds.
        with suppress(NotAnswered):
            await self._client.ask("When is high tide?", TOKENS)

    async def _kill_a_busy_node(self) -> None:
        def held_inputs(lease: int) -> int:
            return sum(len(ticket.indices) for ticket in self._view.book.held_by(lease).values())

        await self._until(lambda: any(map(held_inputs, self._view.leases)))
        victim = max(self._view.leases, key=held_inputs)
        if pid := self._stack.node_pid(self._view.leases[victim].offer, victim):
            os.kill(pid, signal.SIGKILL)
            self._phase = f"The node of lease {victim} was killed, with work in hand."

    async def _until(self, condition: Callable[[], bool]) -> None:
        await self._view.refresh()
        while not condition():
            await asyncio.sleep(0.2)
            await self._view.refresh()

    async def _look(self) -> None:
        stack = self._stack
        stack.require_running()
        await self._history.update()
        self._signals.append(await stack.chain.read(stack.pool.allocator.signal()))
        backlog = await stack.chain.read(stack.pool.queue.backlog())
        self._show(draw(self._phase, self._signals, backlog, self._history, stack.providers))
