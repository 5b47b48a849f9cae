"""One pool's leases and tickets, kept up to date for the programs that act on them."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from tidegate.chain.abi import Call, Event
from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.rpc import Block, Chain, RpcError, RpcUnreachable
from tidegate.chain.tickets import EVENTS, TicketBook
from tidegate.retrying import retrying

log = logging.getLogger(__name__)

TICKET_HISTORY_SECONDS = 2 * 86400
"""The longest lifetime plus the longest claim. An older ticket is dead, and its payer can still refund it."""
CACHE_SECONDS = 30


class PoolView:
    """Holds nothing that the chain does not, so a restart or a reorganisation only means reading it again."""

    def __init__(self, chain: Chain, deployment: Deployment, pool: Pool) -> None:
        self.chain, self.deployment, self.pool = chain, deployment, pool
        self.book = TicketBook()
        self.leases: dict[int, Any] = {}
        """The open leases, as `INodeAllocator.Lease`."""
        self.head: Block | None = None
        self.listeners: list[Callable[[list[Event]], None]] = []
        """Each is called with the queue's new events. It may hear an event more than once."""
        self._head_seen_at = 0.0
        self._cache: dict[bytes, tuple[float, Any]] = {}
        self._lapsed_at: dict[int, int] = {}
        self._refreshing = asyncio.Lock()

    def now(self) -> float:
        """The chain's time, which goes on while no block arrives."""
        return self.head.timestamp + time.monotonic() - self._head_seen_at if self.head else 0.0

    async def refresh(self) -> None:
        async with self._refreshing:
            head, known = await self.chain.block(), self.head
            if known and head.hash == known.hash:
                return
            if known and head.number < known.number and self.now() - known.timestamp < 60:
                return  # More likely a lagging endpoint than a shorter chain.
            if known and (head.number <= known.number or (await self.chain.block(known.number)).hash != known.hash):
                log.warning("block %d was reorganised; reading the pool again", known.number)
                known = None
            events = await (self._events(EVENTS, known.number + 1, head.number) if known else self._history(head))
            opened = await self.chain.read(self.pool.allocator.open_leases(), head.number)

            # No await from here on, so other tasks see the old state or the new.
            self.book = self.book if known else TicketBook()
            for event in events:
                self.book.apply(event)
            self.leases = dict(zip(opened.ids, opened.leases, strict=True))
            self._lapsed_at |= {event["lease"]: head.timestamp for event in events if event.name == "Lapsed"}
            self._lapsed_at = {lease: at for lease, at in self._lapsed_at.items() if lease in self.leases}
            self.head, self._head_seen_at = head, time.monotonic()
            for listener in self.listeners:
                listener(events)

    async def reach(self, block: int) -> None:
        """Refresh until the view includes `block`, such as that of a receipt."""

        async def attempt() -> None:
            await self.refresh()
            if self.head is None or self.head.number < block:
                raise RpcError(f"{self.chain.host} has not reached block {block}")

        await retrying(RpcError)(attempt)

    def was_struck(self, lease_id: int) -> bool:
        """Whether a lapsed claim may be keeping the lease from claiming until it is next attested."""
        return lease_id in self.leases and self._lapsed_at.get(lease_id, -1) >= self.leases[lease_id].attested_at

    async def offer(self, offer_id: int) -> Any:
        return await self.recent(self.deployment.registry.get_offer(offer_id))

    async def serving(self) -> Any:
        return await self.recent(self.pool.queue.get_serving())

    async def recent(self, call: Call) -> Any:
        """Read something that seldom changes. It is up to half a minute old, or older while the chain is away."""
        key = f"{call.to}".encode() + call.data
        read_at, value = self._cache.get(key, (0.0, None))
        if value is None or time.monotonic() > read_at + CACHE_SECONDS:
            try:
                value = await self.chain.read(call)
            except RpcUnreachable:
                if value is None:
                    raise
            self._cache[key] = (time.monotonic(), value)
        return value

    async def _history(self, head: Block) -> list[Event]:
        """Recent events, and all of those about jobs, which live much longer than requests."""
        intake, _ = await self.chain.read(self.pool.queue.get_intake())
        first = min(self.deployment.first_block, head.number)
        recent = await self.chain.first_block_after(head.timestamp - TICKET_HISTORY_SECONDS, first, head.number)
        oldest_job = head.timestamp - TICKET_HISTORY_SECONDS - intake.max_job_lifetime
        jobs_from = await self.chain.first_block_after(oldest_job, first, recent)
        old_jobs = await self._events(("JobSubmitted",), jobs_from, recent - 1)
        # Replaying from the oldest job that is not finished leaves no chunk of it out.
        for submitted in old_jobs:
            job = await self.chain.read(self.pool.queue.get_job(submitted["job"]), head.number)
            if job.served + job.refunded < job.inputs:
                recent = submitted.block
                break
        return await self._events(EVENTS, recent, head.number)

    async def _events(self, names: tuple[str, ...], first: int, last: int) -> list[Event]:
        queue = self.pool.queue
        return await self.chain.events(queue, [[queue.artifact.topic(name) for name in names]], first, last)
