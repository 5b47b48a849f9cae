"""One simulated node's slots.

The choice of lane and the load average are the product's own functions, compiled. Its queues and loans are built on
asyncio, so their order is restated here, for one client; a test holds this file to the real `SlotScheduler`.
"""

import math

from tidegate.backtest.state import (
    ACTIVE,
    FULL,
    NEVER,
    NOBODY,
    ON_CHAIN,
    Array,
    Record,
    World,
    compiled,
    pop,
    push,
    push_front,
)
from tidegate.scheduling import Lane, policy
from tidegate.scheduling.borrowing import LOAD_WINDOW, PATIENCE, LoadAverage
from tidegate.scheduling.waiting import LATE_TURN

choose_lane = compiled(policy.choose_lane)
average_load = compiled(LoadAverage.advance)

RECHECK_SECONDS = LOAD_WINDOW / 10
NO_LANE = -1


@compiled
def lane_for(limits: Record, requests: int, batch: int, waits: bool, batch_waits: bool, credit: int) -> tuple[int, int]:
    """`choose_lane`, with a number for its None."""
    lane, credit = choose_lane(limits, requests, batch, waits, batch_waits, credit)
    if lane is None:
        return NO_LANE, credit
    return (1 if lane == Lane.BATCH else 0), credit


@compiled
def requests_at(node: Record) -> int:
    count: int = node.running_interactive + node.timely.size + node.late.size
    return count


@compiled
def admit(world: World, n: int, index: int) -> None:
    """A request reaches an active node."""
    pool, node, work = world.pool[0], world.nodes[n], world.work
    work[index].queued = pool.now
    if node.running_interactive + node.running_batch < pool.running.slots:
        _start(pool, node, world.slots[n], work, index, False)
        world.due[n] = min(world.due[n], pool.now + work[index].seconds)
        world.load[n] += 1
    else:
        push(node.timely, work, index)
        dispatch(world, n)


@compiled
def dispatch(world: World, n: int) -> None:
    """Start all that may start, take back what requests need, and note the node's next event."""
    pool, node, slots = world.pool[0], world.nodes[n], world.slots[n]
    node.alarm = NEVER
    if node.timely.size + node.late.size + node.batch.size:
        _age_requests(pool, node, world.work)
        _fill_slots(pool, node, slots, world.work)
        while node.running_batch and _recall_loans(pool, node, slots, world.work):
            _fill_slots(pool, node, slots, world.work)
    due = min(node.alarm, node.changes_at, node.first_expiry)
    for s in range(len(slots)):
        due = min(due, slots[s].ends)
    world.due[n] = due
    world.load[n] = requests_at(node) if node.state == ACTIVE else FULL


@compiled
def vacate(pool: Record, node: Record, slot: Record) -> int:
    """Free a slot, and return the work that held it."""
    index: int = slot.work
    slot.work, slot.ends, slot.on_loan = NOBODY, NEVER, False
    if index < pool.requests:
        _count_request(pool, node, -1)
    else:
        node.running_batch -= 1
    return index


@compiled
def _count_request(pool: Record, node: Record, change: int) -> None:
    # Only batch work reads the average, and it is the dearest sum here.
    if pool.has_batch:
        average_load(node, pool.now, node.running_interactive)
    node.running_interactive += change


@compiled
def _age_requests(pool: Record, node: Record, work: Array) -> None:
    while node.timely.size and pool.now - work[node.timely.head].queued > pool.wait_target:
        push(node.late, work, pop(node.timely, work))
    # Nobody can withdraw a request that was claimed on chain.
    while pool.route != ON_CHAIN and node.late.size and pool.now - work[node.late.head].arrival > pool.patience:
        pop(node.late, work)
        pool.in_flight -= 1


@compiled
def _fill_slots(pool: Record, node: Record, slots: Array, work: Array) -> None:
    while node.running_interactive + node.running_batch < len(slots):
        requests, batch = node.running_interactive, node.running_batch
        waits, batch_waits = node.timely.size + node.late.size > 0, node.batch.size > 0
        if batch_waits and not pool.running.batch_weight:
            load = average_load(node, pool.now, requests)
            batch_waits = not _is_held_back(node, len(slots), load)
            if not batch_waits and not waits:
                node.alarm = pool.now + _seconds_held_back(node, len(slots), load)
        may_lend = batch_waits and work[node.batch.head].setbacks < pool.max_recalls
        lane, node.credit = lane_for(pool.running, requests, batch, waits, batch_waits, node.credit)
        on_loan = may_lend and not (lane != NO_LANE and pool.running.batch_weight)
        if lane == NO_LANE and may_lend:
            lane, _ = lane_for(pool.lending, requests, batch, waits, batch_waits, node.credit)
        if lane == NO_LANE:
            return

        index = pop(node.batch, work) if lane else _next_request(node, work)
        _start(pool, node, slots, work, index, lane == 1 and on_loan)


@compiled
def _start(pool: Record, node: Record, slots: Array, work: Array, index: int, on_loan: bool) -> None:
    if index < pool.requests:
        _count_request(pool, node, 1)
    else:
        node.running_batch += 1
    s = 0
    while slots[s].work != NOBODY:
        s += 1
    work[index].started = pool.now
    slots[s].work, slots[s].ends, slots[s].on_loan = index, pool.now + work[index].seconds, on_loan


@compiled
def _is_held_back(node: Record, slots: int, load: float) -> bool:
    held: bool = node.running_batch >= max(1, slots - round(load))
    return held


@compiled
def _seconds_held_back(node: Record, slots: int, load: float) -> float:
    """The scheduler looks again at intervals. This is the first look that finds the average low enough."""
    seconds = 0.0
    while _is_held_back(node, slots, load):
        load = node.running_interactive + (load - node.running_interactive) * math.exp(-RECHECK_SECONDS / LOAD_WINDOW)
        seconds += RECHECK_SECONDS
    return seconds


@compiled
def _next_request(node: Record, work: Array) -> int:
    if node.late.size and (not node.timely.size or node.passed_over >= LATE_TURN - 1):
        node.passed_over = 0
        return pop(node.late, work)
    node.passed_over = node.passed_over + 1 if node.late.size else 0
    return pop(node.timely, work)


@compiled
def _recall_loans(pool: Record, node: Record, slots: Array, work: Array) -> bool:
    """Cancel a batch input for each waiting request whose time has come. Returns whether any was."""
    recalled = False
    index = node.late.head
    for place in range(node.late.size + node.timely.size):
        if place == node.late.size:
            index = node.timely.head
        youngest, started = NOBODY, -NEVER
        for s in range(len(slots)):
            if slots[s].on_loan and work[slots[s].work].started >= started:
                youngest, started = s, work[slots[s].work].started
        if youngest == NOBODY:
            break
        queued = work[index].queued
        due = queued + min(PATIENCE * (queued - started), pool.wait_target)
        if due > pool.now and node.running_batch <= len(slots) - pool.running.reserved:
            node.alarm = due
            break
        cancelled = vacate(pool, node, slots[youngest])
        work[cancelled].started = NEVER
        work[cancelled].setbacks += 1
        push_front(node.batch, work, cancelled)
        recalled = True
        index = work[index].next
    return recalled
