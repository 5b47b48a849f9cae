"""One simulated node's slots.

Each decision is one of the product's own rules, compiled. This file keeps the queues and slots that they read, which
the product builds on asyncio; a test holds the two to the same start times.
"""

import inspect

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
    take_in,
)
from tidegate.scheduling import Lane, rules

take_in(*(rule for _, rule in inspect.getmembers(rules, inspect.isfunction)))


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
        _average_load(pool, node)
    node.running_interactive += change


@compiled
def _average_load(pool: Record, node: Record) -> float:
    load = rules.load_after(node.load, node.running_interactive, pool.now - node.load_at)
    node.load, node.load_at = load, pool.now
    return load


@compiled
def _age_requests(pool: Record, node: Record, work: Array) -> None:
    while node.timely.size and rules.is_late(work[node.timely.head].queued, pool.now, pool.wait_target):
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
        if batch_waits and rules.holds_batch_back(pool.running, batch, _average_load(pool, node)):
            batch_waits = False
            if not waits:
                node.alarm = pool.now + _seconds_held_back(pool, node)
        cancellable = batch_waits and work[node.batch.head].setbacks < pool.max_recalls
        lane, on_loan, node.credit = rules.choose_or_lend(
            pool.running, pool.lending, requests, batch, waits, batch_waits, cancellable, node.credit
        )
        if lane is None:
            return
        index = pop(node.batch, work) if lane == Lane.BATCH else _next_request(node, work)
        _start(pool, node, slots, work, index, on_loan)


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
def _seconds_held_back(pool: Record, node: Record) -> float:
    """The scheduler looks again at intervals. This is the first look that finds the average low enough."""
    seconds, load = 0.0, node.load
    while rules.holds_batch_back(pool.running, node.running_batch, load):
        load = rules.load_after(load, node.running_interactive, rules.RECHECK_SECONDS)
        seconds += rules.RECHECK_SECONDS
    return seconds


@compiled
def _next_request(node: Record, work: Array) -> int:
    if node.late.size and (not node.timely.size or rules.late_turn_is_due(node.passed_over)):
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
        due = rules.recall_time(pool.running, node.running_batch, work[index].queued, started, pool.wait_target)
        if due > pool.now:
            node.alarm = due
            break
        cancelled = vacate(pool, node, slots[youngest])
        work[cancelled].started = NEVER
        work[cancelled].setbacks += 1
        push_front(node.batch, work, cancelled)
        recalled = True
        index = work[index].next
    return recalled
