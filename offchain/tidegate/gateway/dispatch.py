"""Finds a lease for a request: waits for one, tries others if it fails, or says why there is none."""

import asyncio
import time
from dataclasses import dataclass, field

from aiohttp import web

from tidegate.gateway.attempt import Attempt, Miss, NotServed, Relay
from tidegate.gateway.order import Order
from tidegate.gateway.pools import Route, ServedPool
from tidegate.inference import EMBEDDINGS
from tidegate.scheduling import Lane
from tidegate.web.serving import ApiError

MAX_FAILURES = 3
"""How often one request may fail on a node, in case it is what makes nodes fail."""
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 1.0


@dataclass(slots=True)
class _Misses:
    """What has gone wrong for one request."""

    failures: list[tuple[Route, NotServed]] = field(default_factory=list)
    tried: set[Route] = field(default_factory=set)
    """In this pass over the leases."""
    busy: bool = False

    def add(self, route: Route, refusal: NotServed) -> None:
        self.tried.add(route)
        self.busy = self.busy or refusal.miss is Miss.BUSY
        if refusal.miss in (Miss.FAILED, Miss.DROPPED):
            self.failures.append((route, refusal))
        if len(self.failures) == MAX_FAILURES:
            raise _failed(refusal) from None

    def start_again(self) -> None:
        """Leases that were busy or down get another chance. One that took the request and failed does not."""
        failed = {route: refusal for route, refusal in self.failures if refusal.miss is Miss.FAILED}
        if failed and not self.busy:
            raise _failed(failed.popitem()[1])
        self.tried, self.busy = set(failed), False


@dataclass(slots=True)
class Dispatch:
    relay: Relay
    request: web.Request
    order: Order
    pool: ServedPool
    _attempt: Attempt | None = None

    async def run(self, wait_seconds: float) -> web.StreamResponse:
        """A client that hangs up cancels this. Work that a node has begun then goes on until it can be charged for:
        only its output shows how much was done, and that the node was not at fault."""
        trying = asyncio.create_task(self._try_leases(wait_seconds))
        try:
            return await asyncio.shield(trying)
        except asyncio.CancelledError:
            try:
                if self._attempt and await self._attempt.abandon():
                    await asyncio.wait([trying])
            finally:
                trying.cancel()
                await asyncio.gather(trying, return_exceptions=True)
            raise

    async def _try_leases(self, wait_seconds: float) -> web.StreamResponse:
        relay, order, pool = self.relay, self.order, self.pool
        deadline, pause, misses = time.monotonic() + wait_seconds, FIRST_PAUSE_SECONDS, _Misses()
        order.allowance(pool)  # A request that its key can't pay for is no demand.
        _count(order, pool)
        counted = {pool}
        while True:
            while choice := _choose(order, pool, misses):
                serving, route = choice
                if self.request.transport is None:
                    raise ConnectionResetError
                relay.channels.require_usable(order.account)
                if serving not in counted:
                    _count(order, serving)
                    counted.add(serving)
                self._attempt = Attempt(relay, self.request, order, serving, route)
                try:
                    reply = await self._attempt.run(_left(deadline))
                except NotServed as refusal:
                    misses.add(route, refusal)
                    continue
                # Only now is it clear that the request was not to blame.
                for failed, _ in misses.failures:
                    if failed is not route:
                        failed.suspect("another lease could answer it")
                return reply
            busy = misses.busy
            misses.start_again()
            if not _left(deadline):
                if busy:
                    _count_overdue(order, pool)
                raise _turned_away(pool, busy)
            relay.require_running()
            await asyncio.sleep(min(pause, _left(deadline)))
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def _choose(order: Order, pool: ServedPool, misses: _Misses) -> tuple[ServedPool, Route] | None:
    if route := pool.choose(order.lane, misses.tried):
        return pool, route
    has_nodes, fallback = (misses.busy or misses.failures) and pool.choose(order.lane), pool.fallback
    # Another model's vectors would be useless beside this one's.
    if has_nodes or fallback is None or fallback.paused or order.inference.path == EMBEDDINGS:
        return None
    route = fallback.choose(order.lane, misses.tried)
    return (fallback, route) if route else None


def _count(order: Order, pool: ServedPool) -> None:
    pool.demand.want_a_node()
    account, now = order.account, time.monotonic()
    if order.lane is Lane.BATCH:
        if not pool.demand.counts_flex(account.channel, now):
            return
        pool.demand.keep_counting_flex(account.channel, now)
    affordable = pool.units_down(order.lane, account.deposit - account.spent)
    pool.demand.count(account.channel, min(order.inference.units(), pool.max_units), affordable, now)


def _count_overdue(order: Order, pool: ServedPool) -> None:
    """Only a key's first: its later ones on top of its new arrivals would make its load look larger than it is."""
    channel, now = order.account.channel, time.monotonic()
    if order.lane is Lane.BATCH and not pool.demand.counts_flex(channel, now):
        pool.demand.keep_counting_flex(channel, now)
        _count(order, pool)


def _left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def _failed(refusal: NotServed) -> ApiError:
    return ApiError(502, f"the model gave no answer: {refusal}", code="node_failed")


def _turned_away(pool: ServedPool, busy: bool) -> ApiError:
    if busy:
        return ApiError(429, f"every node of {pool.model} is busy", {"Retry-After": "2"}, code="rate_limit_exceeded")
    headers = {"Retry-After": str(pool.retry_after())}
    return ApiError(503, f"{pool.model} has no node ready; one has been asked for", headers, code="no_node_ready")
