"""The monitor's probes of a simulated node. Each is an interactive request, and can cancel batch work like any."""

import math

from tidegate.backtest.node import admit, vacate
from tidegate.backtest.state import NEVER, PROBE, Array, Record, World, compiled


@compiled
def first_probe(pool: Record) -> float:
    """For a node that was attested just now. All are probed in one round, which leaves out the newly attested."""
    if pool.probe_every == NEVER:
        return NEVER
    time: float = math.ceil(pool.now / pool.probe_every + 0.25) * pool.probe_every
    return time


@compiled
def send_probe(world: World, n: int) -> None:
    node = world.nodes[n]
    node.next_probe += world.pool[0].probe_every
    admit(world, n, PROBE)


@compiled
def judge_probe(pool: Record, node: Record) -> None:
    """One that got no slot in time is a strike, and enough of those in a row fail the node."""
    if node.probe_queued + pool.probe_wait <= pool.now:
        node.probe_queued = NEVER
        node.strikes += 1
        if node.strikes >= pool.max_strikes:
            node.changes_at = pool.now


@compiled
def stop_probing(pool: Record, node: Record, slots: Array) -> None:
    node.next_probe = node.probe_queued = NEVER
    for s in range(len(slots)):
        if slots[s].work == PROBE:
            vacate(pool, node, slots[s])
