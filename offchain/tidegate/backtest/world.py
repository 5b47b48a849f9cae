"""Lays a scenario out as the kernel's records."""

import inspect
from typing import Any

import numpy as np

from tidegate.backtest import state
from tidegate.backtest.scenario import Scenario
from tidegate.backtest.state import NEVER, NOBODY, Array, World
from tidegate.errors import TidegateError
from tidegate.scheduling import Limits, SlotScheduler
from tidegate.settings import Serving

FLEET_STEPS = 1000
PROBE_SECONDS = 0.1
"""How long a probe holds its slot, for a prompt of one line and one token of answer."""
_SHORT_UNITS = 4096
"""A request of no more units gets `claim_seconds` alone."""
_LIFETIMES = 4096
_MAX_RECALLS = inspect.signature(SlotScheduler).parameters["max_retries"].default


def build_world(scenario: Scenario, route: int, jobs: Array, monitored: bool = False) -> World:
    """`monitored` nodes are leased on chain and probed, as Tidegate's are."""
    workload, pool, conditions = scenario.workload, scenario.pool, scenario.conditions
    first, last = np.searchsorted(workload.arrivals, [scenario.first_second, scenario.end])
    requests = last - first
    chunks = _cut_into_chunks(scenario, jobs, requests)
    work = np.zeros(requests + jobs["inputs"].sum(), state.WORK)
    work["started"] = NEVER
    work["arrival"][:requests], work["seconds"][:requests] = workload.arrivals[first:last], workload.seconds[first:last]
    work["arrival"][requests:] = np.repeat(jobs["arrival"], jobs["inputs"])
    work["seconds"][requests:] = np.repeat(jobs["seconds"], jobs["inputs"])
    work["chunk"][requests:] = np.repeat(np.arange(len(chunks)), chunks["inputs"])

    on_chain = route == state.ON_CHAIN
    units = workload.units[first:last]
    work["time_limit"][:requests] = _time_limit(pool.serving, units * (units > _SHORT_UNITS)) if on_chain else NEVER
    patience = {
        state.SHARED_QUEUE: conditions.patience,
        state.FAST_LANE: conditions.fast_lane_patience,
        state.ON_CHAIN: pool.intake.request_lifetime,
    }
    settings = _limits(scenario) | {
        "route": route,
        "max_nodes": pool.scaling.max_nodes,
        "max_changes": pool.leasing.max_changes,
        "max_retries": pool.serving.max_retries,
        "max_recalls": _MAX_RECALLS,
        "max_waiting": pool.intake.max_waiting if on_chain else state.FULL,
        "has_batch": len(jobs) > 0,
        "start_seconds": conditions.start_seconds + (conditions.lease_overhead if monitored else 0),
        "cancels_starts": not monitored,
        "start_deadline": pool.leasing.start_seconds,
        "block_seconds": conditions.block_seconds,
        "wait_target": conditions.keeper_wait_target or 0,
        "patience": patience[route],
        "probe_every": scenario.probe_every if monitored else NEVER,
        "probe_wait": min(conditions.probe_timeout, scenario.probe_every) / 2,
        "probe_seconds": PROBE_SECONDS,
        "max_strikes": pool.leasing.max_strikes,
        "requests": requests,
        "report_from": scenario.start,
        "report_until": scenario.end,
        "step_seconds": (scenario.end - scenario.start) / FLEET_STEPS,
        "now": scenario.first_second,
        "next_block": scenario.first_second if on_chain or len(jobs) else NEVER,
        "dice": conditions.seed,
    }
    record = np.zeros(1, state.POOL)
    for name, value in settings.items():
        record[name] = value

    count = pool.scaling.max_nodes
    slots = np.zeros((count, scenario.slots), state.SLOT)
    slots["ends"], slots["work"] = NEVER, NOBODY
    random = np.random.default_rng(conditions.seed)
    lifetimes = random.exponential(size=_LIFETIMES) * conditions.node_life
    lifetimes[random.random(_LIFETIMES) < conditions.failed_starts] = -1
    nodes, due, load = np.zeros(count, state.NODE), np.full(count, NEVER), np.full(count, state.FULL, "i4")
    return World(record, nodes, slots, due, load, work, chunks, jobs["inputs"].copy(), lifetimes, np.zeros(FLEET_STEPS))


def _limits(scenario: Scenario) -> dict[str, Any]:
    serving, slots = scenario.pool.serving, scenario.slots
    weights = (serving.interactive_weight, serving.batch_weight)
    try:
        Limits(slots, serving.reserved_slots, serving.batch_quota, *weights)
    except ValueError as error:
        raise TidegateError(f"serving: {error}") from None
    counts = (slots, serving.reserved_slots, serving.batch_quota)
    return {
        "running": (*counts, *weights),
        "lending": (slots, 0, serving.batch_quota, *weights),
        "holding": (*(count * serving.hold_multiple for count in counts), *weights),
    }


def _cut_into_chunks(scenario: Scenario, jobs: Array, first_input: int) -> Array:
    size, serving = scenario.pool.intake.chunk_size, scenario.pool.serving
    per_job = -(-jobs["inputs"] // size)
    job = np.repeat(np.arange(len(jobs)), per_job)
    place = np.arange(len(job)) - (np.cumsum(per_job) - per_job)[job]
    chunks = np.zeros(len(job), state.CHUNK)
    chunks["job"], chunks["node"] = job, NOBODY
    chunks["arrival"], chunks["deadline"] = jobs["arrival"][job], jobs["deadline"][job]
    chunks["inputs"] = inputs = np.minimum(jobs["inputs"][job] - place * size, size)
    chunks["first"] = first_input + np.cumsum(inputs) - inputs
    chunks["time_limit"] = _time_limit(serving, inputs * jobs["units"][job])
    return chunks


def _time_limit(serving: Serving, units: Array) -> Array:
    return np.minimum(serving.claim_seconds + units * (serving.seconds_per_thousand_units / 1000), 86400)
