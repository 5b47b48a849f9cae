"""A comparison as a table, and tuned settings as a file."""

import textwrap
from collections.abc import Callable
from pathlib import Path

import yaml
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tidegate.backtest.comparison import TIDEGATE, Comparison
from tidegate.backtest.results import Result
from tidegate.backtest.scenario import SIMULATED_SETTINGS, Conditions
from tidegate.backtest.workload import DAY, HOUR, MINUTE
from tidegate.files import FileError
from tidegate.settings import Settings

TITLES = {"hpa": "HPA", "kpa": "KPA"}


def title(policy: str) -> str:
    return TITLES.get(policy, policy.capitalize())


def duration(seconds: float) -> str:
    for length, name in ((2 * DAY, "d"), (2 * HOUR, "h"), (10 * MINUTE, "min")):
        if seconds >= length:
            return f"{seconds / {'d': DAY, 'h': HOUR, 'min': MINUTE}[name]:.1f} {name}"
    return f"{seconds:.1f} s"


def _wait(kind: str, percentile: str) -> Callable[[Result], str]:
    return lambda result: duration(waits[percentile]) if (waits := getattr(result, kind)) else "-"


def _amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


_ROWS: dict[str, Callable[[Result], str]] = {
    "Total cost": lambda result: f"${_amount(result.dollars)}",
    "Node-hours": lambda result: _amount(result.node_hours),
    "  idle": lambda result: _amount(result.idle_node_hours),
    "Wait p50": _wait("wait", "p50"),
    "  p95": _wait("wait", "p95"),
    "  p99": _wait("wait", "p99"),
    "Misses": lambda result: f"{result.misses:.2%}",
    "  wait p50": _wait("late_wait", "p50"),
    "  wait p95": _wait("late_wait", "p95"),
    "  unserved": lambda result: f"{result.unserved:.2%}",
    "Batch p50": _wait("batch_wait", "p50"),
    "Batch p95": _wait("batch_wait", "p95"),
    "Batch late": lambda result: f"{result.late_batch:.2%}",
    "Launches": lambda result: f"{result.launches:,}",
    "Gas": lambda result: f"${_amount(result.gas_dollars)}" if result.gas else "-",
}


def describe(comparison: Comparison) -> RenderableType:
    scenario, ours = comparison.scenario, comparison.chosen[TIDEGATE].result
    conditions, scaling = scenario.conditions, comparison.settings.scaling
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in comparison.chosen:
        table.add_column(title(name), justify="right", overflow="fold")
    for label, show in _ROWS.items():
        if ours.batch_inputs or not label.startswith("Batch"):
            table.add_row(label, *(show(trial.result) for trial in comparison.chosen.values()))

    heading = (
        f"Trace: {scenario.workload.name}\n"
        f"{ours.requests:,} requests {'on the fast lane' if conditions.lane == 'fast' else 'on chain'} in "
        f"{duration(scenario.end - scenario.start)}, after the first {duration(scenario.start)}.\n"
        f"A request takes {duration(float(scenario.workload.seconds.mean()))} on average.\n"
        f"Up to {scaling.max_nodes} nodes of {scaling.node_slots} slots at ${conditions.dollars_per_node_hour:.2f} "
        f"an hour, which start in {duration(conditions.start_seconds)}.\n"
        f"Target: at most {conditions.allowed_misses * 100:g}% wait over {conditions.wait_target:g} s."
    )
    notes = [
        "Each policy but the threshold preset was tuned on the half before this one."
        if comparison.tuned_on
        else "Tidegate runs as it is set. Each rival has the least headroom that meets the target on this very trace."
    ]
    notes.append(f"Tidegate's programs have {program_settings(conditions)}.")
    if conditions.lane == "fast" and conditions.gateway_wait < conditions.wait_target:
        notes.append("The gateway turns away requests that could still meet the target; see --gateway-wait.")
    elif conditions.lane == "fast" and conditions.gateway_wait < conditions.patience:
        notes.append(f"Rivals keep requests longer, at a cost; --patience {conditions.gateway_wait:g}s evens that out.")
    if missed := [title(n) for n, t in comparison.chosen.items() if t.result.worst_share > conditions.allowed_misses]:
        notes.append(f"Over the target: {', '.join(missed)}.")
    if len(scenario.workload.jobs) and not ours.batch_inputs:
        notes.append("No batch job falls due in this time, so none can be late.")
    rent = (ours.dollars - ours.gas_dollars) * DAY / (scenario.end - scenario.start)
    notes.append(
        f"Tidegate's rent is ${_amount(rent)} a day, which fees and budget.per_day "
        f"({comparison.settings.budget.per_day}) must cover."
    )
    return Group(Text(heading), table, Text("\n".join(notes)))


def program_settings(conditions: Conditions) -> str:
    """What a result depends on that no pool's settings hold."""
    target = f"{conditions.keeper_wait_target:g}" if conditions.keeper_wait_target else "unset"
    return (
        f"wait_seconds {conditions.gateway_wait:g} in gateways, wait_target {target} in keepers "
        f"and probe_seconds {conditions.probe_timeout:g} in monitors"
    )


def write_settings(path: Path, base: Settings | None, comparison: Comparison) -> None:
    """`base`, or a new file, with the comparison's pool in place of the pool for its model.

    It spells out all that was simulated, since a live pool keeps its own value of what a file leaves out.
    """
    pool, conditions = comparison.settings, comparison.scenario.conditions
    content = base.model_dump(mode="json", exclude_unset=True) if base else {}
    tuned = pool.model_dump(mode="json", exclude_unset=True)
    for section, values in pool.model_dump(mode="json", include=SIMULATED_SETTINGS).items():
        tuned[section] = tuned.get(section, {}) | values
    content["pools"] = [tuned if old["model"] == pool.model else old for old in content.get("pools", [tuned])]
    assumed = ", ".join(f"{name}={value}" for name, value in conditions.as_json().items() if value is not None)
    remarks = [f"Tuned for {program_settings(conditions)}.", *textwrap.wrap(f"Simulated with {assumed}.", 110)]
    text = "".join(f"# {line}\n" for line in remarks) + yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise FileError(f"can't write {path}: {error.strerror}") from None
