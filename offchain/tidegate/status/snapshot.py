"""Reads a pool's state at one block."""

import asyncio
from dataclasses import dataclass
from typing import Any

from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.enums import Cause, Level, Signal, State
from tidegate.chain.rpc import Block, Chain

REMEDIES = {
    "offers": "no acceptable offer has a free node",
    "budget": "the treasury or its daily budget can't pay for another lease",
    "ceiling": "the fleet is at max_nodes, or the pool is paused",
}


@dataclass(frozen=True)
class LeaseRow:
    lease: int
    state: str
    provider: str
    platform: str
    gpu: str
    region: str
    slots: int
    price_per_hour: int
    strikes: int


@dataclass(frozen=True)
class Snapshot:
    """Money is in the currency's smallest unit."""

    model: str
    block: int
    time: int
    paused: bool
    requests_per_hour: int
    peak_requests_per_hour: int
    level: str
    signal: str
    target: int
    reason: str
    shortfall: int
    cause: str
    starting: int
    active: int
    draining: int
    failed_leases_last_hour: int
    waiting: int
    batch_jobs: int
    batch_inputs_waiting: int
    rent_per_hour: int
    treasury: int
    """Not reserved for any lease."""
    budget_per_day: int
    spendable_now: int
    runway_hours: float | None
    """How long the treasury would pay the present rent with no more fees."""
    leases: list[LeaseRow]


async def take_snapshot(chain: Chain, deployment: Deployment, pool: Pool) -> Snapshot:
    head, allocator = await chain.block(), pool.allocator
    calls = [allocator.signal(), allocator.open_leases(), allocator.treasury(), allocator.get_settings()]
    calls += [pool.queue.backlog(), pool.queue.get_intake(), pool.scaler.get_settings(), pool.scaler.forecast()]
    results = await asyncio.gather(*(chain.read(call, head) for call in calls))
    (decision, fleet), opened, (purse, budget), (_, no_leases), backlog, (_, no_intake), policy, forecast = results
    offers = {
        number: await chain.read(deployment.registry.get_offer(number), head)
        for number in {lease.offer for lease in opened.leases}
    }
    rows = [_row(number, lease, offers[lease.offer]) for number, lease in sorted(zip(*opened, strict=True))]
    jobs = [job for job in backlog.jobs if job.deadline >= head.timestamp]
    rent = sum(row.price_per_hour for row in rows)
    return Snapshot(
        model=pool.model,
        block=head.number,
        time=head.timestamp,
        paused=no_leases or no_intake,
        requests_per_hour=decision.requests_per_hour,
        peak_requests_per_hour=decision.peak_requests_per_hour,
        level=Level(decision.level).name.lower(),
        signal=Signal(decision.signal).name.lower(),
        target=decision.target,
        reason=_reason(decision, backlog.waiting, len(jobs), forecast.requests, *policy),
        shortfall=decision.shortfall,
        cause=Cause(decision.cause).name.lower(),
        starting=fleet.starting,
        active=fleet.active,
        draining=fleet.draining,
        failed_leases_last_hour=await _recent_failures(chain, deployment, pool, head),
        waiting=backlog.waiting,
        batch_jobs=len(jobs),
        batch_inputs_waiting=sum(job.inputs for job in jobs),
        rent_per_hour=rent,
        treasury=purse.deposit + purse.fees,
        budget_per_day=budget.per_day,
        spendable_now=min(purse.allowance, purse.deposit) + purse.fees,
        runway_hours=round((purse.deposit + purse.fees) / rent, 1) if rent else None,
        leases=rows,
    )


def first_block_within(chain: Chain, deployment: Deployment, head: Block, seconds: int) -> int:
    """About that long ago, going by the chain's usual block time."""
    return max(deployment.first_block, head.number - round(seconds / chain.profile.block_seconds))


def _row(number: int, lease: Any, offer: Any) -> LeaseRow:
    where = offer.provider, offer.platform, offer.gpu, offer.region
    return LeaseRow(number, State(lease.state).name.lower(), *where, lease.slots, lease.price_per_hour, lease.strikes)


def _reason(decision: Any, waiting: int, jobs: int, expected: int, scaling: Any, schedule: list[Any]) -> str:
    """Names each input of the policy that is asking for nodes. How they combine is the contract's business."""
    inputs = [
        (decision.peak_requests_per_hour, f"a recent peak of {decision.peak_requests_per_hour:,} requests an hour"),
        (waiting, f"{waiting:,} waiting"),
        (jobs, f"the deadlines of {jobs} batch job{'s' * (jobs > 1)}"),
        (expected and scaling.follow_profile, f"{expected:,} an hour expected from the last two days"),
        (scaling.spare_nodes, f"{scaling.spare_nodes} spare"),
        (scaling.min_nodes and scaling.min_nodes == decision.target, f"the minimum of {scaling.min_nodes}"),
        (any(shift.nodes == decision.target for shift in schedule), "the schedule"),
    ]
    return ", ".join(text for present, text in inputs if present) or "no demand"


async def _recent_failures(chain: Chain, deployment: Deployment, pool: Pool, head: Block) -> int:
    first, topic = first_block_within(chain, deployment, head, 3600), pool.allocator.artifact.topic("LeaseEnded")
    return sum(e["state"] == State.FAILED for e in await chain.events(pool.allocator, [topic], first, head.number))
