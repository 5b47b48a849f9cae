"""Interactive latency and slot utilisation under an endless supply of batch work.

Drives the real `SlotScheduler` on an event loop in VIRTUAL TIME. Work is a sleep, so slots do not
slow each other down and a cancelled item frees its slot at once.

    python benchmarks/flood.py
"""

import asyncio
import json
import math
import random
import selectors
from collections.abc import Coroutine, Iterable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

from tidegate.scheduling import Lane, Limits, Percentiles, SlotScheduler

T = TypeVar("T")

SLOTS = 8
BATCH_LENGTH = 10  # in mean interactive service times
SIGMA = 0.5
HEADLINE_LOAD = 0.3
LOADS = (0.1, HEADLINE_LOAD, 0.6)
POLICIES = {
    "borrowing": partial(SlotScheduler, Limits(SLOTS), borrow=True),
    "no_borrowing": partial(SlotScheduler, Limits(SLOTS)),
    "fifo": partial(SlotScheduler, Limits(SLOTS, fifo=True)),
}
# Batch items submitted and unfinished at any time. Only FIFO's latency depends on it, in proportion.
BATCH_OUTSTANDING = 2 * SLOTS
# The scheduler's constants were chosen on seeds below 100, which are never reported.
FIRST_SEED = 1000


class _SkippingSelector(selectors.SelectSelector):
    """Moves a clock forward instead of blocking."""

    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("deadlock: every task is waiting and no timer is set")
        self.now += timeout
        return []


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._clock = _SkippingSelector()
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.now


def run_in_virtual_time(main: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        return runner.run(main)


@dataclass(frozen=True)
class Workload:
    length: float
    """How long requests keep arriving, in mean interactive service times."""
    load: float = HEADLINE_LOAD
    """The share of the slots that interactive work fills on average."""
    request_seconds: float = 1.0
    """The mean interactive service time."""


@dataclass(frozen=True)
class Trial:
    latency: Percentiles
    utilisation: float
    retries_per_batch_item: float


def _service_time(rng: random.Random, mean: float) -> float:
    return rng.lognormvariate(math.log(mean) - SIGMA**2 / 2, SIGMA)


async def trial(scheduler: SlotScheduler, workload: Workload, seed: int, *, flood: bool) -> Trial:
    """One run. A seed fixes the interactive arrivals and sizes, whatever the policy and the flood."""
    clock = asyncio.get_running_loop().time
    interactive_rng, batch_rng = random.Random(f"interactive {seed}"), random.Random(f"batch {seed}")
    request_seconds = workload.request_seconds
    seconds = workload.length * request_seconds
    end = clock() + seconds
    latencies: list[float] = []
    useful_seconds = 0.0

    async def serve(lane: Lane, duration: float) -> None:
        nonlocal useful_seconds
        submitted = clock()
        await scheduler.run(lane, partial(asyncio.sleep, duration))
        if clock() <= end:
            useful_seconds += duration
        if lane is Lane.INTERACTIVE:
            latencies.append(clock() - submitted)

    async def supply_batch() -> None:
        while clock() < end:
            await serve(Lane.BATCH, _service_time(batch_rng, BATCH_LENGTH * request_seconds))

    # Leaving the group waits for every item, so none is missing from the latencies.
    async with asyncio.TaskGroup() as tasks:
        for _ in range(BATCH_OUTSTANDING if flood else 0):
            tasks.create_task(supply_batch())
        while clock() < end:
            await asyncio.sleep(interactive_rng.expovariate(workload.load * SLOTS / request_seconds))
            tasks.create_task(serve(Lane.INTERACTIVE, _service_time(interactive_rng, request_seconds)))

    batch = scheduler.stats()[Lane.BATCH]
    return Trial(Percentiles.of(latencies), useful_seconds / (SLOTS * seconds), batch.retried / max(1, batch.completed))


def _compare_policies(policies: Iterable[str], workload: Workload, seeds: range) -> dict[str, dict[str, float]]:
    def trials(policy: str, *, flood: bool) -> list[Trial]:
        return [run_in_virtual_time(trial(POLICIES[policy](), workload, seed, flood=flood)) for seed in seeds]

    # With no batch work the policies start the same requests at the same times.
    quiet = trials("borrowing", flood=False)
    figures = {}
    for policy in policies:
        flooded = trials(policy, flood=True)
        pairs = [(run.latency, base.latency) for run, base in zip(flooded, quiet, strict=True)]
        p95_ratios = [run.p95 / base.p95 for run, base in pairs]
        row = {
            "p95_ratio": fmean(p95_ratios),
            "p95_ratio_worst_seed": max(p95_ratios),
            "p99_ratio": fmean(run.p99 / base.p99 for run, base in pairs),
            "utilisation": fmean(run.utilisation for run in flooded),
            "utilisation_worst_seed": min(run.utilisation for run in flooded),
            "retries_per_batch_item": fmean(run.retries_per_batch_item for run in flooded),
        }
        figures[policy] = {name: round(value, 3) for name, value in row.items()}
    return figures


def flood_figures(seeds: int = 5, length: float = 3600.0) -> dict[str, Any]:
    """The two headline figures, as means over the seeds, and every policy at every load."""
    reported = range(FIRST_SEED, FIRST_SEED + seeds)
    by_load = {load: _compare_policies(POLICIES, Workload(length, load), reported) for load in LOADS}
    # The scheduler's defaults are in seconds, so the result depends on how long requests take.
    by_request_time = {
        f"{seconds:g}s": _compare_policies(["borrowing"], Workload(length, request_seconds=seconds), reported)
        for seconds in (0.1, 3.0, 10.0)
    }
    headline = by_load[HEADLINE_LOAD]["borrowing"]
    return {
        "flood_p95_ratio": headline["p95_ratio"],
        "flood_utilisation": headline["utilisation"],
        "flood_method": {
            "clock": "virtual",
            "seeds": list(reported),
            "request_seconds": Workload.request_seconds,
            "seconds_per_seed": length * Workload.request_seconds,
            "batch_outstanding": BATCH_OUTSTANDING,
        },
        "flood_by_load": {f"{load:.0%}": figures for load, figures in by_load.items()},
        "flood_by_request_time": by_request_time,
    }


if __name__ == "__main__":
    print(json.dumps(flood_figures(), indent=2))
