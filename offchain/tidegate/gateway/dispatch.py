"""Finds a lease for a request: waits for one, tries others if it fails, or says why there is none."""

import asyncio
import time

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


async def dispatch(
    relay: Relay, request: web.Request, order: Order, pool: ServedPool, wait_seconds: float
) -> web.StreamResponse:
    deadline, pause = time.monotonic() + wait_seconds, FIRST_PAUSE_SECONDS
    # Another model's vectors would be useless beside this one's.
    fallback = None if order.inference.path == EMBEDDINGS else pool.fallback
    failures: dict[Route, NotServed] = {}
    order.allowance(pool)
    _count(order, pool)
    chances, counted_in_fallback = MAX_FAILURES, False
    while True:
        tried, busy = set(failures), False
        for candidate in (pool, fallback) if fallback and not fallback.paused else (pool,):
            while route := candidate.choose(order.lane, tried):
                relay.channels.require_usable(order.account)
                if candidate is fallback and not counted_in_fallback:
                    _count(order, candidate)
                    counted_in_fallback = True
                try:
                    return await Attempt(relay, request, order, candidate, route).run(_left(deadline))
                except NotServed as refusal:
                    tried.add(route)
                    busy = busy or refusal.miss is Miss.BUSY
                    if refusal.miss is Miss.FAILED:
                        failures[route] = refusal
                    chances -= refusal.miss in (Miss.FAILED, Miss.DROPPED)
                    if not chances:
                        raise _failed(refusal) from None
            if busy or failures:
                break  # The pool has nodes, so its fallback is not called for.
        if failures and not busy:
            raise _failed(next(reversed(failures.values())))
        if not _left(deadline):
            raise _turned_away(pool, busy)
        await asyncio.sleep(min(pause, _left(deadline)))
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


def _count(order: Order, pool: ServedPool) -> None:
    pool.demand.want_a_node()
    if order.lane is Lane.INTERACTIVE:
        account, units = order.account, min(order.inference.units(), pool.max_units)
        affordable = pool.units_down(order.lane, account.deposit - account.spent)
        pool.demand.count(account.channel, units, affordable, time.monotonic())


def _left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())


def _failed(refusal: NotServed) -> ApiError:
    return ApiError(502, f"the model gave no answer: {refusal}", code="node_failed")


def _turned_away(pool: ServedPool, busy: bool) -> ApiError:
    if busy:
        return ApiError(429, f"every node of {pool.model} is busy", {"Retry-After": "2"}, code="rate_limit_exceeded")
    headers = {"Retry-After": str(pool.retry_after())}
    return ApiError(503, f"{pool.model} has no node ready; one has been asked for", headers, code="no_node_ready")
