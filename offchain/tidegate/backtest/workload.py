"""The requests and batch jobs that a backtest replays."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from tidegate.backtest.state import Array
from tidegate.errors import TidegateError

MINUTE, HOUR, DAY = 60, 3600, 86400
A_MONDAY = 1_704_067_200
"""Where a trace with no dates begins: midnight UTC."""
MAX_REQUESTS = 20_000_000
MAX_DAYS = 366
MAX_JOB_INPUTS = 100_000
SERVICE_SIGMA = 0.8
UNITS_PER_SECOND = 50
"""What a request declares for each second that it is expected to take, where a trace has no tokens."""

JOB = np.dtype([("arrival", "f8"), ("deadline", "f8"), ("inputs", "i8"), ("units", "i8"), ("seconds", "f8")])
"""`units` and `seconds` are per input."""


@dataclass(frozen=True)
class Workload:
    """Times are seconds since `origin`, in order."""

    name: str
    span: float
    arrivals: Array
    seconds: Array
    units: Array
    jobs: Array = field(default_factory=lambda: np.zeros(0, JOB))
    origin: int = A_MONDAY

    def with_daily_batch(self, share: float, seconds: float, due: float) -> Self:
        """Adds batch work, `share` of the interactive work in all, in equal parts that arrive once a day."""
        arrivals = np.arange(0, self.span, DAY)
        inputs = round(share * float(self.seconds.sum(dtype="f8")) * min(DAY / self.span, 1) / seconds)
        require_size(inputs * len(arrivals))
        sizes = [min(MAX_JOB_INPUTS, inputs - done) for done in range(0, inputs, MAX_JOB_INPUTS)]
        units = max(round(seconds * UNITS_PER_SECOND), 1)
        added = np.array([(time, time + due, size, units, seconds) for time in arrivals for size in sizes], JOB)
        return replace(self, jobs=np.sort(np.concatenate([self.jobs, added]), order="arrival"))

    def work_by_step(self, step: float) -> Array:
        """The slots that interactive work would fill in each step, if none of it waited."""
        steps = (self.arrivals / step).astype("i8")
        return np.bincount(steps, self.seconds, int(self.span / step) + 1) / step


def require_size(requests: float, span: float = 0) -> None:
    if span > MAX_DAYS * DAY:
        raise TidegateError(f"the trace spans {span / DAY:,.0f} days, and the limit is {MAX_DAYS}; check --time-unit")
    if requests > MAX_REQUESTS:
        raise TidegateError(
            f"that is {requests:,.0f} requests, and the limit is {MAX_REQUESTS:,}; use --scale or --peak-nodes"
        )


def draw_seconds(count: int, mean: float, random: np.random.Generator) -> Array:
    return random.lognormal(np.log(mean) - SERVICE_SIGMA**2 / 2, SERVICE_SIGMA, count).astype("f4")


def from_arrivals(name: str, span: float, arrivals: Array, service: float, random: np.random.Generator) -> Workload:
    units = np.full(len(arrivals), max(round(service * UNITS_PER_SECOND), 1), "i4")
    return Workload(name, span, arrivals, draw_seconds(len(arrivals), service, random), units)


def from_rates(name: str, rates: Array, step: float, service: float, noise: float = 0, seed: int = 0) -> Workload:
    """Poisson arrivals at `rates` a second, each of which lasts `step` seconds, with log-normal noise per minute."""
    require_size(rates.sum() * step, len(rates) * step)
    random = np.random.default_rng(seed)
    parts = max(round(step / MINUTE), 1)
    means = np.repeat(rates, parts) * step / parts
    counts = random.poisson(means * random.lognormal(-(noise**2) / 2, noise, len(means)))
    starts = np.arange(len(counts)) * step / parts
    return from_arrivals(name, len(rates) * step, spread(starts, step / parts, counts, random), service, random)


def spread(starts: Array, length: float, counts: Array, random: np.random.Generator) -> Array:
    """`counts` times, at random within the intervals that begin at `starts`."""
    times = np.repeat(starts, counts) + random.random(counts.sum()) * length
    times.sort()
    return times


def scale_to_fill(rates: Array, service: float, slots: float) -> float:
    """The factor by which the 99.5th percentile of `rates` comes to fill `slots` slots."""
    return slots / service / float(np.percentile(rates, 99.5) or rates.max())


def synthetic_week(service: float, slots: float, seed: int = 0) -> Workload:
    """Office hours, a quieter weekend and one unannounced spike."""
    hours = np.arange(7 * 24 * 6) / 6
    rates = 0.15 + np.exp(-(((hours % 24 - 14) / 4.5) ** 2)) * np.where(hours < 5 * 24, 0.85, 0.35)
    rates += 0.4 * (np.abs(hours - (3 * 24 + 21)) < 0.5)
    rates *= scale_to_fill(rates, service, slots)
    return from_rates("a synthetic week (not real traffic)", rates, 10 * MINUTE, service, 0.1, seed)
