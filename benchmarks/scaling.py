"""Tidegate's policy against tuned Kubernetes and Knative autoscalers, in simulation. See docs/backtest.md.

python benchmarks/scaling.py TRACES
"""

import argparse
import json
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from tidegate.backtest.candidate import Tidegate, default_pool, with_changes
from tidegate.backtest.comparison import choices, halves
from tidegate.backtest.rivals import Clairvoyant, FixedFleet, Hpa, Kpa
from tidegate.backtest.scenario import Conditions, Scenario
from tidegate.backtest.traces import Reading, read_trace
from tidegate.backtest.tuning import Axes, Policy, Trial, Tuner, axes_for
from tidegate.backtest.workload import DAY, HOUR, MINUTE, Workload, from_arrivals, from_rates
from tidegate.errors import TidegateError

SLOTS, PEAK_NODES, SERVICE, NOISE = 4, 32, 20, 0.1
BATCH = {"share": 0.3, "seconds": 60, "due": DAY}
REFERENCE = {
    "m-large": ("servegen_m-large.tar.gz", None),
    "m-small": ("servegen_m-small.tar.gz", None),
    "m-small client 5": ("servegen_m-small.tar.gz", 5),
    "m-small client 31": ("servegen_m-small.tar.gz", 31),
}
RIVALS = ("hpa", "kpa", "kpa_by_rate", "hpa_default_windows")
TARGETS = {
    "idle_vs_best_rival": 0.5,
    "hours_vs_best_rival": 0.9,
    "worst_hours_vs_best_rival": 1.0,
    "untuned_hours_vs_best_rival": 1.0,
    "backtest_seconds": 30,
}
FIGURES = ("dollars", "node_hours", "idle_node_hours", "misses", "unserved", "late_wait", "late_batch", "launches")


def reference_workload(traces: Path, case: str, peak_nodes: float = PEAK_NODES) -> Workload:
    file, client = REFERENCE[case]
    return read_trace(traces / file, Reading(SERVICE, peak_slots=peak_nodes * SLOTS, noise=NOISE, client=client))


def synthetic_workloads() -> dict[str, Workload]:
    """Shapes that the reference cases lack. Rates are in nodes' worth of work, minute by minute for 14 days."""
    random, minutes = np.random.default_rng(1), np.arange(14 * 24 * 60)
    hour = minutes / 60 % 24

    def bursts(a_day: int, mean_minutes: float, nodes: float) -> Any:
        load = np.zeros(len(minutes))
        for start in random.integers(0, len(minutes), 14 * a_day):
            load[start : start + 1 + int(random.exponential(mean_minutes))] += nodes * random.lognormal(0, 0.5)
        return load

    shapes = {
        "daily step": 0.5 + 8.0 * ((hour >= 9) & (hour < 12)),
        "bursty": 2 + bursts(6, 20, 3),
        "sparse": 0.005 + bursts(4, 10, 0.3),
    }
    return {name: from_rates(name, nodes * SLOTS / SERVICE, MINUTE, SERVICE, NOISE) for name, nodes in shapes.items()}


def scenario_for(workload: Workload, **conditions: Any) -> Scenario:
    assumed = Conditions(**conditions)
    return Scenario(workload, default_pool("model", SLOTS, workload, assumed), assumed, DAY, workload.span)


def figures(trial: Trial) -> dict[str, Any]:
    values = trial.result.as_json()
    return {name: values[name] for name in FIGURES} | {"choices": choices(trial.policy)}


class Contest:
    """Tunes policies on a scenario's first half, and reports them on its second."""

    def __init__(self, scenario: Scenario) -> None:
        self._first, self._second = halves(scenario)
        self.tuned: dict[str, Policy] = {}
        self.entries: dict[str, dict[str, Any]] = {}

    def enter(self, name: str, policy: Policy, axes: Axes | None = None) -> None:
        """The main figures have the headroom fitted again on the second half, so that all miss equally often."""
        tuning, reporting = Tuner(self._first, quickly=True), Tuner(self._second)
        self.tuned[name] = tuned = tuning.tune(policy, axes).policy
        held_out, fitted = reporting.run(tuned).result, reporting.fit(tuned)
        self.entries[name] = figures(fitted) | {
            "meets_target": reporting.meets_target(fitted),
            "held_out": {key: held_out.as_json()[key] for key in ("node_hours", "misses", "late_batch")},
            "tuning_runs": len(tuning.trials),
        }
        print(f"  {name}: {fitted.result.node_hours:,.0f} node-hours", file=sys.stderr)


def interactive_contest(workload: Workload) -> Contest:
    contest = Contest(scenario_for(workload))
    contest.enter("tidegate", Tidegate())
    contest.enter("tidegate_untuned", Tidegate(), {})
    contest.enter("hpa", Hpa())
    contest.enter("kpa", Kpa())
    # With no scale-down delay the rate is KPA's worse metric, so a search from its defaults never returns to it.
    by_rate = Kpa(metric="rate", hold=600)
    contest.enter("kpa_by_rate", by_rate, {**axes_for(by_rate, scenario_for(workload)), "metric": ()})
    contest.enter("hpa_default_windows", Hpa(), {})
    return contest


def ratio(ours: dict[str, Any], entries: dict[str, Any], figure: str) -> float | None:
    """Over the best rival that meets the target. None if there is none, or if `ours` does not meet it."""
    rivals = [entries[name][figure] for name in RIVALS if entries[name]["meets_target"]]
    return round(ours[figure] / min(rivals), 3) if rivals and ours["meets_target"] else None


def hour_ratios(entries: dict[str, Any]) -> dict[str, float | None]:
    return {
        "hours": ratio(entries["tidegate"], entries, "node_hours"),
        "untuned_hours": ratio(entries["tidegate_untuned"], entries, "node_hours"),
    }


def reference_case(workload: Workload) -> dict[str, Any]:
    alone = interactive_contest(workload)
    alone.enter("fixed", FixedFleet())
    alone.enter("clairvoyant", Clairvoyant(tidegate_scheduler=True), {})
    with_batch = Contest(scenario_for(workload.with_daily_batch(**BATCH)))
    with_batch.enter("tidegate", alone.tuned["tidegate"], {"chunk_size": (8, 64)})
    for name in ("hpa", "kpa"):
        for contest in (alone, with_batch):
            contest.enter(f"{name}_tidegate_scheduler", replace(alone.tuned[name], tidegate_scheduler=True), {})
    on_chain = Contest(scenario_for(workload, lane="chain", decide_seconds=15))
    on_chain.enter("tidegate", replace(alone.tuned["tidegate"], hold_multiple=1), {"hold_multiple": (1, 2)})

    # A rival's separate batch pool is never idle, so its idle hours are those that it has without batch work.
    ratios = hour_ratios(alone.entries) | {
        "idle": ratio(with_batch.entries["tidegate"], alone.entries, "idle_node_hours"),
        "on_chain_hours": ratio(on_chain.entries["tidegate"], alone.entries, "node_hours"),
    }
    return {
        "requests": len(workload.arrivals),
        "vs_best_rival": ratios,
        "interactive": alone.entries,
        "with_batch": with_batch.entries,
        "on_chain": on_chain.entries,
    }


def small_team() -> dict[str, Any]:
    """200 requests a day for 30 days, in eight five-minute bursts between 9 and 18 o'clock, on up to 3 nodes."""
    random = np.random.default_rng(1)
    starts = np.repeat(np.arange(30) * DAY, 8) + random.uniform(9 * HOUR, 18 * HOUR, 30 * 8)
    arrivals = np.sort(np.repeat(starts, 25) + random.uniform(0, 5 * MINUTE, 30 * 200))
    # Clients here wait out a cold start, so that its cost shows as waiting.
    scenario = scenario_for(from_arrivals("small team", 30 * DAY, arrivals, SERVICE, random), patience=15 * MINUTE)
    scenario = replace(scenario, pool=with_changes(scenario.pool, scaling={"max_nodes": 3}), start=0)
    runs = {f"{spares} spares": Tidegate(spare_nodes=spares).run(scenario) for spares in (0, 1, 2)}
    runs["min_nodes 1"] = Tidegate(min_nodes=1).run(scenario)
    runs["a daily shift"] = Tidegate().run(replace(scenario, schedule=[(127, 9 * 60, 9 * 60 + 5, 1)]))
    keys = ("dollars", "gas_dollars", "node_hours", "misses", "wait")
    return {name: {key: result.as_json()[key] for key in keys} for name, result in runs.items()}


def speed(traces: Path) -> dict[str, Any]:
    """CPU seconds to read a trace and run one policy, with the kernel already compiled. Must run first, for memory."""
    Tidegate().run(scenario_for(from_rates("warm-up", np.full(2, 1e-3), DAY, SERVICE)))
    peak_nodes = PEAK_NODES * 3.001e6 / len(reference_workload(traces, "m-large").arrivals)
    measured = {}
    for lane in ("fast", "chain"):
        began = time.process_time()
        workload = reference_workload(traces, "m-large", peak_nodes)
        Tidegate().run(replace(scenario_for(workload, lane=lane), start=0))
        measured[f"{lane}_lane_cpu_seconds"] = round(time.process_time() - began, 1)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return measured | {"days": workload.span / DAY, "requests": len(workload.arrivals), "megabytes": round(megabytes)}


def run(traces: Path) -> dict[str, Any]:
    timing, cases, others = speed(traces), {}, {}
    for name in REFERENCE:
        print(name, file=sys.stderr)
        cases[name] = reference_case(reference_workload(traces, name))
    for name, workload in synthetic_workloads().items():
        print(name, file=sys.stderr)
        entries = interactive_contest(workload).entries
        others[name] = {"vs_best_rival": hour_ratios(entries), "interactive": entries}

    def over_cases(summarise: Any, key: str) -> float | None:
        values = [case["vs_best_rival"][key] for case in cases.values()]
        return None if None in values else round(summarise(values), 3)

    headline = {
        "idle_vs_best_rival": over_cases(median, "idle"),
        "hours_vs_best_rival": over_cases(median, "hours"),
        "worst_hours_vs_best_rival": over_cases(max, "hours"),
        "untuned_hours_vs_best_rival": over_cases(median, "untuned_hours"),
        "on_chain_hours_vs_best_rival": over_cases(median, "on_chain_hours"),
        "backtest_seconds": max(timing["fast_lane_cpu_seconds"], timing["chain_lane_cpu_seconds"]),
    }
    missed = [key for key, most in TARGETS.items() if (value := headline[key]) is None or value > most]
    details = {"speed": timing, "cases": cases, "synthetic_cases": others, "small_team": small_team()}
    return headline | {"targets_missed": missed} | details


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path, help="The folder that holds the two ServeGen archives.")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_suffix(".json"))
    options = parser.parse_args()
    try:
        results = run(options.traces)
    except TidegateError as error:
        sys.exit(f"{error}; docs/backtest.md says where the traces are published")
    options.output.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    print(json.dumps({key: value for key, value in results.items() if not isinstance(value, dict)}, indent=1))


if __name__ == "__main__":
    main()
