"""The serving loop: claims work for all of a keeper's leases, runs it and delivers it."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import NamedTuple

from tidegate.chain.abi import Call
from tidegate.chain.enums import State
from tidegate.chain.sender import Receipt
from tidegate.chain.tickets import Ticket, job_of
from tidegate.keeper.appetite import Appetite, holding_limits, share_out
from tidegate.keeper.fleet import Fleet
from tidegate.keeper.work import Result, Worker
from tidegate.scheduling import Lane

log = logging.getLogger(__name__)

TICKETS_PER_TRANSACTION = 160
"""Deliveries plus claims. The dearest kind, a chunk, takes about 45,000 gas."""
GAS_PER_CLAIM = 35_000
"""Spare gas, since a claim may get a dearer ticket than the one it was estimated with."""


class WorkKey(NamedTuple):
    """Holds the input as well, since after a reorganisation an id may stand for another request."""

    lease: int
    ticket: int
    payer: str
    input: bytes


class Exchange(NamedTuple):
    """One transaction that delivers and claims for some of the leases."""

    call: Call
    claims: int
    delivers: bool


@dataclass
class Server:
    """What it runs follows from what the chain says its leases hold, so a restart or a lost receipt loses nothing."""

    fleet: Fleet
    worker: Worker
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    claiming: bool = True
    _sending: bool = False
    _work: dict[WorkKey, asyncio.Task[Result]] = field(default_factory=dict)
    _failing: set[WorkKey] = field(default_factory=set)
    _followed_leases: set[int] = field(default_factory=set)

    async def step(self) -> None:
        view, sender = self.fleet.view, self.fleet.sender
        if self._followed_leases != self.fleet.nodes.keys():
            self.follow_chain()
        self._run_failures_again()
        serving = await view.serving()
        finished = self._finished()
        sends: list[Awaitable[Receipt | None]] = [sender.send(call) for call in self._inline_deliveries(finished)]
        sends += map(self._send, self._exchanges(finished, serving.hold_multiple))

        self._sending = bool(sends)
        try:
            receipts = await asyncio.gather(*sends, return_exceptions=True)
            if landed := [receipt.block for receipt in receipts if isinstance(receipt, Receipt)]:
                await view.reach(max(landed))
                self.wake.set()
        finally:
            self._sending = False
        for fault in receipts:
            if isinstance(fault, BaseException):
                raise fault

    def follow_chain(self) -> None:
        """Start what the leases hold, and drop what they have lost. To be called on each block."""
        book, nodes = self.fleet.view.book, self.fleet.nodes
        self._followed_leases = set(nodes)
        held = {_key(ticket): ticket for lease in nodes for ticket in book.held_by(lease).values()}
        for key in self._work.keys() - held.keys():
            self._work.pop(key).cancel()
        self._failing &= held.keys()
        for key, ticket in held.items():
            if key not in self._work:
                self._start(ticket)

    def is_busy(self) -> bool:
        """Whether a request is unfinished. A chunk can take hours, and is run again after a restart."""
        requests = any(not job_of(key.ticket) or task.done() for key, task in self._work.items())
        return self._sending or requests or any(node.load(Lane.INTERACTIVE) for node in self.fleet.nodes.values())

    def close(self) -> None:
        for task in self._work.values():
            task.cancel()

    def _start(self, ticket: Ticket) -> None:
        self._work[_key(ticket)] = asyncio.create_task(self.worker.run(self.fleet.nodes[ticket.lease], ticket))

    def _run_failures_again(self) -> None:
        for key, task in self._work.items():
            if task.done() and (fault := task.exception()):
                cause = fault.exceptions[0] if isinstance(fault, ExceptionGroup) else fault
                log.warning("lease %d: ticket %d will be run again: %s", key.lease, key.ticket, cause)
                self._failing.add(key)
                self._start(self.fleet.view.book.tickets[key.ticket])

    def _finished(self) -> list[tuple[Ticket, Result]]:
        """A result waits until its request is confirmed, so that no reorganisation can pin it on another."""
        view = self.fleet.view
        done = ((key, task) for key, task in self._work.items() if task.done() and not task.exception())
        found = ((view.book.tickets.get(key.ticket), key, task) for key, task in done)
        return [(t, task.result()) for t, key, task in found if t and _key(t) == key and view.is_confirmed(t.block)]

    def _inline_deliveries(self, finished: list[tuple[Ticket, Result]]) -> list[Call]:
        queue = self.fleet.view.pool.queue
        inline = [(ticket, result) for ticket, result in finished if ticket.prompt is not None]
        return [queue.deliver_inline(t.lease, t.id, r.outcome, r.inline_answer) for t, r in inline]

    def _exchanges(self, finished: list[tuple[Ticket, Result]], hold_multiple: int) -> list[Exchange]:
        """As few transactions as gas allows."""
        queue = self.fleet.view.pool.queue
        deliveries: defaultdict[int, list[tuple[int, int, int, bytes]]] = defaultdict(list)
        for ticket, result in finished:
            if ticket.prompt is None and len(deliveries[ticket.lease]) < TICKETS_PER_TRANSACTION // 2:
                deliveries[ticket.lease].append((ticket.id, result.outcome, result.served, result.output))
        wanted = self._appetites({entry[0] for entries in deliveries.values() for entry in entries}, hold_multiple)

        groups: list[list[tuple[int, int, int]]] = []
        room = 0
        for lease in sorted(deliveries.keys() | wanted.keys()):
            most, most_chunks = wanted.get(lease, (0, 0))
            # Each lease costs about as much as two tickets.
            if (size := 2 + most + len(deliveries[lease])) > room:
                groups.append([])
                room = TICKETS_PER_TRANSACTION
            groups[-1].append((lease, most, most_chunks))
            room -= size
        return [
            Exchange(
                queue.multicall([queue.deliver_and_claim(i, deliveries[i], *most).data for i, *most in group]),
                sum(most for _, most, _ in group),
                any(deliveries[lease] for lease, _, _ in group),
            )
            for group in groups
        ]

    def _appetites(self, delivering: set[int], hold_multiple: int) -> dict[int, tuple[int, int]]:
        """By lease, how many tickets to claim and how many of them may be chunks."""
        view, now = self.fleet.view, self.fleet.view.now()
        requests, chunks = view.book.waiting(now) if self.claiming and not self.worker.stranded else (0, 0)
        failing = {key.lease for key in self._failing}
        appetites = []
        for lease_id, node in self.fleet.nodes.items() if requests or chunks else ():
            lease = view.leases.get(lease_id)
            if not lease or lease.state != State.ACTIVE or view.was_struck(lease_id) or lease_id in failing:
                continue
            held = [ticket for ticket in view.book.held_by(lease_id).values() if ticket.id not in delivering]
            held_chunks = [ticket for ticket in held if job_of(ticket.id)]
            held_requests = len(held) - len(held_chunks)
            appetites.append(
                Appetite(
                    lease_id,
                    holding_limits(node.scheduler.limits, hold_multiple),
                    held_requests,
                    len(held_chunks),
                    max(held_requests, node.load(Lane.INTERACTIVE)),
                    # A chunk whose inputs are still on their way is not in the node's queue yet.
                    node.load(Lane.BATCH) or sum(len(chunk.indices) for chunk in held_chunks),
                )
            )
        share_out(appetites, requests, chunks, max((job.chunk_size for job in view.book.jobs.values()), default=1))
        most = TICKETS_PER_TRANSACTION // 2
        return {a.lease: (min(a.requests + a.chunks, most), a.chunks) for a in appetites if a.requests or a.chunks}

    async def _send(self, exchange: Exchange) -> Receipt | None:
        """A transaction that only claims is sent only if it would get something."""
        sender, nothing = self.fleet.sender, self.fleet.view.pool.queue.deliver_and_claim(0, [], 0, 0)
        if exchange.delivers or any(map(nothing.decode, await sender.simulate(exchange.call))):
            return await sender.send(exchange.call, spare_gas=exchange.claims * GAS_PER_CLAIM)
        return None


def _key(ticket: Ticket) -> WorkKey:
    return WorkKey(ticket.lease, ticket.id, ticket.payer, ticket.input)
