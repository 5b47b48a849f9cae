"""Tidegate as one of the policies in a comparison, and the settings that suit a workload."""

import math
from dataclasses import dataclass, replace
from typing import Any

from tidegate.backtest.control import run_tidegate
from tidegate.backtest.results import Result
from tidegate.backtest.scenario import Conditions, Scenario
from tidegate.backtest.workload import HOUR, MINUTE, Workload
from tidegate.settings import PoolSettings

MAX_NODES = 1024
_SECTIONS = {
    "scaling": ("min_nodes", "spare_nodes", "rate_buckets", "lead_seconds", "follow_profile"),
    "serving": ("hold_multiple",),
    "intake": ("chunk_size",),
}


def with_changes(pool: PoolSettings, **sections: dict[str, Any]) -> PoolSettings:
    given = pool.model_dump(exclude_unset=True)
    return PoolSettings.model_validate(given | {name: given.get(name, {}) | new for name, new in sections.items()})


@dataclass(frozen=True)
class Tidegate:
    """What is None stays as the pool has it. All of these can be changed in a live pool, unlike its window."""

    headroom: float | None = None
    """Below zero, a node is rated above what it can serve, since the policy sizes for a peak."""
    min_nodes: int | None = None
    spare_nodes: int | None = None
    rate_buckets: int | None = None
    lead_seconds: int | None = None
    follow_profile: bool | None = None
    hold_multiple: int | None = None
    chunk_size: int | None = None

    def settings(self, pool: PoolSettings) -> PoolSettings:
        changes = {
            section: {name: value for name in names if (value := getattr(self, name)) is not None}
            for section, names in _SECTIONS.items()
        }
        if self.headroom is not None:
            rating = 1 / (1 + min(self.headroom, 0))
            changes["scaling"] |= {
                "headroom_bps": round(max(self.headroom, 0) * 10_000),
                "requests_per_node_hour": round(pool.scaling.requests_per_node_hour * rating),
                "units_per_node_hour": round(pool.scaling.units_per_node_hour * rating),
            }
        return with_changes(pool, **{section: new for section, new in changes.items() if new})

    def run(self, scenario: Scenario, quickly: bool = False) -> Result:
        """`quickly` decides once a bucket, as the bucket ends."""
        conditions = scenario.conditions
        if quickly:
            every = max(min(scenario.pool.window.bucket_seconds, MINUTE), conditions.decide_seconds)
            conditions = replace(conditions, decide_seconds=every)
        return run_tidegate(replace(scenario, pool=self.settings(scenario.pool), conditions=conditions))


@dataclass(frozen=True)
class ThresholdPreset:
    """The preset's window and scaling, in a pool that is otherwise the same."""

    def run(self, scenario: Scenario, quickly: bool = False) -> Result:
        fleet = scenario.pool.scaling.model_dump(include={"max_nodes", "node_slots"})
        preset = PoolSettings.model_validate({"model": scenario.pool.model, "preset": "threshold", "scaling": fleet})
        pool = scenario.pool.model_copy(update={"window": preset.window, "scaling": preset.scaling})
        return run_tidegate(replace(scenario, pool=pool))


def rate_nodes(pool: PoolSettings, workload: Workload) -> PoolSettings:
    """Sets how much one node serves in an hour to what it would of this workload."""
    per_second = pool.scaling.node_slots * HOUR / max(float(workload.seconds.sum(dtype="f8")), 1e-3)
    rating = {
        "requests_per_node_hour": min(max(round(len(workload.seconds) * per_second), 1), 2**31),
        "units_per_node_hour": min(max(round(int(workload.units.sum(dtype="i8")) * per_second), 1), 2**39),
    }
    return with_changes(pool, scaling=rating)


def default_pool(model: str, slots: int, workload: Workload, conditions: Conditions) -> PoolSettings:
    """The default settings, with nodes rated for the workload, room for twice its peak, and time to start."""
    pool = PoolSettings(model=model)
    jobs = workload.jobs
    batch = (jobs["inputs"] * jobs["seconds"] / (jobs["deadline"] - jobs["arrival"])).max(initial=0)
    peak_nodes = (workload.work_by_step(5 * MINUTE).max() + batch) / slots
    sections: dict[str, dict[str, Any]] = {
        "scaling": {"node_slots": slots, "max_nodes": min(math.ceil(2 * peak_nodes) + 2, MAX_NODES)}
    }
    if slots == 1:
        sections["serving"] = {"reserved_slots": 0}
    if conditions.start_seconds > pool.scaling.lead_seconds:
        start = round(conditions.start_seconds)
        sections["scaling"]["lead_seconds"] = start
        sections["leasing"] = {"start_seconds": 2 * start, "paid_start_seconds": start}
        sections["intake"] = {"request_lifetime": 4 * start}
    return rate_nodes(with_changes(pool, **sections), workload)
