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
RIVALS_THAT_TURN_AWAY = ("hpa_turning_away", "kpa_turning_away")
PATIENT = {"gateway_wait": Conditions.patience, "keeper_wait_target": Conditions.wait_target}
"""Settings under which Tidegate keeps a request for as long as the rivals do."""
TARGETS = {
    "idle_vs_best_rival": 0.5,
    "hours_vs_best_rival": 0.9,
    "worst_hours_vs_best_rival": 1.0,
    "untuned_hours_vs_best_rival": 1.0,
    "backtest_seconds": 30,
}
FIGURES = ("dollars", "node_hours", "idle_node_hours", "misses", "unserved", "late_wait", "late_batch", "launches")
HELD_OUT_FIGURES = ("node_hours", "idle_node_hours", "misses", "late_batch")
Entry = dict[str, Any]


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
        """`held_out` has the tuned settings as they are. The main figures have the capacity fitted again on the second
        half, so that all miss equally often: the headroom, and the minimum if that was tuned."""
        tuning, reporting = Tuner(self._first, quickly=True), Tuner(self._second)
        axes = axes_for(policy, self._first) if axes is None else axes
        tuned = tuning.tune(policy, axes)
        self.tuned[name] = tuned.policy
        held_out = reporting.run(tuned.policy).result.as_json()
        fitted = reporting.tune(tuned.policy, {"min_nodes": axes.get("min_nodes", ())})
        self.entries[name] = figures(fitted) | {
            "meets_target": reporting.meets_target(fitted),
            "held_out": {key: held_out[key] for key in HELD_OUT_FIGURES},
            "first_half_rank": [round(value, 5) for value in tuning.rank(tuned)],
            "tuning_runs": len(tuning.trials),
        }
        print(f"  {name}: {fitted.result.node_hours:,.0f} node-hours", file=sys.stderr)


def interactive_contest(workload: Workload) -> Contest:
    scenario = scenario_for(workload)
    contest = Contest(scenario)
    contest.enter("tidegate", Tidegate())
    contest.enter("tidegate_untuned", Tidegate(), {})
    contest.enter("hpa", Hpa())
    contest.enter("kpa", Kpa())
    # With no scale-down delay the rate is KPA's worse metric, so a search from its defaults never returns to it.
    by_rate = Kpa(metric="rate", hold=600)
    contest.enter("kpa_by_rate", by_rate, {**axes_for(by_rate, scenario), "metric": ()})
    contest.enter("hpa_default_windows", Hpa(), {})
    contest.enter("hpa_turning_away", replace(contest.tuned["hpa"], turns_away=True))
    contest.enter("kpa_turning_away", replace(contest.tuned["kpa_by_rate"], turns_away=True))
    return contest


def ratio(ours: Entry, entries: dict[str, Entry], figure: str, rivals: tuple[str, ...] = RIVALS) -> float | None:
    """Over the best rival that meets the target. None if there is none, or if `ours` does not meet it."""
    theirs = [entries[name][figure] for name in rivals if entries[name]["meets_target"]]
    return round(ours[figure] / min(theirs), 3) if theirs and ours["meets_target"] else None


def chosen_rival(entries: dict[str, Entry]) -> str:
    """The best on the first half, which is all that its operator would know."""
    return min(RIVALS, key=lambda name: entries[name]["first_half_rank"])


def held_out_ratio(ours: Entry, entries: dict[str, Entry], figure: str) -> float:
    """Whatever either side's misses."""
    return round(float(ours["held_out"][figure] / entries[chosen_rival(entries)]["held_out"][figure]), 3)


def against_rivals(entries: dict[str, Entry], **more: tuple[Entry, str]) -> dict[str, Any]:
    """`more` names further entries of Tidegate's, each with the figure to compare."""
    ours = {"hours": (entries["tidegate"], "node_hours"), "untuned_hours": (entries["tidegate_untuned"], "node_hours")}
    compared = (ours | more).items()
    return {
        "vs_best_rival": {key: ratio(entry, entries, figure) for key, (entry, figure) in compared},
        "held_out": {key: held_out_ratio(entry, entries, figure) for key, (entry, figure) in compared},
        "held_out_rival": chosen_rival(entries),
        "vs_rival_that_turns_away": {
            key: ratio(entry, entries, figure, RIVALS_THAT_TURN_AWAY) for key, (entry, figure) in compared
        },
        "interactive": entries,
    }


def reference_case(workload: Workload) -> dict[str, Any]:
    alone = interactive_contest(workload)
    alone.enter("fixed", FixedFleet())
    alone.enter("clairvoyant", Clairvoyant(tidegate_scheduler=True), {})
    both = workload.with_daily_batch(**BATCH)
    with_batch = Contest(scenario_for(both))
    with_batch.enter("tidegate", alone.tuned["tidegate"], {"chunk_size": (8, 64)})
    for name in ("hpa", "kpa"):
        for contest in (alone, with_batch):
            contest.enter(f"{name}_tidegate_scheduler", replace(alone.tuned[name], tidegate_scheduler=True), {})
    on_chain = Contest(scenario_for(workload, lane="chain", decide_seconds=15))
    on_chain.enter("tidegate_untuned", Tidegate(), {})
    on_chain.enter("tidegate", replace(alone.tuned["tidegate"], hold_multiple=8), {"hold_multiple": (2, 4)})
    patient, patient_with_batch = (Contest(scenario_for(load, **PATIENT)) for load in (workload, both))
    patient.enter("tidegate", alone.tuned["tidegate"], {})
    patient_with_batch.enter("tidegate", with_batch.tuned["tidegate"], {})

    # A rival's separate batch pool is never idle, so its idle hours are those that it has without batch work.
    ratios = against_rivals(
        alone.entries,
        idle=(with_batch.entries["tidegate"], "idle_node_hours"),
        on_chain_hours=(on_chain.entries["tidegate"], "node_hours"),
        untuned_on_chain_hours=(on_chain.entries["tidegate_untuned"], "node_hours"),
        patient_hours=(patient.entries["tidegate"], "node_hours"),
        patient_idle=(patient_with_batch.entries["tidegate"], "idle_node_hours"),
    )
    contests = {"with_batch": with_batch, "on_chain": on_chain, "patient": patient}
    contests["patient_with_batch"] = patient_with_batch
    return {"requests": len(workload.arrivals)} | ratios | {name: c.entries for name, c in contests.items()}


def small_team() -> dict[str, Any]:
    """200 requests a day for 30 days, in eight five-minute bursts between 9 and 18 o'clock, on up to 3 nodes."""
    random = np.random.default_rng(1)
    starts = np.repeat(np.arange(30) * DAY, 8) + random.uniform(9 * HOUR, 18 * HOUR, 30 * 8)
    arrivals = np.sort(np.repeat(starts, 25) + random.uniform(0, 5 * MINUTE, 30 * 200))
    scenario = scenario_for(from_arrivals("small team", 30 * DAY, arrivals, SERVICE, random))
    scenario = replace(scenario, pool=with_changes(scenario.pool, scaling={"max_nodes": 3}), start=0)
    runs = {f"{spares} spares": Tidegate(spare_nodes=spares).run(scenario) for spares in (0, 1, 2)}
    waiting = Conditions(patience=15 * MINUTE, gateway_wait=15 * MINUTE)
    runs["0 spares, waiting out a cold start"] = Tidegate().run(replace(scenario, conditions=waiting))
    runs["min_nodes 1"] = Tidegate(min_nodes=1).run(scenario)
    runs["a daily shift"] = Tidegate().run(replace(scenario, schedule=[(127, 9 * 60, 9 * 60 + 5, 1)]))
    keys = ("dollars", "gas_dollars", "node_hours", "misses", "unserved", "wait")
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
        others[name] = against_rivals(interactive_contest(workload).entries)

    def summary(comparison: str, prefix: str = "") -> dict[str, float | None]:
        def over_cases(summarise: Any, key: str) -> float | None:
            values = [case[comparison][prefix + key] for case in cases.values()]
            return None if None in values else round(summarise(values), 3)

        found = {f"{key}_vs_best_rival": over_cases(median, key) for key in ("idle", "hours")}
        found["worst_hours_vs_best_rival"] = over_cases(max, "hours")
        more = () if prefix else ("untuned_hours", "on_chain_hours", "untuned_on_chain_hours")
        return found | {f"{key}_vs_best_rival": over_cases(median, key) for key in more}

    seconds = max(timing["fast_lane_cpu_seconds"], timing["chain_lane_cpu_seconds"])
    # A ratio is worth nothing beside the targets unless it was reached within the allowed misses.
    held_out = [case[part]["tidegate"]["held_out"] for case in cases.values() for part in ("interactive", "with_batch")]
    over = sum(max(run["misses"], run["late_batch"]) > Conditions.allowed_misses for run in held_out)
    return judged(summary("vs_best_rival") | {"backtest_seconds": seconds}) | {
        "held_out": judged(summary("held_out")) | {"tuned_runs": len(held_out), "runs_over_allowed_misses": over},
        "both_keep_requests": judged(summary("vs_best_rival", "patient_")),
        "both_turn_away": judged(summary("vs_rival_that_turns_away")),
        "conditions": Conditions().as_json(),
        "speed": timing,
        "cases": cases,
        "synthetic_cases": others,
        "small_team": small_team(),
    }


def judged(values: dict[str, float | None]) -> dict[str, Any]:
    missed = [key for key, value in values.items() if key in TARGETS and (value is None or value > TARGETS[key])]
    return {**values, "targets_missed": missed}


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
    details = ("conditions", "speed", "cases", "synthetic_cases", "small_team")
    print(json.dumps({key: value for key, value in results.items() if key not in details}, indent=1))


if __name__ == "__main__":
    main()
