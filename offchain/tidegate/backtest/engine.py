"""The event loop, and the life of a simulated lease."""

import math

from tidegate.backtest.lanes import count_exchange, lapse_chunks, lapse_requests, mine_block, route
from tidegate.backtest.node import dispatch, requests_at, vacate
from tidegate.backtest.probes import first_probe, judge_probe, send_probe, stop_probing
from tidegate.backtest.state import (
    ACTIVE,
    DRAINING,
    FULL,
    NEVER,
    NOBODY,
    ON_CHAIN,
    PROBE,
    STARTING,
    UNUSED,
    World,
    compiled,
    entry_point,
    push,
)
from tidegate.scheduling.rules import mean_run_after

KEEP = -1
"""The target that changes nothing."""


@entry_point
def step(world: World, target: int, until: float) -> tuple[int, int, int, int]:
    """Resize the fleet, then run to `until`.

    Returns what the policy reads: live nodes, requests and chunks that wait on chain, and a count of changes to jobs.
    """
    pool = world.pool[0]
    if target != KEEP and target != pool.live:
        _resize(world, target)
    _run(world, until)
    return pool.live, pool.waiting.size if pool.route == ON_CHAIN else 0, pool.retry_chunks, pool.batch_changes


@compiled
def _run(world: World, until: float) -> None:
    pool, due = world.pool[0], world.due
    while True:
        if pool.soonest == NOBODY:
            soonest, first = 0, NEVER
            for n in range(pool.top):
                if due[n] < first:
                    soonest, first = n, due[n]
            pool.soonest = soonest
        arrival = world.work[pool.next_request].arrival if pool.next_request < pool.requests else NEVER
        now = min(arrival, due[pool.soonest], pool.next_block, until)
        pool.flight_seconds += pool.in_flight * (now - pool.now)
        pool.now = now
        if now == due[pool.soonest]:
            _attend(world, pool.soonest)
            pool.soonest = NOBODY
        elif now == arrival:
            if pool.waiting.size < pool.max_waiting:
                push(pool.waiting, world.work, pool.next_request)
                pool.in_flight += 1
            pool.next_request += 1
        elif now == pool.next_block:
            mine_block(world)
            pool.next_block += pool.block_seconds
        else:
            return
        if pool.waiting.size:
            route(world)


@compiled
def _attend(world: World, n: int) -> None:
    pool, node = world.pool[0], world.nodes[n]
    if node.next_probe <= pool.now:
        send_probe(world, n)
        return
    mean_run = node.mean_run
    for s in range(pool.running.slots):
        if world.slots[n, s].ends <= pool.now:
            index = vacate(pool, node, world.slots[n, s])
            if index < pool.requests:
                mean_run = mean_run_after(mean_run, pool.probe_seconds if index == PROBE else world.work[index].seconds)
            _finish(world, n, index)
    if node.changes_at <= pool.now and node.state == STARTING and node.lifetime >= 0:
        node.state, node.changes_at = ACTIVE, pool.now + node.lifetime
        node.next_probe = first_probe(pool)
        pool.ready += 1
        pool.counts.activations += _counts(world)
    judge_probe(pool, node)
    failed = node.changes_at <= pool.now
    if failed or node.first_expiry <= pool.now:
        lapse_chunks(world, n, NEVER if failed else pool.now)
        lapse_requests(world, n, NEVER if failed else pool.now)
    if failed:
        pool.counts.failures += _counts(world)
    else:
        dispatch(world, n)
    node.mean_run = mean_run  # The scheduler, too, passes a slot on before it counts the run.
    if failed or (node.state == DRAINING and requests_at(node) + node.chunks == 0):
        _close(world, n)


@compiled
def _finish(world: World, n: int, index: int) -> None:
    pool, node = world.pool[0], world.nodes[n]
    if index == PROBE:
        node.strikes = 0
        return
    if index < pool.requests:
        pool.in_flight -= 1
        if pool.route == ON_CHAIN:
            count_exchange(pool, node, pool.now)
        return
    chunk = world.chunks[world.work[index].chunk]
    chunk.unfinished -= 1
    if not chunk.unfinished:
        chunk.node = NOBODY
        node.chunks -= 1
        count_exchange(pool, node, pool.now)


@compiled
def _resize(world: World, target: int) -> None:
    """The newest go first. A rival cancels its starts, where `NodeAllocator` lets them come up."""
    pool, nodes = world.pool[0], world.nodes
    before = pool.live
    while pool.live < target and pool.open < pool.max_nodes:
        _open(world)
    while (pool.live if pool.cancels_starts else pool.ready) > target:
        kind = STARTING if pool.cancels_starts and pool.live > pool.ready else ACTIVE
        newest = NOBODY
        for n in range(pool.top):
            if nodes[n].state == kind and (newest == NOBODY or nodes[n].lease > nodes[newest].lease):
                newest = n
        if requests_at(nodes[newest]) + nodes[newest].chunks:
            _leave_fleet(world, newest)
            nodes[newest].state = DRAINING
        else:
            _close(world, newest)
    pool.counts.rebalances += math.ceil(abs(pool.live - before) / pool.max_changes) * _counts(world)
    pool.soonest = NOBODY


@compiled
def _open(world: World) -> None:
    pool, n = world.pool[0], 0
    while world.nodes[n].state != UNUSED:
        n += 1
    node = world.nodes[n]
    node.state, node.lease, node.opened = STARTING, pool.leases, pool.now
    node.lifetime = world.lifetimes[pool.leases % len(world.lifetimes)]
    node.changes_at = pool.now + (pool.start_seconds if node.lifetime >= 0 else pool.start_deadline)
    node.first_expiry = node.next_probe = node.probe_queued = NEVER
    node.load_at, node.mean_run = -NEVER, 0
    node.credit = node.claim_credit = node.passed_over = node.strikes = 0
    world.due[n] = node.changes_at
    pool.top = max(pool.top, n + 1)
    pool.leases += 1
    pool.live += 1
    pool.open += 1
    pool.counts.launches += _counts(world)


@compiled
def _leave_fleet(world: World, n: int) -> None:
    pool, state = world.pool[0], world.nodes[n].state
    pool.live -= state != DRAINING
    pool.ready -= state == ACTIVE
    world.load[n] = FULL


@compiled
def _close(world: World, n: int) -> None:
    pool, node = world.pool[0], world.nodes[n]
    _leave_fleet(world, n)
    stop_probing(pool, node, world.slots[n])
    node.state, world.due[n] = UNUSED, NEVER
    pool.open -= 1
    pool.counts.releases += _counts(world)
    while pool.top and world.nodes[pool.top - 1].state == UNUSED:
        pool.top -= 1

    start, end = max(node.opened, pool.report_from), min(pool.now, pool.report_until)
    if start < end:
        start, end, length = start - pool.report_from, end - pool.report_from, pool.step_seconds
        pool.counts.node_seconds += end - start
        for i in range(int(start / length), min(int(end / length) + 1, len(world.fleet))):
            world.fleet[i] += min(end, (i + 1) * length) - max(start, i * length)


@compiled
def _counts(world: World) -> int:
    pool = world.pool[0]
    return int(pool.report_from <= pool.now < pool.report_until)
