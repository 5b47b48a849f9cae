"""One simulated node's slots.

Each decision is one of the product's own rules, compiled. This file keeps the queues and slots that they read, which
the product builds on asyncio; a test holds the two to the same start times.
"""

import inspect

from tidegate.backtest.state import (
    ACTIVE,
    FAST_LANE,
    FULL,
    NEVER,
    NOBODY,
    ON_CHAIN,
    PROBE,
    SUSPECT,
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
    """Running or waiting. A probe is not among them."""
    count: int = node.running_interactive - node.probe_runs + node.timely.size + node.late.size
    return count


@compiled
def admit(world: World, n: int, index: int) -> None:
    """A request or a probe reaches a node."""
    pool, node, work = world.pool[0], world.nodes[n], world.work
    if index != PROBE:
        work[index].queued = pool.now
    if node.running_interactive + node.running_batch < pool.running.slots:
        _start(pool, node, world.slots[n], work, index, False)
        _note_next_event(world, n)
        return
    if index == PROBE:
        node.probe_queued, node.probe_yields = pool.now, node.timely.size > 0
    else:
        push(node.timely, work, index)
    dispatch(world, n)


@compiled
def dispatch(world: World, n: int) -> None:
    """Start all that may start, take back what requests need, and note the node's next event."""
    pool, node, slots = world.pool[0], world.nodes[n], world.slots[n]
    node.alarm = NEVER
    if _interactive_waits(node) or node.batch.size:
        # Nobody can withdraw a request that was claimed on chain.
        if pool.route != ON_CHAIN:
            _turn_away(pool, node, node.late, world.work)
            _turn_away(pool, node, node.timely, world.work)
        _fill_slots(pool, node, slots, world.work)
        while node.running_batch and _interactive_waits(node) and _recall_loan(pool, node, slots, world.work):
            _fill_slots(pool, node, slots, world.work)
    _note_next_event(world, n)


@compiled
def _note_next_event(world: World, n: int) -> None:
    pool, node, slots = world.pool[0], world.nodes[n], world.slots[n]
    due = min(node.alarm, node.changes_at, node.first_expiry, node.next_probe, node.probe_queued + pool.probe_wait)
    for s in range(len(slots)):
        due = min(due, slots[s].ends)
    world.due[n] = due
    penalty = SUSPECT if node.strikes and pool.route == FAST_LANE else 0
    world.load[n] = requests_at(node) + penalty if node.state == ACTIVE else FULL


@compiled
def vacate(pool: Record, node: Record, slot: Record) -> int:
    """Free a slot, and return the work that held it."""
    index: int = slot.work
    slot.work, slot.ends, slot.on_loan = NOBODY, NEVER, False
    if index == PROBE:
        node.probe_runs = False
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
def _interactive_waits(node: Record) -> bool:
    waits: bool = node.timely.size + node.late.size > 0 or node.probe_queued < NEVER
    return waits


@compiled
def _wait_target(pool: Record, node: Record) -> float:
    seconds: float = pool.wait_target or rules.adapted_wait_target(node.mean_run)
    return seconds


@compiled
def _turn_away(pool: Record, node: Record, queue: Record, work: Array) -> None:
    """Drop the requests whose wait is over, and note when the next one's will be."""
    while queue.size and work[queue.head].arrival + pool.patience <= pool.now:
        pop(queue, work)
        pool.in_flight -= 1
    if queue.size:
        node.alarm = min(node.alarm, work[queue.head].arrival + pool.patience)


@compiled
def _fill_slots(pool: Record, node: Record, slots: Array, work: Array) -> None:
    while node.running_interactive + node.running_batch < len(slots):
        requests, batch = node.running_interactive, node.running_batch
        waits, batch_waits = _interactive_waits(node), node.batch.size > 0
        if batch_waits and rules.holds_batch_back(pool.running, batch, _average_load(pool, node)):
            batch_waits = False
            if not waits:
                node.alarm = min(node.alarm, pool.now + _seconds_held_back(pool, node))
        cancellable = batch_waits and work[node.batch.head].setbacks < pool.max_recalls
        lane, on_loan, node.credit = rules.choose_or_lend(
            pool.running, pool.lending, requests, batch, waits, batch_waits, cancellable, node.credit
        )
        if lane is None:
            return
        index = pop(node.batch, work) if lane == Lane.BATCH else _next_request(pool, node, work)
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
    if index == PROBE:
        node.probe_runs, seconds = True, pool.probe_seconds
    else:
        work[index].started, seconds = pool.now, work[index].seconds
    slots[s].work, slots[s].ends, slots[s].on_loan = index, pool.now + seconds, on_loan


@compiled
def _seconds_held_back(pool: Record, node: Record) -> float:
    """The scheduler looks again at intervals. This is the first look that finds the average low enough."""
    seconds, load = 0.0, node.load
    while rules.holds_batch_back(pool.running, node.running_batch, load):
        load = rules.load_after(load, node.running_interactive, rules.RECHECK_SECONDS)
        seconds += rules.RECHECK_SECONDS
    return seconds


@compiled
def _next_request(pool: Record, node: Record, work: Array) -> int:
    """All requests are one client's, and the monitor is another, so a probe lets one go ahead at most."""
    while node.timely.size and rules.is_late(work[node.timely.head].queued, pool.now, _wait_target(pool, node)):
        push(node.late, work, pop(node.timely, work))
    probes = node.probe_queued < NEVER and not (node.probe_yields and node.timely.size)
    node.probe_yields = False
    if node.late.size and (not (node.timely.size or probes) or rules.late_turn_is_due(node.passed_over)):
        node.passed_over = 0
        return pop(node.late, work)
    node.passed_over = node.passed_over + 1 if node.late.size else 0
    if probes:
        node.probe_queued = NEVER
        return PROBE
    return pop(node.timely, work)


@compiled
def _recall_loan(pool: Record, node: Record, slots: Array, work: Array) -> bool:
    """Cancel the youngest loan, if the time has come for the request that has waited longest."""
    youngest, began = NOBODY, -NEVER
    for s in range(len(slots)):
        if slots[s].on_loan and work[slots[s].work].started >= began:
            youngest, began = s, work[slots[s].work].started
    if youngest == NOBODY:
        return False
    oldest = node.late if node.late.size else node.timely
    queued = min(work[oldest.head].queued if oldest.size else NEVER, node.probe_queued)
    due = rules.recall_time(pool.running, node.running_batch, queued, began, _wait_target(pool, node))
    if due > pool.now:
        node.alarm = min(node.alarm, due)
        return False
    cancelled = vacate(pool, node, slots[youngest])
    work[cancelled].started = NEVER
    work[cancelled].setbacks += 1
    push_front(node.batch, work, cancelled)
    return True
