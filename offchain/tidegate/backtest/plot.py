"""A picture of a comparison: demand against fleet, and cost against misses."""

from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from tidegate.backtest.comparison import THRESHOLD, TIDEGATE, Comparison
from tidegate.backtest.report import title
from tidegate.backtest.workload import DAY, HOUR
from tidegate.files import FileError

_FLEETS = (TIDEGATE, "hpa", "fixed")
_LEAST_PERCENT = 0.01
"""Where no misses at all are drawn on the logarithmic axis."""


def require_known_format(path: Path) -> None:
    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise FileError(f"{path} must end in a picture format, such as .png, .svg or .pdf")


def plot(comparison: Comparison, path: Path) -> None:
    scenario = comparison.scenario
    figure = Figure(figsize=(14, 5), layout="constrained")
    figure.suptitle(scenario.workload.name, parse_math=False)
    fleets, costs = figure.subplots(1, 2, width_ratios=(2, 1))
    colours = {name: f"C{number}" for number, name in enumerate(comparison.chosen)}

    steps = len(comparison.chosen[TIDEGATE].result.fleet)
    workload, period = scenario.workload, (scenario.start, scenario.end)
    work, edges = np.histogram(workload.arrivals, steps, period, weights=workload.seconds)
    unit, length = ("Days", DAY) if scenario.end > 2 * DAY else ("Hours", HOUR)
    demand = work / np.diff(edges) / scenario.slots
    fleets.stairs(demand, edges / length, fill=True, color="0.82", label="Interactive demand")
    for name in reversed(_FLEETS):
        fleet = comparison.chosen[name].result.fleet
        fleets.plot(edges[:-1] / length, fleet, color=colours[name], linewidth=1, label=title(name))
    fleets.set(xlabel=f"{unit} into the trace", ylabel="Nodes", title="Demand and fleet")
    fleets.margins(y=0.12)
    fleets.legend(ncols=4, loc="upper left")

    for name, trials in comparison.trials.items():
        points = sorted((max(trial.result.misses * 100, _LEAST_PERCENT), -trial.result.dollars) for trial in trials)
        misses, dollars = [percent for percent, _ in points], [-cost for _, cost in points]
        costs.plot(misses, dollars, "s" if name == THRESHOLD else ".-", color=colours[name], label=title(name))
        result = comparison.chosen[name].result
        costs.plot(max(result.misses * 100, _LEAST_PERCENT), result.dollars, "o", color=colours[name])
    costs.axvline(scenario.conditions.allowed_misses * 100, color="0.5", linestyle=":")
    costs.set(xscale="log", xlabel="Misses", ylabel="Total cost, dollars", title="Cost and misses, by headroom")
    costs.xaxis.set_major_formatter(FuncFormatter(lambda percent, _: f"{percent:g}%"))
    costs.set_ylim(bottom=0)
    costs.legend(ncols=2)
    try:
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise FileError(f"can't write {path}: {error.strerror}") from None
