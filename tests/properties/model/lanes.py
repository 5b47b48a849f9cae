"""The queue's order: which ticket a lease may be granted next."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from tests.properties.model.escrow import CHUNK_BITS, Escrow, Ticket, is_chunk
from tests.properties.model.ledger import ceil_div
from tests.properties.model.verdict import require, require_equal
from tidegate.chain.enums import Outcome, State

SKIPS_PER_CLAIM = 8
LONGEST_CLAIM = 86400
SHORT_REQUEST_UNITS = 4096


@dataclass
class Holder:
    requests: set = field(default_factory=set)
    chunks: set = field(default_factory=set)
    struck_at: int = 0

    def of(self, ticket):
        return self.chunks if is_chunk(ticket) else self.requests

    def __len__(self):
        return len(self.requests) + len(self.chunks)


@dataclass
class Drift:
    """How far batch is behind its weight on one lease, in claims times the sum of the weights."""

    now: int = 0
    least: int = 0
    most: int = 0


class Lanes(Escrow):
    def __init__(self, model):
        super().__init__(model)
        self.unclaimed, self.open_jobs, self.retries = deque(), [], set()
        self.holders, self.drifts = defaultdict(Holder), defaultdict(Drift)
        self.chunks_wanted, self.obstructed = 0, False
        """Of the claim under way: the chunks that it may yet take, and whether it may run out of skips."""

    def edges(self):
        orders = [*(ticket.order for ticket in self.tickets.values()), *map(self.jobs.get, self.open_jobs)]
        return {order.deadline for order in orders} | {ticket.expiry for ticket in self.tickets.values()}

    # What waits

    def first_claims(self):
        """The live requests that no lease has claimed yet, oldest first."""
        while self.unclaimed and not self._is_live(self.unclaimed[0]):
            self.unclaimed.popleft()
        return self.unclaimed

    def live_jobs(self):
        return [job for job in self.open_jobs if self.jobs[job].deadline >= self.now]

    def live_retries(self, batch):
        return [ticket for ticket in self.retries if is_chunk(ticket) == batch and self._is_live(ticket)]

    def dead_entries(self):
        """The most that claims may have to skip."""
        dead_retries = sum(not self._is_live(ticket) for ticket in self.retries)
        return dead_retries + len(self.open_jobs) - len(self.live_jobs())

    def may_claim(self, lease):
        record = self.model.fleet.leases[lease]
        active = record.state == State.ACTIVE and self.now <= record.expiry
        return active and record.attested_at > self.holders[lease].struck_at

    def could_grant(self, lease):
        return self.may_claim(lease) and any(self._eligible(lease))

    def accepts(self, lease, delivery, inline=False):
        ticket = self.tickets.get(delivery["id"])
        if ticket is None or ticket.lease != lease or ticket.is_inline != inline:
            return False
        if not inline and int.from_bytes(delivery["output"]) >> 128 == delivery["id"]:
            return False
        if delivery["outcome"] == Outcome.DELIVERED:
            return 1 <= delivery["served"] <= ticket.inputs
        return delivery["outcome"] in (Outcome.REFUSED, Outcome.UNAVAILABLE) and delivery["served"] == 0

    def is_due(self, id):
        """Whether `expire` has something to do with it."""
        ticket = self.tickets.get(id)
        if ticket is None:
            return False
        if ticket.lease:
            return self.now > ticket.expiry or not self.model.fleet.is_live(ticket.lease)
        return self.now > ticket.order.deadline or ticket.out_of_retries

    # Events

    def on_serving_set(self, serving):
        self.serving = serving
        self.drifts.clear()

    def on_submitted(self, id, **event):
        super().on_submitted(id, **event)
        self.unclaimed.append(id)

    def on_job_submitted(self, job, **event):
        super().on_job_submitted(job, **event)
        self.open_jobs.append(job)

    def on_job_closed(self, job, **event):
        super().on_job_closed(job, **event)
        if job in self.open_jobs:
            self.open_jobs.remove(job)

    def on_ended(self, id, lease, **event):
        super().on_ended(id, lease, **event)
        self.holders[lease].of(id).discard(id)
        self.retries.discard(id)

    def on_lapsed(self, id, lease):
        require(2, self.is_due(id) and self.tickets[id].lease == lease, "a sound claim lapsed")
        ticket, holder = self.tickets[id], self.holders[lease]
        holder.of(id).remove(id)
        holder.struck_at = self.now
        ticket.lease, ticket.out_of_retries = 0, ticket.attempts > self.serving.max_retries
        self.retries.add(id)
        self.touched.add(id)

    def on_claimed(self, lease, grants):
        require(5, self.may_claim(lease), "a lease that may not claim was granted work")
        for grant in grants:
            self._check_lane(lease, is_chunk(grant.id))
            ticket = self._take_next(grant.id)
            limit = self._time_limit(grant.id)
            require_equal(3, "the claim's time limit", grant.expiry - self.now, limit)
            ticket.lease, ticket.expiry = lease, grant.expiry
            ticket.attempts += 1
            self.holders[lease].of(grant.id).add(grant.id)
            self.chunks_wanted -= is_chunk(grant.id)
            self.touched.add(grant.id)

    def _is_live(self, ticket):
        return ticket in self.tickets and self.tickets[ticket].order.deadline >= self.now

    def _time_limit(self, id):
        units = self.tickets[id].inputs * self.tickets[id].order.units
        if not is_chunk(id) and units <= SHORT_REQUEST_UNITS:
            return self.serving.claim_seconds
        work = ceil_div(units * self.serving.seconds_per_thousand_units, 1000)
        return min(self.serving.claim_seconds + work, LONGEST_CLAIM)

    def _eligible(self, lease):
        """For each lane, whether it has live work that the lease has room for."""
        serving, holder = self.serving, self.holders[lease]
        free = self.model.fleet.leases[lease].slots * serving.hold_multiple - len(holder)
        interactive = free > 0 and bool(self.first_claims() or self.live_retries(batch=False))
        self.seen["lease full"] += free <= 0
        if free <= 0 or self.chunks_wanted <= 0 or not (self.live_jobs() or self.live_retries(batch=True)):
            return interactive, False
        if free <= serving.reserved_slots * serving.hold_multiple:
            self.seen["batch kept out of reserved slots"] += 1
        elif 0 < serving.batch_quota * serving.hold_multiple <= len(holder.chunks):
            self.seen["batch held to its quota"] += 1
        else:
            return interactive, True
        return interactive, False

    def _check_lane(self, lease, batch):
        eligible = self._eligible(lease)
        require(5, eligible[batch], "a claim passed the lease's limits, or took work that was not live")
        if not all(eligible):
            return
        serving = self.serving
        if serving.batch_weight == 0:
            require(4, not batch, "batch was claimed while a live interactive request waited")
            self.seen["interactive went before batch"] += 1
        elif self.obstructed:
            self.drifts.pop(lease, None)
        else:
            weights, drift = serving.interactive_weight + serving.batch_weight, self.drifts[lease]
            drift.now += serving.batch_weight - weights * batch
            drift.least, drift.most = min(drift.least, drift.now), max(drift.most, drift.now)
            require(6, drift.most - drift.least < weights, "a run of claims strayed from the weights")
            self.seen["batch won a weighted turn"] += batch

    def _take_next(self, id):
        if retries := self.live_retries(is_chunk(id)):
            require(4, id in retries, "a lapsed ticket did not go first")
            self.retries.remove(id)
            self.seen[f"{'chunk' if is_chunk(id) else 'request'} retried"] += 1
        elif is_chunk(id):
            job = self.live_jobs()[0]
            order = self.jobs[job]
            index = (order.inputs - order.unclaimed) // order.chunk_size
            require_equal(4, "the chunk granted", id, job << CHUNK_BITS | index)
            self.tickets[id] = Ticket(order, min(order.chunk_size, order.unclaimed))
            order.unclaimed -= self.tickets[id].inputs
            if not order.unclaimed:
                self.open_jobs.remove(job)
        else:
            require_equal(4, "the request granted", id, self.first_claims().popleft())
        return self.tickets[id]
