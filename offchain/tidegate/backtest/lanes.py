"""How simulated work reaches a node: from a shared queue, through the gateway, or by a claim on chain."""

import numpy as np

from tidegate.backtest.node import admit, dispatch, requests_at, vacate
from tidegate.backtest.state import (
    ACTIVE,
    FAST_LANE,
    FULL,
    NEVER,
    NOBODY,
    ON_CHAIN,
    SHARED_QUEUE,
    Array,
    Record,
    World,
    compiled,
    pop,
    push,
    push_front,
)
from tidegate.scheduling import Lane, choose_lane


@compiled
def drop_given_up(world: World) -> None:
    pool = world.pool[0]
    while pool.waiting.size and pool.now - world.work[pool.waiting.head].arrival > pool.patience:
        pop(pool.waiting, world.work)
        pool.in_flight -= 1


@compiled
def route(world: World) -> None:
    """Send waiting requests to the least loaded nodes. A shared queue keeps them until a slot is free."""
    pool = world.pool[0]
    drop_given_up(world)
    room = pool.running.slots if pool.route == SHARED_QUEUE else FULL
    while pool.waiting.size and pool.route != ON_CHAIN:
        n = _least_loaded(world, room)
        if n == NOBODY:
            return
        admit(world, n, pop(pool.waiting, world.work))
        if pool.soonest == n:
            pool.soonest = NOBODY
        elif pool.soonest != NOBODY and world.due[n] < world.due[pool.soonest]:
            pool.soonest = n


@compiled
def mine_block(world: World) -> None:
    """Claims what earlier blocks brought, as one keeper of all leases would: requests go to the least loaded."""
    pool, chunks = world.pool[0], world.chunks
    while pool.next_chunk < len(chunks) and chunks[pool.next_chunk].arrival <= pool.now - pool.block_seconds:
        push(pool.unclaimed, chunks, pool.next_chunk)
        pool.next_chunk += 1
    drop_given_up(world)
    while _request_waits(world):
        n = _least_loaded(world, pool.holding.slots)
        if n == NOBODY or not _claim(world, n):
            break
    first = _roll(pool, max(pool.top, 1))
    for turn in range(pool.top):
        n = first + turn - (pool.top if first + turn >= pool.top else 0)
        node = world.nodes[n]
        wants_chunk = pool.unclaimed.size and node.running_batch + node.batch.size < pool.holding.slots
        while node.state == ACTIVE and (wants_chunk or _request_waits(world)) and _claim(world, n):
            pass


@compiled
def count_exchange(pool: Record, node: Record, time: float) -> None:
    """A lease's deliveries and claims in one block share a transaction."""
    block = int(time // pool.block_seconds) + 1
    if node.sent_in_block != block and pool.report_from <= time < pool.report_until:
        node.sent_in_block = block
        pool.counts.exchanges += 1


@compiled
def lapse_chunks(world: World, n: int, until: float) -> None:
    """Take back the node's chunks that expire by `until`. Nothing of them was delivered, so all is done again."""
    pool, node, work, chunks = world.pool[0], world.nodes[n], world.work, world.chunks
    node.first_expiry, c = NEVER, pool.next_chunk
    for _ in range(node.chunks):
        c -= 1
        while chunks[c].node != n:
            c -= 1
        chunk = chunks[c]
        if chunk.expiry > until:
            node.first_expiry = min(node.first_expiry, chunk.expiry)
            continue
        for s in range(pool.running.slots):
            if chunk.first <= world.slots[n, s].work < chunk.first + chunk.inputs:
                vacate(pool, node, world.slots[n, s])
        for _ in range(node.batch.size):
            index = pop(node.batch, work)
            if work[index].chunk != c:
                push(node.batch, work, index)
        for index in range(chunk.first, chunk.first + chunk.inputs):
            work[index].started, work[index].setbacks = NEVER, 0
        chunk.node = NOBODY
        node.chunks -= 1
        if chunk.attempts <= pool.max_retries:
            push_front(pool.unclaimed, chunks, c)
            pool.retry_chunks += 1


@compiled
def lapse_requests(world: World, n: int, until: float) -> None:
    """Put the node's requests whose claims expire by `until` back at the front of the lane."""
    pool, node, work = world.pool[0], world.nodes[n], world.work
    for queue in (node.timely, node.late):
        for _ in range(queue.size):
            index = pop(queue, work)
            if not _lapses(pool, node, work, index, until):
                push(queue, work, index)
    for s in range(pool.running.slots):
        slot = world.slots[n, s]
        if 0 <= slot.work < pool.requests and _lapses(pool, node, work, slot.work, until):
            vacate(pool, node, slot)


@compiled
def _lapses(pool: Record, node: Record, work: Array, index: int, until: float) -> bool:
    request = work[index]
    if request.queued + request.time_limit > until:
        node.first_expiry = min(node.first_expiry, request.queued + request.time_limit)
        return False
    request.started = NEVER
    request.setbacks += 1
    if pool.route == ON_CHAIN and request.setbacks > pool.max_retries:
        pool.in_flight -= 1
    else:
        push_front(pool.waiting, work, index)
    return True


@compiled
def _least_loaded(world: World, below: int) -> int:
    """Of equals, the gateway takes the oldest lease, and anything else takes any."""
    pool, load, least = world.pool[0], world.load, FULL
    for n in range(pool.top):
        least = min(least, load[n])
    if least >= below:
        return NOBODY
    if pool.route == FAST_LANE:
        oldest = NOBODY
        for n in range(pool.top):
            if load[n] == least and (oldest == NOBODY or world.nodes[n].lease < world.nodes[oldest].lease):
                oldest = n
        return oldest
    n = _roll(pool, pool.top)
    while load[n] != least:
        n = n + 1 if n + 1 < pool.top else 0
    return n


@compiled
def _claim(world: World, n: int) -> bool:
    """Claim one ticket, if the chain grants any."""
    pool, node = world.pool[0], world.nodes[n]
    while pool.unclaimed.size and world.chunks[pool.unclaimed.head].deadline < pool.now:
        _leave_lane(world)
    held = requests_at(node) if pool.route == ON_CHAIN else 0
    wants_chunk = pool.unclaimed.size > 0 and node.running_batch + node.batch.size < pool.holding.slots
    lane, node.claim_credit = choose_lane(
        pool.holding, held, node.chunks, _request_waits(world), wants_chunk, node.claim_credit
    )
    if lane is None:
        return False
    counts = pool.report_from <= pool.now < pool.report_until
    if lane == Lane.BATCH:
        _take_chunk(world, n)
        dispatch(world, n)
        pool.counts.chunk_claims += counts
    else:
        node.first_expiry = min(node.first_expiry, pool.now + world.work[pool.waiting.head].time_limit)
        admit(world, n, pop(pool.waiting, world.work))
        pool.counts.request_claims += counts
    count_exchange(pool, node, pool.now - pool.block_seconds / 2)
    pool.soonest = NOBODY
    return True


@compiled
def _request_waits(world: World) -> bool:
    pool = world.pool[0]
    if pool.route != ON_CHAIN or not pool.waiting.size:
        return False
    submitted: bool = world.work[pool.waiting.head].arrival <= pool.now - pool.block_seconds
    return submitted


@compiled
def _leave_lane(world: World) -> int:
    pool = world.pool[0]
    c = pop(pool.unclaimed, world.chunks)
    chunk = world.chunks[c]
    if chunk.attempts:
        pool.retry_chunks -= 1
    else:
        world.job_inputs[chunk.job] -= chunk.inputs
        pool.batch_changes += 1
    return c


@compiled
def _take_chunk(world: World, n: int) -> None:
    node, chunk = world.nodes[n], world.chunks[_leave_lane(world)]
    chunk.node, chunk.unfinished, chunk.expiry = n, chunk.inputs, world.pool[0].now + chunk.time_limit
    chunk.attempts += 1
    node.chunks += 1
    node.first_expiry = min(node.first_expiry, chunk.expiry)
    for index in range(chunk.first, chunk.first + chunk.inputs):
        push(node.batch, world.work, index)


@compiled
def _roll(pool: Record, sides: int) -> int:
    """A linear congruential generator, so that a run depends on nothing outside its world."""
    pool.dice = pool.dice * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return int(np.int64(pool.dice >> np.uint64(32)) * sides >> 32)
