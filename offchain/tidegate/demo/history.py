"""What happened in a pool, from its events alone."""

import math
from dataclasses import dataclass, field
from typing import Any

from tidegate.chain.abi import Event
from tidegate.chain.deployment import Deployment
from tidegate.chain.enums import Outcome, State
from tidegate.chain.rpc import Chain
from tidegate.chain.tickets import chunk_indices, job_of


def p95(values: list[int]) -> int | None:
    return sorted(values)[math.ceil(len(values) * 0.95) - 1] if values else None


@dataclass
class LeaseRecord:
    offer: int
    state: State = State.STARTING
    delivered: int = 0
    replaced: bool = False


@dataclass
class History:
    """Counts are of inputs, so a chunk counts as many. A wait lasts from submission to the first claim."""

    chain: Chain
    deployment: Deployment
    submitted: int = 0
    delivered: int = 0
    refunded: int = 0
    retried: int = 0
    peak_nodes: int = 0
    leases: dict[int, LeaseRecord] = field(default_factory=dict)
    interactive_waits: list[int] = field(default_factory=list)
    batch_waits: list[int] = field(default_factory=list)
    _next_block: int = 0
    _submitted_at: dict[int, int] = field(default_factory=dict)
    _jobs: dict[int, tuple[Event, int]] = field(default_factory=dict)
    _claimed: set[int] = field(default_factory=set)

    async def update(self) -> None:
        pool, last = self.deployment.pools[0], (await self.chain.block()).number
        events = await self.chain.events(pool.allocator, [], self._next_block, last)
        events += await self.chain.events(pool.queue, [], self._next_block, last)
        times = {block: (await self.chain.block(block)).timestamp for block in {event.block for event in events}}
        for event in events:
            self._count_lease(event)
            self._count_work(event, times[event.block])
        self._next_block = last + 1

    def nodes(self) -> int:
        return sum(lease.state <= State.DRAINING for lease in self.leases.values())

    def summary(self) -> dict[str, Any]:
        return {
            "model": self.deployment.pools[0].model,
            "submitted": self.submitted,
            "delivered": self.delivered,
            "refunded": self.refunded,
            "retried": self.retried,
            "peak_nodes": self.peak_nodes,
            "final_nodes": self.nodes(),
            "replaced_nodes": sum(lease.replaced for lease in self.leases.values()),
            "interactive_wait_p95_s": p95(self.interactive_waits),
            "batch_wait_p95_s": p95(self.batch_waits),
        }

    def _count_lease(self, event: Event) -> None:
        match event.name:
            case "LeaseOpened":
                failed = (lease for lease in self.leases.values() if lease.state == State.FAILED and not lease.replaced)
                if predecessor := next(failed, None):
                    predecessor.replaced = True
                self.leases[event["lease"]] = LeaseRecord(event["offer"])
                self.peak_nodes = max(self.peak_nodes, self.nodes())
            case "LeaseActivated":
                self.leases[event["lease"]].state = State.ACTIVE
            case "LeaseDraining":
                self.leases[event["lease"]].state = State.DRAINING
            case "LeaseEnded":
                self.leases[event["lease"]].state = State(event["state"])

    def _count_work(self, event: Event, time: int) -> None:
        match event.name:
            case "Submitted":
                self.submitted += 1
                self._submitted_at[event["id"]] = time
            case "JobSubmitted":
                self.submitted += event["inputs"]
                self._jobs[event["job"]] = (event, time)
            case "Claimed":
                for ticket in {grant.id for grant in event["grants"]} - self._claimed:
                    self._claimed.add(ticket)
                    if job := job_of(ticket):
                        self.batch_waits += [time - self._jobs[job][1]] * self._inputs(ticket)
                    else:
                        self.interactive_waits.append(time - self._submitted_at[ticket])
            case "Lapsed":
                self.retried += self._inputs(event["id"])
            case "Ended":
                # A `Refunded` event follows for whatever part was not served.
                self.delivered += self._inputs(event["id"])
                if event["outcome"] == Outcome.DELIVERED:
                    self.leases[event["lease"]].delivered += self._inputs(event["id"])
            case "Refunded":
                self.delivered -= event["inputs"]
                self.refunded += event["inputs"]
            case "JobClosed":
                self.refunded += event["refunded_inputs"]

    def _inputs(self, ticket: int) -> int:
        if not job_of(ticket):
            return 1
        job, _ = self._jobs[job_of(ticket)]
        return len(chunk_indices(ticket, job["chunk_size"], job["inputs"]))
