"""Reads a trace: a row per request, a count or a rate per interval, or a ServeGen archive."""

import re
import tarfile
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from tidegate.backtest import workload
from tidegate.backtest.cells import Clock, read_number
from tidegate.backtest.rows import Row, open_bytes, read_rows
from tidegate.backtest.state import Array
from tidegate.backtest.workload import A_MONDAY, DAY, JOB, MINUTE, UNITS_PER_SECOND, Workload, require_size
from tidegate.files import FileError

TIME_UNITS = {"days": DAY, "h": 3600, "min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
DEFAULT_SERVICE = 20
PROMPT_SPEED_UP = 50
"""How many prompt tokens a slot reads in the time that it takes to write one."""
_SPREADSHEET_DAYS = (36_526, 73_051)
"""The years 2000 to 2099, in the days since 1899 that spreadsheets count."""
_SPREADSHEET_EPOCH = 25_569
_EARLIEST_UNIX_TIME = 1e8
_LATEST_UNIX_TIME = 4e9
_SERVEGEN_MEMBER = re.compile(r"(?:.*/)?chunk-(\d+)-trace\.csv")
_MAX_UNITS = 2**24 - 1


@dataclass(frozen=True)
class Reading:
    """How to turn a trace into a workload."""

    service: float | None = None
    """Mean seconds per request. Overrides the trace's durations and tokens."""
    tokens_per_second: float = 30
    scale: float = 1
    peak_slots: float | None = None
    """Instead of `scale`: the slots that the trace's 99.5th percentile should fill."""
    noise: float = 0
    """The spread of each minute around its interval's rate."""
    client: int | None = None
    time_unit: str | None = None
    time_format: str | None = None
    batch_due: float = DAY
    seed: int = 0


@dataclass(frozen=True)
class Table:
    """A value for each row. `seconds` and `units` are NaN where the trace is silent, and `due` unless it is batch."""

    times: Array
    amounts: Array
    seconds: Array
    units: Array
    due: Array
    kind: str
    """What `amounts` are: "request" (1 each), "count" or "rate"."""


def read_trace(path: Path, reading: Reading) -> Workload:
    with open_bytes(path) as file:
        head = file.peek(512)[:512]
        if head[257:262] == b"ustar":
            return _from_servegen(path, file, reading)
        if reading.client is not None:
            raise FileError(f"--client picks from a ServeGen archive, and {path} is not one")
        return from_table(path.name, _tabulate(str(path), *read_rows(str(path), file, head), reading), reading)


def _tabulate(name: str, delimiter: str, rows: Iterator[Row], reading: Reading) -> Table:
    clock, values = Clock(reading.time_format, delimiter), array("d")
    first: dict[str, Any] = {}
    kind = "request"

    def number(column: str, whole: bool = False, default: float = np.nan) -> float:
        return read_number(row[column], whole, delimiter) if column in row else default

    for line, row in rows:
        try:
            if not first:
                first, kind = row, next((kind for kind in ("count", "rate") if kind in row), "request")
            time = row.get("time", row.get("time_ms", row.get("date")))
            if time is None or (kind != "request" and kind not in row):
                raise ValueError(f"it gives no {'time' if time is None else kind}")
            if kind == "request" and ("count" in row or "rate" in row):
                raise ValueError("it gives a count, and the first row gives none")
            if "date" in row and "time" in row and re.match(r"\s*\d\d?:", str(time)):
                time = f"{row['date']} {time}"
            prompt, answer = number("prompt", True, 0), number("answer", True)
            seconds = number("seconds", default=number("milliseconds") / 1000)
            if seconds != seconds:
                seconds = (answer + prompt / PROMPT_SPEED_UP) / reading.tokens_per_second
            lane = str(row.get("lane", "interactive")).strip().lower()
            if lane not in ("interactive", "batch"):
                raise ValueError(f"the lane is {lane[:40]!r}, not interactive or batch")
            due = max(number("due", default=reading.batch_due), 1) if lane == "batch" else np.nan
            if seconds > DAY or due > workload.MAX_DAYS * DAY:
                raise ValueError("a request may take a day at most, and be due within a year")
            amount = number(kind, kind == "count", 1)
            values.extend((clock.read(time), amount, seconds, number("units", True, prompt + answer), due))
        except ValueError as error:
            raise FileError(f"{name}, line {line}: {error}") from None
        if len(values) > 5 * workload.MAX_REQUESTS:
            raise FileError(f"{name} has more than {workload.MAX_REQUESTS:,} rows; count its requests per minute")
    if not values:
        raise FileError(f"{name} has no rows")
    times, amounts, seconds, units, due = np.frombuffer(values).reshape(-1, 5).T
    if not clock.dated:
        times = _in_seconds(name, times, reading.time_unit, "time_ms" in first or "mooncake" in first)
        if "date" in first and "time" in first and times.max() < _EARLIEST_UNIX_TIME:
            raise FileError(f"{name} has dates, but its times are not like 18:15:46; reformat them, or drop a column")
    elif kind == "request" and _lost_its_seconds(times[np.isnan(due)]):
        raise FileError(
            f"{name}: every time is a whole minute, so requests would arrive in false bursts; "
            "save the times with their seconds, or add a 'count' column of 1s to spread them"
        )
    return Table(times, amounts, seconds, units, due, kind)


def _lost_its_seconds(times: Array) -> bool:
    """A spreadsheet saves a date as it shows it, which is often to the minute."""
    return not (times % MINUTE).any() and 1 < len(np.unique(times)) < len(times)


def _in_seconds(name: str, times: Array, unit: str | None, milliseconds: bool) -> Array:
    """Unix times tell their unit by their size. Times that count from zero are seconds unless the file says not."""
    could_be_days = _SPREADSHEET_DAYS[0] < times.min() and times.max() < _SPREADSHEET_DAYS[1]
    if unit == "days" and could_be_days:
        return np.round((times - _SPREADSHEET_EPOCH) * DAY, 3)
    if unit or milliseconds:
        return times * TIME_UNITS[unit or "ms"]
    if could_be_days:
        raise FileError(f"{name}: times like {times[0]:g} may be a spreadsheet's dates; give --time-unit days, or s")
    while times.min() > _LATEST_UNIX_TIME:
        times = times / 1000
    return times


def from_table(name: str, table: Table, reading: Reading) -> Workload:
    first = float(table.times.min())
    require_size(0, table.times.max() - first)
    if first < 0 or table.times.max() > _LATEST_UNIX_TIME:
        raise FileError(f"{name} has times outside the years 1970 to 2096; check --time-unit or --time-format")
    origin = int(first) + (A_MONDAY if first < _EARLIEST_UNIX_TIME else 0)
    table = replace(table, times=table.times - int(first))
    is_batch = ~np.isnan(table.due)
    if not table.amounts[~is_batch].any():
        raise FileError(f"{name} has no interactive requests")
    known = table.seconds[~is_batch & ~np.isnan(table.seconds)]
    service = reading.service or (max(float(known.mean()), 0.001) if len(known) else DEFAULT_SERVICE)
    build = _from_requests if table.kind == "request" else _from_intervals
    built = build(name, table, ~is_batch, service, reading)
    return replace(built, origin=origin, jobs=_jobs(table, is_batch, service))


def _from_requests(name: str, table: Table, rows: Array, service: float, reading: Reading) -> Workload:
    random, span = np.random.default_rng(reading.seed), float(table.times.max()) + 1
    picked = np.flatnonzero(rows)
    per_second = np.bincount((table.times[picked] // MINUTE).astype("i8")) / MINUTE
    scale = _scale(per_second, service, reading)
    require_size(len(picked) * scale)
    times = table.times[picked]
    if scale != 1:
        picked = np.repeat(picked, (scale + random.random(len(picked))).astype("i8"))
        # Copies that arrived together would be bursts that the trace does not have.
        is_copy = np.diff(picked, prepend=-1) == 0
        times = np.abs(table.times[picked] + is_copy * random.uniform(-MINUTE / 2, MINUTE / 2, len(picked)))
        times = span - np.abs(span - times % (2 * span))
    order = np.argsort(times, kind="stable")
    drawn = workload.from_arrivals(name, span, times[order], service, random)
    seconds, units = table.seconds[picked[order]], table.units[picked[order]]
    return replace(
        drawn,
        seconds=drawn.seconds if reading.service else np.where(np.isnan(seconds), drawn.seconds, seconds).astype("f4"),
        units=np.where(np.isnan(units), drawn.units, np.clip(units, 1, _MAX_UNITS)).astype("i4"),
    )


def _from_intervals(name: str, table: Table, rows: Array, service: float, reading: Reading) -> Workload:
    """An interval with no row had no requests."""
    gaps = np.diff(np.unique(table.times[rows]))
    if not len(gaps):
        raise FileError(f"{name} needs two different times to show how long an interval is")
    # Rows may be missing and clocks may jitter, so the interval is the usual one among the shortest gaps.
    step = float(np.median(gaps[gaps < 1.5 * np.percentile(gaps, 10, method="lower")]))
    require_size(table.times.max() / step)
    amounts = np.bincount(np.round(table.times[rows] / step).astype("i8"), table.amounts[rows])
    rates = amounts / step if table.kind == "count" else amounts
    scale = _scale(rates, service, reading)
    if table.kind == "rate" or scale != 1 or reading.noise:
        return workload.from_rates(name, rates * scale, step, service, reading.noise, reading.seed)
    require_size(amounts.sum())
    random = np.random.default_rng(reading.seed)
    arrivals = workload.spread(np.arange(len(amounts)) * step, step, amounts.astype("i8"), random)
    return workload.from_arrivals(name, len(amounts) * step, arrivals, service, random)


def _scale(rates: Array, service: float, reading: Reading) -> float:
    return workload.scale_to_fill(rates, service, reading.peak_slots) if reading.peak_slots else reading.scale


def _jobs(table: Table, rows: Array, service: float) -> Array:
    """Batch rows with the same time and the same deadline are one job."""
    inputs = table.amounts[rows]
    require_size(inputs.sum())
    pairs, job = np.unique(np.column_stack([table.times[rows], table.due[rows]]), axis=0, return_inverse=True)
    seconds = np.nan_to_num(table.seconds[rows], nan=service)
    units = np.where(np.isnan(table.units[rows]), seconds * UNITS_PER_SECOND, table.units[rows])
    jobs, job = np.zeros(len(pairs), JOB), job.ravel()
    jobs["arrival"], jobs["deadline"], jobs["inputs"] = pairs[:, 0], pairs.sum(axis=1), np.bincount(job, inputs)
    sizes = np.maximum(jobs["inputs"], 1)
    jobs["seconds"] = np.bincount(job, seconds * inputs) / sizes
    jobs["units"] = np.clip(np.bincount(job, units * inputs) / sizes, 1, _MAX_UNITS)
    return jobs[np.flatnonzero(jobs["inputs"])]


def _from_servegen(path: Path, file: IO[bytes], reading: Reading) -> Workload:
    clients = {}
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                if (found := _SERVEGEN_MEMBER.fullmatch(member.name)) and (content := archive.extractfile(member)):
                    name = f"{path}, {member.name}"
                    clients[int(found[1])] = _tabulate(name, *read_rows(name, content, b""), reading)
    except tarfile.TarError as error:
        raise FileError(f"can't read {path}: {error}") from None
    if not clients:
        raise FileError(f"{path} has no ServeGen files, which are named like chunk-0-trace.csv")
    if reading.client not in (None, *clients):
        raise FileError(f"{path} has no client {reading.client}; its clients go up to {max(clients)}")
    table = next(iter(clients.values()))
    if any(not np.array_equal(table.times, other.times) for other in clients.values()):
        raise FileError(f"the clients in {path} do not cover the same intervals")

    total = np.sum([client.amounts for client in clients.values()], axis=0)
    rates = total if reading.client is None else clients[reading.client].amounts
    # Intervals in which every client is silent are gaps in collection, and their neighbours are cut short.
    sound = np.convolve(total == 0, np.ones(3))[1:-1] == 0
    if len(clients) > 1 and sound.any():
        rates = np.interp(table.times, table.times[sound], rates[sound])
    name = path.name + ("" if reading.client is None else f", client {reading.client}")
    return from_table(name, replace(table, amounts=rates), reading)
