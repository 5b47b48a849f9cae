"""Reads a deployed pool's demand and settings from the chain."""

from dataclasses import replace
from typing import Any

import numpy as np

from tidegate.backtest.traces import DEFAULT_SERVICE, Reading, Table, from_table
from tidegate.backtest.workload import Workload, draw_seconds, require_size
from tidegate.chain.abi import Event
from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.rpc import Chain
from tidegate.errors import TidegateError
from tidegate.settings import PoolSettings

MAX_BLOCK_READS = 400
"""The times of other blocks are interpolated."""


async def read_settings(chain: Chain, pool: Pool) -> tuple[PoolSettings, list[Any]]:
    """The settings that a backtest uses, and the schedule. Prices and the budget keep their defaults."""
    scaling, schedule = await chain.read(pool.scaler.get_settings())
    leasing = (await chain.read(pool.allocator.get_settings()))[0]._asdict()
    del leasing["max_price_per_hour"]
    sections = {
        "window": {name: await chain.read(getattr(pool.scaler, name)()) for name in ("bucket_seconds", "bucket_count")},
        "scaling": scaling._asdict(),
        "intake": (await chain.read(pool.queue.get_intake()))[0]._asdict(),
        "serving": (await chain.read(pool.queue.get_serving()))._asdict(),
        "leasing": leasing,
    }
    return PoolSettings.model_validate({"model": pool.model, "api": pool.api} | sections), schedule


async def read_demand(chain: Chain, deployment: Deployment, pool: Pool, seconds: float, reading: Reading) -> Workload:
    """The last `seconds` of both lanes. Events tell units and not durations, so those are drawn in proportion."""
    head = await chain.block()
    first = await chain.first_block_after(int(head.timestamp - seconds), deployment.first_block, head.number)
    topics = [pool.queue.artifact.topic(name) for name in ("Submitted", "JobSubmitted", "DemandReported")]
    events = await chain.events(pool.queue, [topics], first, head.number)
    if all(event.name == "JobSubmitted" for event in events):
        raise TidegateError(f"the pool for {pool.model} has had no interactive requests in that time")
    blocks = sorted({event.block for event in events})
    sampled = sorted({*blocks[:: len(blocks) // MAX_BLOCK_READS + 1], blocks[-1]})
    stamps = [(await chain.block(number)).timestamp for number in sampled]
    times = np.interp([event.block for event in events], sampled, stamps)

    counts, units, deadlines = np.array([_load(event) for event in events], "f8").T
    is_job = deadlines > 0
    require_size(counts.sum())
    event = np.repeat(np.arange(len(events)), np.where(is_job, 1, counts).astype("i8"))
    random = np.random.default_rng(reading.seed)
    # A gateway's report covers the half bucket before it.
    covers = await chain.read(pool.scaler.bucket_seconds()) / 2 * np.array([e.name == "DemandReported" for e in events])
    mean_units = max(float(np.average(units[~is_job], weights=counts[~is_job] + 1e-9)), 1)
    expected = (reading.service or DEFAULT_SERVICE) * units[event] / mean_units
    table = Table(
        times=times[event] - covers[event] * random.random(len(event)),
        amounts=np.where(is_job, counts, 1)[event],
        seconds=np.where(is_job[event], expected, expected * draw_seconds(len(event), 1, random)),
        units=units[event],
        due=np.where(is_job, deadlines - times, np.nan)[event],
        kind="request",
    )
    return from_table(f"the events of the pool for {pool.model}", table, replace(reading, service=None))


def _load(event: Event) -> tuple[int, float, int]:
    """Its requests or inputs, the units of each, and a job's deadline."""
    if event.name == "JobSubmitted":
        return event["inputs"], event["units"], event["deadline"]
    requests = event.values.get("requests", 1)
    return requests, event["units"] / max(requests, 1), 0
