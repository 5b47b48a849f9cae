"""The serving loop: claims work for one lease, runs it and delivers it."""

import asyncio
import logging
from dataclasses import dataclass, field

from tidegate.chain.enums import State
from tidegate.chain.sender import Sender
from tidegate.chain.tickets import job_of
from tidegate.chain.view import PoolView
from tidegate.keeper.node import RunningNode
from tidegate.keeper.work import Result, Worker
from tidegate.retrying import repeat
from tidegate.scheduling import Lane

log = logging.getLogger(__name__)

MAX_PER_TRANSACTION = 64
GAS_PER_CLAIM = 35_000
"""Spare gas, since more work may be waiting when the transaction lands than when it was estimated."""


@dataclass
class LeaseServer:
    """What it runs follows from what the chain says the lease holds, so a restart or a lost receipt loses nothing."""

    lease_id: int
    node: RunningNode
    view: PoolView
    sender: Sender
    worker: Worker
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    _work: dict[int, asyncio.Task[Result]] = field(default_factory=dict)

    async def run(self, poll_seconds: float) -> None:
        try:
            await repeat(f"serving lease {self.lease_id}", self._step, poll_seconds, self.wake)
        finally:
            for task in self._work.values():
                task.cancel()

    async def _step(self) -> None:
        results = self._follow_chain()
        held, queue = self.view.book.held_by(self.lease_id), self.view.pool.queue
        calls = [
            queue.deliver_inline(self.lease_id, ticket, result.outcome, result.inline_answer)
            for ticket, result in results.items()
            if held[ticket].prompt is not None
        ]
        deliveries = [(t, r.outcome, r.served, r.output) for t, r in results.items() if held[t].prompt is None]
        most, most_chunks = await self._room()
        exchange = queue.deliver_and_claim(self.lease_id, deliveries, most, most_chunks)
        sends = []
        if deliveries or (most and self._work_waits() and await self.sender.simulate(exchange)):
            sends.append(self.sender.send(exchange, spare_gas=most * GAS_PER_CLAIM))
        sends += map(self.sender.send, calls)

        receipts = await asyncio.gather(*sends, return_exceptions=True)
        if landed := [receipt.block for receipt in receipts if not isinstance(receipt, BaseException)]:
            await self.view.reach(max(landed))
            self.wake.set()
        for fault in receipts:
            if isinstance(fault, BaseException):
                raise fault

    def _follow_chain(self) -> dict[int, Result]:
        """Start what the lease holds, drop what it has lost, and return what is ready to deliver."""
        held = self.view.book.held_by(self.lease_id)
        for ticket_id in self._work.keys() - held.keys():
            self._work.pop(ticket_id).cancel()
        results: dict[int, Result] = {}
        for ticket_id, ticket in held.items():
            task = self._work.get(ticket_id)
            if task and task.done() and (fault := task.exception()):
                cause = fault.exceptions[0] if isinstance(fault, ExceptionGroup) else fault
                log.warning("lease %d: ticket %d will be run again: %s", self.lease_id, ticket_id, cause)
                task = None
            if task is None:
                self._work[ticket_id] = asyncio.create_task(self.worker.run(self.node, ticket))
                self._work[ticket_id].add_done_callback(self._wake_if_finished)
            elif task.done() and len(results) < MAX_PER_TRANSACTION:
                results[ticket_id] = task.result()
        return results

    async def _room(self) -> tuple[int, int]:
        """How many tickets, and how many chunks among them, would keep the node busy until the next block."""
        lease = self.view.leases.get(self.lease_id)
        if lease is None or lease.state != State.ACTIVE:
            return 0, 0
        depth = lease.slots * (await self.view.serving()).hold_multiple
        held = self.view.book.held_by(self.lease_id)
        unfinished = [ticket for i, ticket in held.items() if i not in self._work or not self._work[i].done()]
        requests = sum(not job_of(ticket.id) for ticket in unfinished)
        chunks = [ticket for ticket in unfinished if job_of(ticket.id)]
        # A chunk whose inputs are still on their way is not in the node's queue yet.
        inputs = self.node.load(Lane.BATCH) or sum(len(chunk.indices) for chunk in chunks)
        # The fast lane can fill the node, but must not shut out requests on chain altogether.
        most = max(depth - max(requests, self.node.load(Lane.INTERACTIVE)), 0 if requests else 1)
        chunk_size = max((job.chunk_size for job in self.view.book.jobs.values()), default=1)
        return min(most, MAX_PER_TRANSACTION), max(0, -((inputs - depth) // chunk_size))

    def _work_waits(self) -> bool:
        book = self.view.book
        return any(not t.lease for t in book.tickets.values()) or any(j.unclaimed for j in book.jobs.values())

    def _wake_if_finished(self, task: asyncio.Task[Result]) -> None:
        if not task.cancelled() and task.exception() is None:
            self.wake.set()
