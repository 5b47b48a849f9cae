"""Runs Tidegate's control loop over a simulated pool: demand reaches the window, and the contract decides."""

import math

import numpy as np

from tidegate.backtest import state
from tidegate.backtest.engine import KEEP, step
from tidegate.backtest.results import Result, measure
from tidegate.backtest.scaler import Scaler, pack_bucket, words
from tidegate.backtest.scenario import Scenario
from tidegate.backtest.state import Array
from tidegate.backtest.workload import MINUTE
from tidegate.backtest.world import build_world
from tidegate.settings import Window


def run_tidegate(scenario: Scenario) -> Result:
    workload, conditions, pool = scenario.workload, scenario.conditions, scenario.pool
    scaler = Scaler(pool, scenario.schedule)
    jobs = scenario.jobs
    route = state.FAST_LANE if conditions.lane == "fast" else state.ON_CHAIN
    world = build_world(scenario, route, jobs, monitored=True)

    every = conditions.decide_seconds
    ticks = np.arange(scenario.first_second // every * every + every, scenario.end + world.pool["patience"][0], every)
    landed, requests, units = _demand_on_chain(scenario)
    closed, open_buckets = _buckets(scenario, landed, requests, units, ticks)
    jobs_known = np.searchsorted(jobs["arrival"], ticks - conditions.block_seconds, "right").tolist()
    terms = list(zip(jobs["units"].tolist(), (jobs["deadline"] + workload.origin).astype("i8").tolist(), strict=True))

    grain = math.gcd(pool.window.bucket_seconds, MINUTE)
    target, archived, due = KEEP, 0, b""
    last_seen: object = None
    last_jobs: object = None
    for tick, bucket, known in zip(ticks.tolist(), open_buckets, jobs_known, strict=True):
        nodes, waiting, waiting_chunks, job_changes = step(world, target, float(tick))
        time = workload.origin + int(tick)
        # The same question within a minute and a bucket gets the same answer, and asking is what takes the time.
        seen = (time // grain, nodes, bucket, waiting, waiting_chunks, job_changes, known)
        if seen == last_seen:
            continue
        last_seen = seen
        while archived < len(closed) and closed[archived] >> 64 < bucket >> 64:
            scaler.archive(closed[archived])
            archived += 1
        if last_jobs != (job_changes, known):
            last_jobs = (job_changes, known)
            unclaimed = np.flatnonzero(world.job_inputs[:known])[: pool.intake.max_jobs]
            due = b"".join(words((int(world.job_inputs[job]), *terms[job])) for job in unclaimed)
        target = scaler.target(time, nodes, bucket, waiting, waiting_chunks, due)
    return measure(scenario, world, landed)


def report_times(arrivals: Array, seconds: Array, window: Window, poll_seconds: float) -> tuple[Array, Array]:
    """When the gateway reports, and which reports only keep the pool awake.

    It reports at its first look that finds new demand, and at most twice a bucket. If a request is still open after
    that, and no other comes within a third of the window, it reports one request of one unit.
    """
    open_until, pause = np.maximum.accumulate(arrivals + seconds), window.bucket_seconds * window.bucket_count / 3
    times, wakes, reported, last = [], [], 0, -math.inf
    while reported < len(arrivals):
        last = max(last + window.bucket_seconds / 2, float(arrivals[reported])) + poll_seconds / 2
        reported = int(arrivals.searchsorted(last, "right"))
        times.append(last)
        following = arrivals[reported] if reported < len(arrivals) else math.inf
        while last + pause < following and open_until[reported - 1] > last + poll_seconds:
            last += pause
            wakes.append(last)
    every = np.sort(times + wakes)
    return every, np.isin(every, wakes)


def _demand_on_chain(scenario: Scenario) -> tuple[Array, Array, Array]:
    """When each block with demand in it is mined, and the requests and units so far."""
    workload, conditions = scenario.workload, scenario.conditions
    count = np.searchsorted(workload.arrivals, scenario.end)
    sent = arrivals = workload.arrivals[:count]
    wakes = np.zeros(count, bool)
    if conditions.lane == "fast":
        sent, wakes = report_times(arrivals, workload.seconds[:count], scenario.pool.window, conditions.poll_seconds)
    landed = (sent // conditions.block_seconds + 1) * conditions.block_seconds
    last_in_block = np.diff(landed, append=np.inf) > 0
    requests, extra = np.searchsorted(arrivals, sent[last_in_block], "right"), np.cumsum(wakes)[last_in_block]
    return landed[last_in_block], requests + extra, np.cumsum(workload.units, dtype="i8")[requests - 1] + extra


def _buckets(
    scenario: Scenario, landed: Array, requests: Array, units: Array, ticks: Array
) -> tuple[list[int], list[int]]:
    """Every bucket as it ends up, and the queue's open bucket at each tick."""
    epochs = np.append(0, (landed.astype("i8") + scenario.workload.origin) // scenario.pool.window.bucket_seconds)
    requests, units = np.append(0, requests), np.append(0, units)

    def as_of(blocks: Array) -> list[int]:
        before = np.maximum(np.searchsorted(epochs, epochs[blocks]) - 1, 0)
        columns = (epochs[blocks], requests[blocks] - requests[before], units[blocks] - units[before])
        return list(map(pack_bucket, *(column.tolist() for column in columns)))

    return as_of(np.flatnonzero(np.diff(epochs))[1:]), as_of(np.searchsorted(landed, ticks, "right"))
