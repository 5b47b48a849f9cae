"""Finds a policy's cheapest settings that meet the target. Every policy gets the same search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tidegate.backtest.candidate import Tidegate
from tidegate.backtest.results import Result
from tidegate.backtest.rivals import Autoscaler, Clairvoyant
from tidegate.backtest.scenario import Scenario

Policy = Any
"""A frozen dataclass with a `headroom` and a `run`."""
Axes = Mapping[str, Sequence[object]]

LEAST_HEADROOM, MOST_HEADROOM = -0.6, 2.0
FIRST_HEADROOM = 0.15
MAX_RUNS_PER_FIT = 8
CLOSE_ENOUGH = 0.93
"""A fit ends once it uses this much of the allowed misses, or has the headroom to within `RESOLUTION`."""
RESOLUTION = 0.005
SMALL_FLEET = 4
"""Below this many nodes on average, it matters whether some are always kept."""
_USUAL_SLOPE = 10
"""Misses tend to fall by a factor of e for each tenth more capacity."""


@dataclass(frozen=True)
class Trial:
    policy: Policy
    result: Result


def axes_for(policy: Policy, scenario: Scenario) -> Axes:
    """The values to try for each setting but the headroom."""
    pool, workload = scenario.pool, scenario.workload
    is_small = workload.seconds.sum(dtype="f8") / workload.span / scenario.slots < SMALL_FLEET
    counts = [count for count in (0, 1, 2) if is_small and count <= pool.scaling.max_nodes]
    if isinstance(policy, Clairvoyant):
        return {"smoothing_minutes": (1, 3, 5, 10)}
    if isinstance(policy, Autoscaler):
        return {
            "min_nodes": counts,
            "metric": ("in_flight", "rate"),
            "hold": (0, 120, 300, 600, 1200, 2400),
            "window": (15, 60, 180, 600, 1200),
        }
    if not isinstance(policy, Tidegate):
        return {}
    buckets = pool.window.bucket_count
    return {
        "hold_multiple": (1, 2, 4, 8) if scenario.conditions.lane == "chain" else (),
        "min_nodes": [count for count in counts if count >= pool.scaling.min_nodes],
        "spare_nodes": counts,
        "rate_buckets": sorted({max(int(buckets * share), 1) for share in (0.15, 0.4, 0.75)}),
        "follow_profile": (True, False),
        "chunk_size": (8, 64) if len(workload.jobs) else (),
    }


@dataclass
class Tuner:
    scenario: Scenario
    quickly: bool = False
    trials: dict[Policy, Trial] = field(default_factory=dict)

    def meets_target(self, trial: Trial) -> bool:
        return trial.result.worst_share <= self.scenario.conditions.allowed_misses

    def tune(self, policy: Policy, axes: Axes | None = None) -> Trial:
        """Tries each value of one setting after another, with the headroom fitted anew, and keeps what is best."""
        best = self.fit(policy)
        for name, values in (axes_for(policy, self.scenario) if axes is None else axes).items():
            for value in values:
                if value != self._value(best.policy, name):
                    start = best.policy if self.meets_target(best) else replace(best.policy, headroom=FIRST_HEADROOM)
                    best = min(best, self.fit(replace(start, **{name: value})), key=self.rank)
        return best

    def fit(self, policy: Policy) -> Trial:
        """The least headroom that meets the target. The search is on the logarithms of capacity and of misses."""
        allowed = self.scenario.conditions.allowed_misses
        lowest, highest = math.log1p(LEAST_HEADROOM), math.log1p(MOST_HEADROOM)
        size = math.log1p(FIRST_HEADROOM if policy.headroom is None else policy.headroom)
        tried: list[Trial] = []
        bounds: dict[bool, tuple[float, float]] = {}
        for run in range(MAX_RUNS_PER_FIT):
            tried.append(self.run(replace(policy, headroom=round(math.expm1(size), 4))))
            used = (tried[-1].result.worst_share + 1e-9) / (allowed + 1e-9)
            if CLOSE_ENOUGH <= used <= 1:
                break
            excess = math.log(max(used, 0.02) / ((1 + CLOSE_ENOUGH) / 2))
            bounds[used <= 1] = (size, excess)
            if len(bounds) == 2:
                (small, over), (large, under) = bounds[False], bounds[True]
                if abs(large - small) < RESOLUTION:
                    break
                size = small + (large - small) * min(max(over / (over - under), 0.15), 0.85)
            elif size == (lowest if used <= 1 else highest):
                break
            else:
                stride = max(abs(excess) / _USUAL_SLOPE, RESOLUTION) * 2**run
                size = min(max(size + math.copysign(stride, excess), lowest), highest)
        best = min(tried, key=self.rank)
        # A policy that counts its own queue overshoots when it runs close to full, so more room can cost it less.
        while getattr(policy, "metric", None) == "in_flight" and best.policy.headroom < MOST_HEADROOM - 0.2:
            roomier = self.run(replace(policy, headroom=round((1 + best.policy.headroom) * 1.06 - 1, 4)))
            if self.rank(roomier) >= self.rank(best):
                break
            best = roomier
        return best

    def run(self, policy: Policy) -> Trial:
        if policy not in self.trials:
            self.trials[policy] = Trial(policy, policy.run(self.scenario, self.quickly))
        return self.trials[policy]

    def rank(self, trial: Trial) -> tuple[float, float]:
        """Lower is better: the misses if they are over the target, then the cost."""
        return 0 if self.meets_target(trial) else trial.result.worst_share, trial.result.dollars

    def _value(self, policy: Policy, name: str) -> object:
        if not isinstance(policy, Tidegate):
            return getattr(policy, name)
        pool = policy.settings(self.scenario.pool)
        return (dict(pool.scaling) | dict(pool.serving) | dict(pool.intake))[name]
