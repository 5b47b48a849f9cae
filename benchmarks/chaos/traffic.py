"""The clients of a chaos run. Like real ones, they try again only what certainly was not paid for."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from functools import partial

import aiohttp

from tidegate.chain.sender import OutcomeUnknown
from tidegate.client import AsyncClient, Inference
from tidegate.errors import TidegateError
from tidegate.inference import CHAT

TOKENS = 5
JOB_INPUTS = 100
PATIENCE_SECONDS = 180


@dataclass
class Traffic:
    clients: Sequence[AsyncClient]
    fast_lane: aiohttp.ClientSession
    """To the gateway, with a key."""
    model: str
    fast_sent: int = 0
    fast_answered: int = 0
    fast_units: int = 0
    """What the answers that arrived say they used."""
    fast_cut_off: int = 0
    """Attempts whose connection broke, which the gateway may have served and charged for."""
    intended: int = 0
    """Inputs that clients set out to submit on chain."""

    async def run(self, seconds: float, on_chain: int, fast: int, jobs: int) -> None:
        async with asyncio.TaskGroup() as group:

            async def spread(count: int, act: Callable[[int], Coroutine[None, None, None]]) -> None:
                started = time.monotonic()
                for number in range(count):
                    await asyncio.sleep(started + number * seconds / count - time.monotonic())
                    group.create_task(act(number))

            for count, act in ((on_chain, self._submit), (fast, self._chat), (jobs, self._submit_job)):
                group.create_task(spread(count, act))

    async def _submit(self, number: int) -> None:
        client = self.clients[number % len(self.clients)]
        await self._pay_once(partial(client.submit, f"Request {number}", TOKENS), 1)

    async def _submit_job(self, number: int) -> None:
        inputs = [Inference.chat(f"Job {number}, item {item}", TOKENS) for item in range(JOB_INPUTS)]
        await self._pay_once(partial(self.clients[0].submit_job, inputs), JOB_INPUTS)

    async def _pay_once(self, submit: Callable[[], Awaitable[int]], inputs: int) -> None:
        self.intended += inputs
        give_up = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < give_up:
            try:
                await submit()
                return
            except OutcomeUnknown:
                return
            except TidegateError:
                await asyncio.sleep(3)

    async def _chat(self, number: int) -> None:
        self.fast_sent += 1
        body = Inference.chat(f"Chat {number:06}", TOKENS).body | {"model": self.model}
        give_up = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < give_up:
            try:
                async with self.fast_lane.post(CHAT, json=body) as reply:
                    answer = await reply.json()
                if reply.status == 200 and isinstance(answer.get("choices"), list):
                    self.fast_answered += 1
                    self.fast_units += answer["usage"]["total_tokens"]
                    return
            except aiohttp.ClientConnectorError:
                pass
            except (aiohttp.ClientError, TimeoutError):
                self.fast_cut_off += 1
            await asyncio.sleep(2)
