"""What a run cost, and how long its work waited."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from tidegate.backtest.engine import step
from tidegate.backtest.gas import gas_used
from tidegate.backtest.scenario import Scenario
from tidegate.backtest.state import NEVER, Array, World
from tidegate.backtest.workload import HOUR


@dataclass(frozen=True)
class Result:
    dollars: float
    """Rent and gas."""
    node_hours: float
    idle_node_hours: float
    """All slot time that went into no finished work."""
    requests: int
    misses: float
    """The share of requests that waited past the target or were never served."""
    unserved: float
    wait: dict[str, float] | None
    """Percentiles in seconds. A request that was never served counts as having waited until it gave up."""
    late_wait: dict[str, float] | None
    """The same, of misses alone."""
    batch_inputs: int
    """Those that fell due."""
    late_batch: float
    batch_wait: dict[str, float] | None
    launches: int
    failures: int
    gas: int
    gas_dollars: float
    fleet: Array = field(repr=False, compare=False)
    """The mean number of nodes in each of equal steps of time."""

    @property
    def worst_share(self) -> float:
        return max(self.misses, self.late_batch)

    def as_json(self) -> dict[str, Any]:
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.compare}
        return {name: round(value, 5) if isinstance(value, float) else value for name, value in values.items()}


def measure(scenario: Scenario, world: World, reports: Array | None = None, separate_batch: bool = False) -> Result:
    """Winds the run up. `reports` are when demand reached the chain, for a policy that uses one.

    With `separate_batch`, a second pool that is never idle and never late does the batch work.
    """
    pool, conditions, start, end = world.pool[0], scenario.conditions, scenario.start, scenario.end
    while pool["open"]:
        step(world, 0, float(pool["now"]) + HOUR)
    started, seconds = np.ascontiguousarray(world.work["started"]), world.work["seconds"]
    busy_hours = float((np.clip(started + seconds, start, end) - np.clip(started, start, end)).sum()) / HOUR
    node_hours = float(pool["counts"]["node_seconds"]) / HOUR
    idle_hours = max(node_hours - busy_hours / scenario.slots, 0)

    arrivals = np.ascontiguousarray(world.work["arrival"][: pool["requests"]])
    first = np.searchsorted(arrivals, start)
    waits = started[first : len(arrivals)] - arrivals[first:]
    unserved = waits == NEVER
    missed = waits > conditions.wait_target
    waits[unserved] = pool["patience"]

    inputs = world.work[len(arrivals) :]
    deadlines = world.chunks["deadline"][inputs["chunk"]]
    due = (deadlines > start) & (deadlines <= end)
    inputs, deadlines = inputs[due], deadlines[due]
    if separate_batch:
        node_hours += _batch_seconds(scenario) / scenario.slots / HOUR

    gas = 0 if reports is None else gas_used(scenario, world, reports)
    gas_dollars = gas * conditions.dollars_per_million_gas / 1e6
    return Result(
        dollars=node_hours * conditions.dollars_per_node_hour + gas_dollars,
        node_hours=node_hours,
        idle_node_hours=idle_hours,
        requests=len(waits),
        misses=_share(missed),
        unserved=_share(unserved),
        wait=_percentiles(waits),
        late_wait=_percentiles(waits[missed]),
        batch_inputs=len(inputs),
        late_batch=_share(inputs["started"] + inputs["seconds"] > deadlines),
        batch_wait=_percentiles(np.where(inputs["started"] == NEVER, deadlines, inputs["started"]) - inputs["arrival"]),
        launches=int(pool["counts"]["launches"]),
        failures=int(pool["counts"]["failures"]),
        gas=gas,
        gas_dollars=gas_dollars,
        fleet=world.fleet / pool["step_seconds"],
    )


def _batch_seconds(scenario: Scenario) -> float:
    """The slot time within the period, if each job runs evenly from its arrival to its deadline."""
    jobs, period = scenario.workload.jobs, (scenario.start, scenario.end)
    overlap = np.clip(jobs["deadline"], *period) - np.clip(jobs["arrival"], *period)
    return float((jobs["inputs"] * jobs["seconds"] * overlap / (jobs["deadline"] - jobs["arrival"])).sum())


def _share(flags: Array) -> float:
    return float(np.count_nonzero(flags)) / max(len(flags), 1)


def _percentiles(values: Array) -> dict[str, float] | None:
    if not len(values):
        return None
    # Sorting a million waits would take longer than simulating them, and most are zero.
    positive = np.sort(values[values > 0])
    ranks = {f"p{p}": int(np.ceil(len(values) * p / 100)) - 1 - (len(values) - len(positive)) for p in (50, 95, 99)}
    return {name: round(float(positive[rank]), 2) if rank >= 0 else 0.0 for name, rank in ranks.items()}
