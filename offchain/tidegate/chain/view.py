"""One pool's leases and tickets, kept up to date for the programs that act on them."""

import asyncio
import copy
import logging
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from tidegate.chain.abi import Call, Event
from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.follower import UNDO_DEPTH, Follower, Stretch
from tidegate.chain.rpc import Block, Chain, RpcUnreachable
from tidegate.chain.tickets import EVENTS, TicketBook
from tidegate.retrying import retrying

log = logging.getLogger(__name__)

TICKET_HISTORY_SECONDS = 2 * 86400
"""The longest lifetime plus the longest claim. An older ticket is dead, and its payer can still refund it."""
CACHE_SECONDS = 30
_OFFER_EVENTS = ("OfferSet", "LatencyCorrected")


class PoolView:
    """Holds nothing that the chain does not. Leases and tickets are always those of one block, `head`; a read that
    fails leaves them as they were. Following costs three calls a block, however large the pool."""

    def __init__(self, chain: Chain, deployment: Deployment, pool: Pool) -> None:
        self.chain, self.deployment, self.pool = chain, deployment, pool
        self.book = TicketBook()
        self.leases: dict[int, Any] = {}
        """The open leases, as `INodeAllocator.Lease`."""
        self.head: Block | None = None
        self.listeners: list[Callable[[list[Event]], None]] = []
        """Each is called with the new events. After a reorganisation it may hear one twice."""
        topics = [*map(pool.queue.artifact.topic, EVENTS), *map(deployment.registry.artifact.topic, _OFFER_EVENTS)]
        self._follower = Follower(chain, [pool.queue, deployment.registry], [topics])
        # The book as it was before these stretches, from which a reorganisation replays those that still stand.
        self._settled = TicketBook()
        self._stretches: deque[Stretch] = deque()
        self._head_seen_at = self._checked_at = 0.0
        self._lapsed_at: dict[int, int] = {}
        self._offers: dict[int, Any] = {}
        self._cache: dict[Call, tuple[float, Any]] = {}
        self._refreshing = asyncio.Lock()

    def now(self) -> float:
        """The chain's time, which goes on while no block arrives."""
        return self.head.timestamp + time.monotonic() - self._head_seen_at if self.head else 0.0

    def is_confirmed(self, block: int) -> bool:
        return self.head is not None and self.head.number >= block + self.chain.profile.confirmations

    async def refresh(self) -> None:
        asked_at = time.monotonic()
        async with self._refreshing:
            # Tasks that queued up behind one refresh share the next.
            if self._checked_at <= asked_at:
                checking_at = time.monotonic()
                await self._advance(await self.chain.block())
                self._checked_at = checking_at

    async def reach(self, block: int) -> None:
        """Refresh until the view includes `block`, such as that of a receipt."""

        async def attempt() -> None:
            if self.head is None or self.head.number < block:
                await self.refresh()
            if self.head is None or self.head.number < block:
                raise RpcUnreachable(f"{self.chain.host} has not reached block {block}")

        await retrying(RpcUnreachable)(attempt)

    def was_struck(self, lease_id: int) -> bool:
        """Whether a lapsed claim may be keeping the lease from claiming until it is next attested."""
        return lease_id in self.leases and self._lapsed_at.get(lease_id, -1) >= self.leases[lease_id].attested_at

    async def offer(self, offer_id: int) -> Any:
        """An `IProviderRegistry.Offer`. Its listing and latency are current; its counts may not be."""
        while (offer := self._offers.get(offer_id)) is None:
            offers, head = self._offers, self.head
            offer = await self.chain.read(self.deployment.registry.get_offer(offer_id), head or "latest")
            # Otherwise it may have changed meanwhile, and the next turn reads it again.
            offers[offer_id] = offer
        return offer

    async def serving(self) -> Any:
        return await self.recent(self.pool.queue.get_serving())

    async def recent(self, call: Call) -> Any:
        """Read something that seldom changes. It is up to half a minute old, or older while the chain is away."""
        read_at, value = self._cache.get(call, (0.0, None))
        if value is None or time.monotonic() > read_at + CACHE_SECONDS:
            try:
                value = await self.chain.read(call)
            except RpcUnreachable:
                if value is None:
                    raise
            self._cache[call] = (time.monotonic(), value)
        return value

    async def _advance(self, head: Block) -> None:
        # From an endpoint that lags, or from a reorganisation that will show once the new chain is the longer.
        if self.head and head.number <= self.head.number:
            return
        kept = await self._follower.standing(self._stretches, head)
        after = self._stretches[kept - 1].last if kept else None
        added = await self._follower.read(after, after.number + 1 if after else await self._history_start(head), head)
        opened = await self.chain.read(self.pool.allocator.open_leases(), head)

        # No await from here on, so other tasks see the old state or the new.
        if kept < len(self._stretches):
            log.warning("the chain was reorganised below block %d", self._stretches[-1].last.number)
            self._undo(kept)
        events = [event for stretch in added for event in stretch.events]
        for event in events:
            self.book.apply(event)
        self._stretches += added
        while len(self._stretches) > UNDO_DEPTH:
            for event in self._stretches.popleft().events:
                self._settled.apply(event)
        if changed := {event["offer"] for event in events if event.name in _OFFER_EVENTS}:
            self._offers = {number: offer for number, offer in self._offers.items() if number not in changed}
        self.leases = dict(zip(opened.ids, opened.leases, strict=True))
        self._lapsed_at |= {event["lease"]: head.timestamp for event in events if event.name == "Lapsed"}
        self._lapsed_at = {lease: at for lease, at in self._lapsed_at.items() if lease in self.leases}
        self.head, self._head_seen_at = head, time.monotonic()
        for listener in self.listeners:
            listener(events)

    def _undo(self, kept: int) -> None:
        self._stretches = deque(islice(self._stretches, kept))
        self._settled = self._settled if kept else TicketBook()
        self.book, self._offers = copy.deepcopy(self._settled), {}
        for stretch in self._stretches:
            for event in stretch.events:
                self.book.apply(event)

    async def _history_start(self, head: Block) -> int:
        """The first block that can bear on an open ticket. Jobs live much longer than requests."""
        queue = self.pool.queue
        intake, _ = await self.chain.read(queue.get_intake(), head)
        first = min(self.deployment.first_block, head.number)
        recent = await self.chain.first_block_after(head.timestamp - TICKET_HISTORY_SECONDS, first, head.number)
        oldest_job = head.timestamp - TICKET_HISTORY_SECONDS - intake.max_job_lifetime
        jobs_from = await self.chain.first_block_after(oldest_job, first, recent)
        for submitted in await self.chain.events(queue, [queue.artifact.topic("JobSubmitted")], jobs_from, recent - 1):
            job = await self.chain.read(queue.get_job(submitted["job"]), head)
            if job.served + job.refunded < job.inputs:
                return submitted.block
        return recent
