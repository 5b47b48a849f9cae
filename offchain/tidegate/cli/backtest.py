"""`tidegate backtest`."""

import json
import math
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tidegate.cli.running import run
from tidegate.cli.session import FILE, deployment_option, model_option
from tidegate.errors import TidegateError

if TYPE_CHECKING:
    from tidegate.backtest.comparison import Comparison
    from tidegate.backtest.traces import Reading
    from tidegate.backtest.workload import Workload
    from tidegate.settings import PoolSettings

_EXTRA = ("dateutil", "matplotlib", "numba", "pyrevm")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SYNTHETIC_NODES = 8


class Number(click.FloatRange):
    """Refuses NaN, which passes every comparison of a range."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a number", param, ctx)
        return number


class Seconds(Number):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        from tidegate.units import UnitError, parse_duration

        text = str(value).strip()
        try:
            seconds = text.removesuffix("s") if re.fullmatch(r"[\d.]+s?", text) else parse_duration(text)
        except UnitError as error:
            self.fail(str(error), param, ctx)
        return super().convert(seconds, param, ctx)

    def _describe_range(self) -> str:
        return f"{self.min:g} to {self.max:g} s"


class Percent(Number):
    name = "percent"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not str(value).endswith("%") and str(value) != "0":
            self.fail(f"write {value} with a percent sign, like 1%", param, ctx)
        return super().convert(str(value).removesuffix("%"), param, ctx) / 100


def _read_shifts(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[tuple[int, ...]]:
    from tidegate.units import UnitError, parse_duration

    shifts: list[tuple[int, ...]] = []
    for text in texts:
        parts = re.fullmatch(r"([a-z,]+) +([01]?\d|2[0-3]):([0-5]\d) +(\w+) +(\d{1,4})", text.strip().lower())
        days = set(_WEEKDAYS if parts[1] == "daily" else parts[1].split(",")) if parts else set()
        if not parts or not days <= set(_WEEKDAYS):
            raise click.BadParameter(f"write {text!r} like 'mon,tue 09:00 8h 3' or 'daily 18:30 90m 12'")
        try:
            minutes = parse_duration(parts[4]) // 60
        except UnitError as error:
            raise click.BadParameter(str(error)) from None
        weekdays = sum(1 << _WEEKDAYS.index(day) for day in days)
        shifts.append((weekdays, int(parts[2]) * 60 + int(parts[3]), minutes, int(parts[5])))
    return shifts


@click.command(context_settings={"show_default": True})
@click.argument("trace", type=FILE, required=False)
@click.option("--settings", "settings_file", type=FILE, help="A deployment's settings, in place of the defaults.")
@model_option
@click.option("--tune", is_flag=True, help="Tune every policy on the first half, and report the second.")
@click.option("--output", type=FILE, help="Where --tune writes its settings.  [default: tuned.yaml]")
@click.option("--json", "as_json", is_flag=True)
@click.option("--plot", "plot_file", type=FILE, help="Draw a picture: .png, .svg or .pdf.")
@click.option("--wait-target", type=Seconds(0.01, 3600), default="30s", help="A longer wait is a miss.")
@click.option("--misses", "allowed_misses", type=Percent(0, 100), default="1%", help="How many may miss, or be late.")
@click.option("--patience", type=Seconds(0.01, 3600), default="5m", help="When a client gives up.")
@click.option("--gateway-wait", type=Seconds(0, 3600), help="Gateways' wait_seconds.  [default: as set]")
@click.option("--keeper-wait-target", type=Seconds(0.01, 3600), help="Keepers' wait_target.  [default: as set]")
@click.option("--probe-timeout", type=Seconds(1, 3600), help="Monitors' probe_seconds.  [default: as set]")
@click.option("--lane", type=click.Choice(["fast", "chain"]), default="fast", help="For interactive requests.")
@click.option("--slots", type=click.IntRange(1, 1024), help="Per node.  [default: as set]")
@click.option("--max-nodes", type=click.IntRange(1, 1024), help="[default: as set, or twice the peak]")
@click.option("--spare-nodes", type=click.IntRange(0, 1024), help="[default: as set]")
@click.option("--shift", "shifts", multiple=True, callback=_read_shifts, help="A floor, UTC: 'sat 18:00 2h 12'.")
@click.option("--cold-start", "start_seconds", type=Seconds(0, 7200), default="10m")
@click.option("--block-time", "block_seconds", type=Seconds(0.1, 60), default="2s")
@click.option("--node-life", type=Seconds(60, 1e9), help="Mean time between a node's failures.")
@click.option("--failed-starts", type=Percent(0, 100), default="0%", help="Nodes that never start.")
@click.option("--price", "dollars_per_node_hour", type=Number(0, 1e6), default=2.0, help="Dollars a node-hour.")
@click.option("--gas-price", "dollars_per_million_gas", type=Number(0, 1e6), default=0.03, help="Dollars a million.")
@click.option("--service", type=Seconds(0.001, 3600), help="Mean time of a request.  [default: the trace's, or 20s]")
@click.option("--tokens-per-second", type=Number(0.01, 1e6), default=30.0, help="Of one slot's answer.")
@click.option("--batch", type=Percent(0, 10_000), default="0%", help="Add daily jobs, as a share of the work.")
@click.option("--batch-item", type=Seconds(0.1, 3600), default="60s", help="How long each of their inputs takes.")
@click.option("--batch-due", type=Seconds(60, 30 * 86400), default="24h")
@click.option("--scale", type=Number(1e-9, 1e9), help="Multiply the trace's rate.")
@click.option("--peak-nodes", type=Number(0.001, 1024), help="Scale it so that its 99.5th percentile fills these.")
@click.option("--noise", type=Percent(0, 300), default="0%", help="Vary each minute of a trace of counts or rates.")
@click.option("--client", type=int, help="One client of a ServeGen archive.")
@click.option("--time-unit", type=click.Choice(["days", "h", "min", "s", "ms", "us", "ns"]), help="Of numeric times.")
@click.option("--time-format", help="Of dates, such as '%d/%m/%Y %H:%M'.")
@click.option("--warm-up", type=Seconds(0, 1e9), help="Left out of the report.  [default: a day, or two cold starts]")
@click.option("--seed", type=click.IntRange(0, 2**32), default=0)
@click.option("--pool", "look_back", type=Seconds(1, 366 * 86400), help="Replay this much of a deployed pool: 7d.")
@deployment_option
@click.option("--rpc", default="http://127.0.0.1:8545", envvar="TIDEGATE_RPC_URL", help="For --pool.")
def backtest(**options: Any) -> None:
    """Replay TRACE, or a synthetic week, against the compiled policy and other autoscalers."""
    if not all(map(find_spec, _EXTRA)):
        raise click.ClickException("the backtest needs its extra: pip install 'tidegate[backtest]'")
    for one, other in (("trace", "look_back"), ("scale", "peak_nodes")):
        if options[one] and options[other]:
            raise click.UsageError(
                f"give {'TRACE or --pool' if one == 'trace' else '--scale or --peak-nodes'}, not both"
            )
    if options["output"] and not options["tune"]:
        raise click.UsageError("--output is for the settings that --tune finds")
    if options["patience"] < options["wait_target"]:
        raise click.UsageError("--patience must be at least --wait-target")
    try:
        _backtest(options)
    except TidegateError as error:
        raise click.ClickException(str(error)) from None


def _backtest(options: dict[str, Any]) -> None:
    from rich.console import Console

    from tidegate.backtest.report import describe, program_settings, write_settings
    from tidegate.files import read_file
    from tidegate.settings import Settings

    plot_file, output = options["plot_file"], options["output"] or Path("tuned.yaml")
    # Checked first, since the runs can take minutes.
    for path in filter(None, (plot_file, options["tune"] and output)):
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise TidegateError(f"can't write {path}")
    if options["tune"] and not options["output"] and output.exists():
        raise TidegateError(f"{output} exists; name it, or another file, with --output")
    if plot_file:
        from tidegate.backtest.plot import plot, require_known_format

        require_known_format(plot_file)

    settings = read_file(options["settings_file"], Settings) if options["settings_file"] else None
    pools = [pool for pool in settings.pools if options["model"] in (None, pool.model)] if settings else []
    if settings and len(pools) != 1:
        raise TidegateError(f"name one of these with --model: {', '.join(pool.model for pool in settings.pools)}")
    if settings and settings.solo:
        options = _with_solo_programs(options)
    comparison = _compare(options, pools[0] if pools else None)

    if options["as_json"]:
        click.echo(json.dumps(comparison.as_json(), indent=2))
    else:
        Console().print(describe(comparison))
    if plot_file:
        plot(comparison, plot_file)
    if options["tune"]:
        write_settings(output, settings, comparison)
        click.echo(f"Wrote {output}. It assumes {program_settings(comparison.scenario.conditions)}.", err=True)


def _with_solo_programs(options: dict[str, Any]) -> dict[str, Any]:
    """A solo file also sets up the programs. The command line still wins."""
    from tidegate.solo import read_solo

    solo = read_solo(options["settings_file"])
    from_file = {
        "gateway_wait": solo.gateway.wait_seconds,
        "keeper_wait_target": solo.keeper.wait_target,
        "probe_timeout": solo.monitor.probe_seconds,
    }
    return options | {name: value for name, value in from_file.items() if options[name] is None}


def _compare(options: dict[str, Any], pool: "PoolSettings | None") -> "Comparison":
    from dataclasses import fields

    from rich.console import Console

    from tidegate.backtest.candidate import default_pool, with_changes
    from tidegate.backtest.comparison import compare
    from tidegate.backtest.scenario import Conditions, Scenario, default_warm_up
    from tidegate.backtest.traces import DEFAULT_SERVICE, Reading, read_trace
    from tidegate.backtest.workload import synthetic_week
    from tidegate.chain.profiles import ChainProfile
    from tidegate.settings import Scaling

    def given(kind: Any) -> dict[str, Any]:
        return {item.name: options[item.name] for item in fields(kind) if options.get(item.name) is not None}

    conditions, schedule = Conditions(**given(Conditions)), options["shifts"] or None
    if not schedule and pool and pool.schedule is not None:
        schedule = [shift.packed() for shift in pool.schedule]
    if options["look_back"]:
        live, live_schedule = run(_ask_pool(options, None))
        pool, schedule = pool or live, live_schedule if schedule is None else schedule
    slots = options["slots"] or (pool.scaling if pool else Scaling()).node_slots
    reading = Reading(**given(Reading), peak_slots=options["peak_nodes"] and options["peak_nodes"] * slots)
    workload: Workload
    if options["look_back"]:
        workload = run(_ask_pool(options, reading))
    elif options["trace"]:
        workload = read_trace(options["trace"], reading)
    else:
        peak_slots = reading.peak_slots or _SYNTHETIC_NODES * slots * reading.scale
        workload = synthetic_week(reading.service or DEFAULT_SERVICE, peak_slots, reading.seed)
    if not len(workload.arrivals):
        raise TidegateError("at this scale the trace has no requests")
    if options["batch"]:
        workload = workload.with_daily_batch(options["batch"], options["batch_item"], options["batch_due"])

    fleet = {"node_slots": slots, "max_nodes": options["max_nodes"], "spare_nodes": options["spare_nodes"]}
    pool = pool or default_pool(options["model"] or "stand-in", slots, workload, conditions)
    pool = pool.fitted_to(ChainProfile(block_seconds=conditions.block_seconds))
    pool = with_changes(pool, scaling={name: value for name, value in fleet.items() if value is not None})
    warm_up = default_warm_up(workload, conditions) if options["warm_up"] is None else options["warm_up"]
    scenario = Scenario(workload, pool, conditions, warm_up, workload.span, schedule or ())
    with Console(stderr=True).status("Starting") as status:
        return compare(scenario, options["tune"], bool(options["plot_file"]), lambda n: status.update(f"Running {n}"))


async def _ask_pool(options: dict[str, Any], reading: "Reading | None") -> Any:
    """Its demand, or without `reading`, its settings and schedule."""
    from tidegate.backtest.events import read_demand, read_settings
    from tidegate.chain.deployment import Deployment
    from tidegate.chain.rpc import connect

    deployment = Deployment.load(options["deployment"])
    pool = deployment.pool(options["model"])
    async with connect(options["rpc"], deployment) as chain:
        if reading is None:
            return await read_settings(chain, pool)
        return await read_demand(chain, deployment, pool, options["look_back"], reading)


COMMANDS = [backtest]
