"""The autoscalers that Tidegate is compared with. Each sizes a node for `slots / (1 + headroom)` requests."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tidegate.backtest import state
from tidegate.backtest.engine import step
from tidegate.backtest.results import Result, measure
from tidegate.backtest.scenario import Scenario
from tidegate.backtest.state import Array, World, compiled, entry_point
from tidegate.backtest.workload import MINUTE
from tidegate.backtest.world import build_world

HPA_PERIOD, HPA_TOLERANCE, KEDA_COOL_DOWN = 15, 0.1, 300
KPA_PERIOD, KPA_PANIC_SHARE, KPA_PANIC_THRESHOLD, KPA_GRACE = 2, 0.1, 2.0, 30

Metric = Literal["in_flight", "rate"]


@dataclass(frozen=True)
class Rival:
    """A rival has one first-in-first-out queue and a separate batch pool, unless it uses Tidegate's scheduler."""

    headroom: float = 0.15
    tidegate_scheduler: bool = False
    turns_away: bool = False
    """Its queue drops a request when Tidegate's gateway would. With Tidegate's scheduler, it always does."""

    def run(self, scenario: Scenario, quickly: bool = False) -> Result:
        if self.turns_away:
            conditions = replace(scenario.conditions, patience=scenario.conditions.fast_lane_patience)
            scenario = replace(scenario, conditions=conditions)
        jobs = scenario.jobs if self.tidegate_scheduler else scenario.jobs[:0]
        world = build_world(scenario, state.FAST_LANE if self.tidegate_scheduler else state.SHARED_QUEUE, jobs)
        self.control(scenario, world, scenario.end + scenario.conditions.patience)
        return measure(scenario, world, separate_batch=not self.tidegate_scheduler)

    def control(self, scenario: Scenario, world: World, end: float) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class FixedFleet(Rival):
    """Sized for the 99.5th percentile of the ten-minute load."""

    def control(self, scenario: Scenario, world: World, end: float) -> None:
        load = scenario.workload.work_by_step(10 * MINUTE)
        peak = np.percentile(load, 99.5) or load.max()
        nodes = max(math.ceil(peak * (1 + self.headroom) / scenario.slots), 1)
        while world.pool["now"][0] < end:
            step(world, nodes, float(world.pool["now"][0]) + HPA_PERIOD)


@dataclass(frozen=True)
class Clairvoyant(Rival):
    """Knows the work that each minute will bring, and orders nodes one cold start ahead. No real policy can."""

    smoothing_minutes: int = 5

    def control(self, scenario: Scenario, world: World, end: float) -> None:
        lead = math.ceil(scenario.conditions.start_seconds / MINUTE)
        width = self.smoothing_minutes
        load = np.convolve(scenario.workload.work_by_step(MINUTE), np.full(width, 1 / width))[width // 2 :]
        needed = np.ceil(np.pad(load, (0, lead)) * (1 + self.headroom) / scenario.slots).astype("i8")
        targets = np.lib.stride_tricks.sliding_window_view(needed, lead + 1).max(axis=1).tolist()
        for minute in range(scenario.first_second // MINUTE, math.ceil(end / MINUTE)):
            step(world, targets[min(minute, len(targets) - 1)], float((minute + 1) * MINUTE))


@dataclass(frozen=True)
class Autoscaler(Rival):
    metric: Metric = "in_flight"
    window: int = 60
    """Seconds over which the metric is averaged."""
    hold: int = 0
    """The fleet falls only to the highest recommendation of this many seconds."""
    min_nodes: int = 1

    def arguments(self, scenario: Scenario, period: int) -> tuple[object, ...]:
        service = max(float(scenario.workload.seconds.mean()), 0.001)
        per_node = scenario.slots / (1 + self.headroom) / (service if self.metric == "rate" else 1)
        totals = np.zeros(max(round(self.window / period), 1) + 1)
        wanted_at = np.full(scenario.pool.scaling.max_nodes + 1, -np.inf)
        return self.metric == "rate", per_node, totals, wanted_at, float(self.hold), self.min_nodes


@dataclass(frozen=True)
class Hpa(Autoscaler):
    """Kubernetes' HPA on a fleet-wide metric (`AverageValue`), with KEDA for the step between zero and one."""

    hold: int = 300

    def control(self, scenario: Scenario, world: World, end: float) -> None:
        _run_hpa(world, float(end), *self.arguments(scenario, HPA_PERIOD))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Kpa(Autoscaler):
    """Knative's KPA. `window` is its stable window, and `hold` its scale-down delay."""

    def control(self, scenario: Scenario, world: World, end: float) -> None:
        _run_kpa(world, float(end), *self.arguments(scenario, KPA_PERIOD))  # type: ignore[arg-type]


@entry_point
def _run_hpa(
    world: World, end: float, by_rate: bool, per_node: float, totals: Array, wanted_at: Array, hold: float, least: int
) -> None:
    pool, tick, target, highest, active_at = world.pool[0], 0, least, 0, -np.inf
    while pool.now < end:
        step(world, target, pool.now + HPA_PERIOD)
        tick += 1
        totals[tick % len(totals)] = pool.next_request if by_rate else pool.flight_seconds
        total = _mean(totals, tick, len(totals) - 1, HPA_PERIOD)
        if total > 0 or pool.in_flight:
            active_at = pool.now
        if target == 0 or (least == 0 and pool.now - active_at > KEDA_COOL_DOWN):
            target = int(active_at == pool.now)
            continue
        wanted = target if abs(total / (per_node * target) - 1) <= HPA_TOLERANCE else math.ceil(total / per_node)
        highest = _highest_within(wanted_at, highest, wanted, pool.now, hold)
        stable = min(max(target, wanted), highest)
        target = max(min(stable, max(2 * target, target + 4)), least, 1)


@entry_point
def _run_kpa(
    world: World, end: float, by_rate: bool, per_node: float, totals: Array, wanted_at: Array, hold: float, least: int
) -> None:
    pool, tick, target, highest = world.pool[0], 0, least, 0
    stable_ticks = len(totals) - 1
    panic_at, high_water, needed_at = -np.inf, 0, -np.inf
    while pool.now < end:
        step(world, target, pool.now + KPA_PERIOD)
        tick += 1
        totals[tick % len(totals)] = pool.next_request if by_rate else pool.flight_seconds
        ready = max(pool.ready, 1)
        stable = math.ceil(_mean(totals, tick, stable_ticks, KPA_PERIOD) / per_node)
        panic = math.ceil(_mean(totals, tick, max(round(stable_ticks * KPA_PANIC_SHARE), 1), KPA_PERIOD) / per_node)
        if panic / ready >= KPA_PANIC_THRESHOLD:
            panic_at = pool.now
        wanted = max(stable, ready // 2)
        if pool.now - panic_at <= stable_ticks * KPA_PERIOD:
            wanted = high_water = max(wanted, panic, high_water)
        else:
            high_water = 0
        highest = _highest_within(wanted_at, highest, wanted, pool.now, hold)
        # Its activator holds requests while there is no node, and keeps one coming.
        if highest or pool.in_flight:
            needed_at = pool.now
        target = max(highest, least, int(pool.now - needed_at <= KPA_GRACE))


@compiled
def _mean(totals: Array, tick: int, ticks: int, period: int) -> float:
    """Of a metric whose running total is in the ring `totals`, over the part of the last `ticks` that has passed."""
    ticks = min(ticks, tick)
    mean: float = (totals[tick % len(totals)] - totals[(tick - ticks) % len(totals)]) / (ticks * period)
    return mean


@compiled
def _highest_within(wanted_at: Array, highest: int, wanted: int, now: float, seconds: float) -> int:
    """The highest recommendation of the last `seconds`. `wanted_at` holds when each size was last recommended."""
    wanted = min(wanted, len(wanted_at) - 1)
    wanted_at[wanted] = now
    highest = max(highest, wanted)
    while wanted_at[highest] < now - seconds:
        highest -= 1
    return highest
