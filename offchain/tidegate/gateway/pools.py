"""One pool as the fast lane sees it: its prices, its demand, and the leases that can take a request."""

import asyncio
import logging
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from tidegate.chain.enums import State
from tidegate.chain.sender import Sender
from tidegate.chain.view import PoolView
from tidegate.errors import TidegateError
from tidegate.gateway.demand import Demand
from tidegate.gateway.ledger import Payee
from tidegate.scheduling import Lane
from tidegate.web.serving import postpone

log = logging.getLogger(__name__)

SUSPECT_SECONDS = 10
"""How long a lease that failed a request is chosen only as a last resort."""
_RETRY_AFTER_SECONDS = (1, 60)
"""OpenAI's clients ignore a longer `Retry-After`."""


@dataclass(eq=False, slots=True)
class Route:
    """The way to one lease."""

    payee: Payee
    lease: Any
    offer: Any
    failed_at: float = -SUSPECT_SECONDS
    in_flight: tuple[set[asyncio.Timeout], set[asyncio.Timeout]] = field(default_factory=lambda: (set(), set()))
    """By lane, the time limit of each request that the lease has from this gateway."""

    def suspect(self, reason: str) -> None:
        """`reason` is logged, so it must be none of the node's own words, which can quote a prompt."""
        now = time.monotonic()
        if now >= self.failed_at + SUSPECT_SECONDS:
            log.warning("lease %d of pool %s failed a request: %s", self.payee.lease, self.payee.pool, reason)
            self.failed_at = now

    def rank(self, lane: Lane, now: float) -> tuple[bool, float, float]:
        """Lower is better. Interactive requests go ahead of flex ones, so they care less about them."""
        interactive, batch = len(self.in_flight[Lane.INTERACTIVE]), len(self.in_flight[Lane.BATCH])
        ahead = interactive if lane is Lane.INTERACTIVE else interactive + batch
        suspect = self.lease.strikes > 0 or now < self.failed_at + SUSPECT_SECONDS
        return suspect, (ahead + 1) / self.lease.slots, batch / self.lease.slots


class ServedPool:
    def __init__(self, view: PoolView, demand: Demand) -> None:
        self.view, self.demand = view, demand
        self.model, self.api = view.pool.model, view.pool.api
        self.fallback: ServedPool | None = None
        self.routes: dict[int, Route] = {}
        self.prices = (0, 0)
        """By lane, for a thousand units."""
        self.max_units, self.paused = 0, False
        self.open_requests = 0
        self._start_seconds = 0

    async def refresh(self) -> None:
        """Read all that requests need, so that none of them waits for the chain."""
        view, queue = self.view, self.view.pool.queue
        await view.refresh()
        terms, _ = await view.recent(queue.get_terms())
        intake, self.paused = await view.recent(queue.get_intake())
        self.prices, self.max_units = (terms.interactive_price, terms.batch_price), intake.max_units
        leases = view.leases
        for lease_id, lease in leases.items():
            if lease_id in self.routes or lease.state == State.ACTIVE:
                offer, payee = await view.offer(lease.offer), Payee(view.pool.allocator_address, lease_id)
                if lease_id not in self.routes:
                    self.routes[lease_id] = Route(payee, lease, offer)
                    self._start_seconds = lease.paid_start_seconds
                self.routes[lease_id].lease, self.routes[lease_id].offer = lease, offer
        for lease_id in self.routes.keys() - leases.keys():
            # A keeper that hangs would otherwise keep these until their time is up.
            for limit in set().union(*self.routes.pop(lease_id).in_flight):
                postpone(limit, 0)

    def choose(self, lane: Lane, tried: Collection[Route] = ()) -> Route | None:
        """The least-loaded healthy lease."""
        now, chain_time = time.monotonic(), self.view.now()
        usable = [
            route
            for route in self.routes.values()
            if route.lease.state == State.ACTIVE and route.lease.expiry > chain_time and route not in tried
        ]
        return min(usable, key=lambda route: route.rank(lane, now), default=None)

    def cost_up(self, lane: Lane, units: int) -> int:
        return -(-units * self.prices[lane] // 1000)

    def units_down(self, lane: Lane, amount: int) -> int:
        return amount * 1000 // self.prices[lane]

    def retry_after(self) -> int:
        """A guess at the seconds until a node is ready, from how long the last one took."""
        opened = [lease.opened_at for lease in self.view.leases.values() if lease.state == State.STARTING]
        waited = self.view.now() - min(opened) if opened else 0
        shortest, longest = _RETRY_AFTER_SECONDS
        return min(max(round(self._start_seconds - waited), shortest + round(waited / 10)), longest)

    async def report_demand(self, sender: Sender) -> None:
        pool = self.view.pool
        bucket_seconds = await self.view.recent(pool.scaler.bucket_seconds())
        window_seconds = bucket_seconds * await self.view.recent(pool.scaler.bucket_count())
        if self.open_requests:
            self.demand.want_a_node()
        if report := self.demand.take(bucket_seconds, window_seconds, time.monotonic()):
            try:
                await sender.send(pool.queue.report_demand(*report))
            except TidegateError:
                self.demand.report_failed()
                raise
