"""Draws the demo."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table

from tidegate.chain.enums import Level, Signal, State
from tidegate.demo.history import History, p95
from tidegate.devnet.presets import LocalProvider

TITLE = "Tidegate on a local chain (the model is a stand-in)"
_BARS = " ▁▂▃▄▅▆▇█"
_CHART_WIDTH = 44
_COLOURS = {State.STARTING: "yellow", State.ACTIVE: "green", State.DRAINING: "cyan", State.FAILED: "red"}


def draw(
    phase: str, signals: Sequence[Any], backlog: Any, history: History, providers: Mapping[int, LocalProvider]
) -> RenderableType:
    """`signals` holds what `NodeAllocator.signal` returned, oldest first."""
    decision, fleet = signals[-1]
    rates = [past.requests_per_hour / 3600 for past, _ in signals]
    targets = [past.target for past, _ in signals]
    running = [past.active + past.draining for _, past in signals]
    charts = Table.grid(padding=(0, 2))
    tallest = max(*targets, *running)
    charts.add_row("Demand", _chart(rates, max(rates), "magenta"), f"{rates[-1]:.1f}/s, {_name(Level, decision.level)}")
    charts.add_row("Target", _chart(targets, tallest, "blue"), f"{decision.target}, {_name(Signal, decision.signal)}")
    charts.add_row("Nodes", _chart(running, tallest, "green"), f"{running[-1]}, +{fleet.starting} starting")

    lanes = _table("Lane", "Waiting", "Claimed", "Wait p95")
    for name, waiting, waits in (
        ("interactive", backlog.waiting, history.interactive_waits),
        ("batch", sum(job.inputs for job in backlog.jobs), history.batch_waits),
    ):
        lanes.add_row(name, str(waiting), str(len(waits)), f"{p95(waits)} s" if waits else "-")

    leases = _table("Lease", "Provider", "Per hour", "State", "Delivered")
    for number, lease in history.leases.items():
        provider = providers[lease.offer]
        state = f"[{_COLOURS.get(lease.state, 'dim')}]{lease.state.name.lower()}[/]"
        leases.add_row(str(number), provider.name, provider.price_per_hour, state, str(lease.delivered))
    return Panel(Group(f"[bold]{phase}[/]\n", charts, "", lanes, "", leases), title=TITLE, width=80)


def draw_summary(summary: Mapping[str, Any]) -> RenderableType:
    table = _table("Read from the chain", "")
    for name, value in summary.items():
        table.add_row(name.replace("_p95_s", " p95 (s)").replace("_", " "), _plain(value))
    return table


def _plain(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _name(kind: type[Level] | type[Signal], value: int) -> str:
    return kind(value).name.lower()


def _table(*headers: str) -> Table:
    return Table(*headers, box=None, pad_edge=False)


def _chart(values: Sequence[float], top: float, colour: str) -> str:
    bars = "".join(_BARS[round(value / (top or 1) * (len(_BARS) - 1))] for value in values[-_CHART_WIDTH:])
    return f"[{colour}]{bars:<{_CHART_WIDTH}}[/]"
