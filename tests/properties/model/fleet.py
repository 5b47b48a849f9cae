"""The allocator: leases, their rent, and the money that it comes from."""

from dataclasses import dataclass
from fractions import Fraction

from tests.properties.model.ledger import Ledger, share
from tests.properties.model.verdict import require, require_equal
from tidegate.chain.enums import Reason, State

FAILURES = (Reason.MISSED_START, Reason.DECLINED, Reason.UNHEALTHY)


@dataclass
class Lease:
    offer: int
    provider: str
    price: int
    slots: int
    min_seconds: int
    opened_at: int
    expiry: int
    most_start_seconds: int
    reserved_seconds: int
    state: State = State.STARTING
    activated_at: int = 0
    attested_at: int = 0
    drained_at: int = 0
    strikes: int = 0
    reserved: int = 0
    paid: int = 0
    used_fees: bool = False

    def rent(self, seconds):
        return self.price * seconds // 3600

    def start_seconds(self, now):
        return min((self.activated_at or now) - self.opened_at, self.most_start_seconds)

    def rent_until(self, time):
        return self.rent(self.start_seconds(time) + time - self.activated_at)


class Treasury:
    def __init__(self, queue):
        self.queue = queue
        self.deposit = self.fees = self.allowance = self.per_day = self.cap = self.time = 0
        self.fees_ever = self.released_ever = self.funded_ever = self.rent_paid_ever = 0

    def flow(self, now):
        released = self.per_day * now // 86400 - self.per_day * self.time // 86400
        self.released_ever += released
        self.allowance, self.time = min(self.allowance + released, self.cap), now

    def earn(self, amount):
        self.fees += amount
        self.fees_ever += amount

    def spendable(self):
        """A call may fetch the fees that wait in the queue at any point, so they count."""
        return min(self.allowance, self.deposit) + self.fees + self.queue.unswept

    def reserve(self, lease, total):
        """Raises the lease's reserved rent to `total`, if there is the money."""
        amount = max(0, total - lease.reserved)
        if amount > self.spendable():
            return False
        budgeted = min(amount, self.allowance, self.deposit)
        self.allowance -= budgeted
        self.deposit -= budgeted
        self.fees -= amount - budgeted
        lease.reserved += amount
        lease.used_fees |= amount > budgeted
        return True

    def take_back(self, lease):
        unearned = lease.reserved - lease.paid
        require(9, unearned >= 0, "a lease earned more than was reserved for it")
        if lease.used_fees:
            self.fees += unearned
        else:
            self.deposit += unearned
            self.allowance = min(self.allowance + unearned, self.cap)


class Fleet(Ledger):
    def __init__(self, model):
        super().__init__(model)
        self.leases, self.open = {}, {}
        self._treasury = Treasury(model.queue)
        self.paused = False
        self.forced = {}
        """Why the transaction under way may end leases that are not due."""

    @property
    def treasury(self):
        self._treasury.flow(self.now)
        return self._treasury

    def held(self):
        unpaid = sum(lease.reserved - lease.paid for lease in self.open.values())
        return self.treasury.deposit + self.treasury.fees + unpaid

    def edges(self):
        drain = self.leasing.drain_seconds
        return [time for lease in self.open.values() for time in (lease.expiry, lease.drained_at + drain)]

    def kept_by(self, provider):
        return [id for id, lease in self.open.items() if lease.provider == provider]

    def is_live(self, id):
        return id in self.open and self.now <= self.open[id].expiry

    def slots(self, states=(State.STARTING, State.ACTIVE)):
        return sum(lease.slots for lease in self.open.values() if lease.state in states)

    def next_to_go(self):
        """A start is cancelled only if the admin has changed the policy since it opened."""

        def dearest(state):
            ids = [id for id, lease in self.open.items() if lease.state == state]
            return max(ids, key=lambda id: (Fraction(self.open[id].price, self.open[id].slots), id), default=None)

        start = dearest(State.STARTING)
        return start if start and self.open[start].opened_at <= self.model.scaling_changed_at else dearest(State.ACTIVE)

    def opening_seconds(self, listing):
        return self.leasing.paid_start_seconds + max(listing.min_seconds, self.leasing.term_seconds)

    def opening_rent(self, listing):
        return listing.price_per_hour * self.opening_seconds(listing) // 3600

    def due(self, id, caller=None):
        """Why anyone, or `caller`, may end the lease now; or None."""
        lease = self.open[id]
        if self.now > lease.expiry:
            if lease.state == State.STARTING:
                return Reason.MISSED_START
            return Reason.UNHEALTHY if lease.strikes else Reason.EXPIRED
        if lease.state != State.DRAINING or self.model.queue.holders[id]:
            return None
        waited = self.now >= lease.drained_at + self.leasing.drain_seconds
        hurried = caller and self.model.market.acts_for(caller, lease.provider)
        return Reason.DRAINED if waited or hurried else None

    # These two have no event for each lease, so the model carries them out before it reads the events.

    def attest(self, healthy, unhealthy):
        fees_before = self.treasury.fees
        for id in filter(self.is_live, healthy):
            self._renew(id, fees_before)
        for id in filter(self.is_live, unhealthy):
            lease = self.open[id]
            if lease.state != State.STARTING and id not in self.forced:
                lease.strikes += 1
                if lease.strikes >= self.leasing.max_strikes:
                    self.forced[id] = Reason.UNHEALTHY

    def collect_rent(self, ids):
        for lease in map(self.open.get, ids):
            if lease and lease.attested_at:
                self._pay(lease, lease.rent_until(lease.attested_at))

    # Events

    def on_fees_collected(self, amount):
        self.treasury.earn(self.model.queue.unswept)
        self.model.queue.unswept = 0

    def on_leasing_set(self, leasing):
        self.leasing = leasing

    def on_paused_set(self, paused):
        self.paused = paused

    def on_budget_set(self, budget):
        is_first, treasury = not self._treasury.time, self.treasury
        treasury.per_day, treasury.cap = budget
        if is_first:
            treasury.allowance = treasury.released_ever = budget.cap

    def on_treasury_funded(self, amount, **_):
        self.treasury.deposit += amount
        self.treasury.funded_ever += amount

    def on_treasury_withdrawn(self, to, amount):
        treasury = self.treasury
        require(1, amount <= treasury.deposit + treasury.fees, "reserved rent or earnings were withdrawn")
        deposited = min(amount, treasury.deposit)
        treasury.deposit -= deposited
        treasury.fees -= amount - deposited

    def on_service_paid(self, payer, leases, amounts):
        for lease, amount in zip(map(self.leases.get, leases), amounts, strict=True):
            earned = 0
            if lease and lease.attested_at:
                earned = share(amount, self.model.queue.terms.provider_bps)
                self.credit[lease.provider] += earned
            self.treasury.earn(amount - earned)

    def on_rent_paid(self, lease, provider, amount):
        self.treasury.rent_paid_ever += amount

    def on_lease_opened(self, lease, offer, **_):
        market, leasing = self.model.market, self.leasing
        require_equal(8, "the new lease's id", lease, len(self.leases) + 1)
        require(8, not self.paused, "a paused pool opened a lease")
        require(8, len(self.open) < self.model.scaling.max_nodes, "a lease opened past the fleet's maximum")
        require_equal(8, "the best offer with room", offer, market.best())
        listing = market.offers[offer].listing
        record = Lease(
            offer,
            market.offers[offer].provider,
            listing.price_per_hour,
            listing.slots,
            listing.min_seconds,
            opened_at=self.now,
            expiry=self.now + leasing.start_seconds,
            most_start_seconds=leasing.paid_start_seconds,
            reserved_seconds=self.opening_seconds(listing),
        )
        require(9, self.treasury.reserve(record, self.opening_rent(listing)), "a lease opened without rent")
        self.leases[lease] = self.open[lease] = record
        self.seen["rent paid from fees"] += record.used_fees

    def on_lease_draining(self, lease):
        record = self.open[lease]
        if record.state == State.DRAINING:
            return
        too_small = record.slots <= self.model.queue.serving.reserved_slots
        settled = all(other.state == State.ACTIVE for other in self.open.values())
        if too_small and settled and self.model.market.best():
            self.seen["lease too small"] += 1
        else:
            require_equal(8, "the lease that was shed", lease, self.next_to_go())
        self._drain(record)

    def on_lease_ended(self, lease, state, reason):
        require(8, lease in self.open, f"lease {lease} ended, but was not open")
        record, forced = self.open[lease], self.forced.pop(lease, None)
        expected = forced if forced == Reason.UNHEALTHY else self.due(lease, self.model.callers[-1]) or forced
        if expected is None and record.state == State.STARTING and lease == self.next_to_go():
            expected = Reason.CANCELLED
        require_equal(8, f"the reason why lease {lease} ended", Reason(reason), expected)
        failed = reason in FAILURES
        self._pay(record, self._earned(record, failed))
        self.treasury.take_back(record)
        record.state = State.FAILED if failed else State.RELEASED
        del self.open[lease]
        self.seen[f"lease ended: {Reason(reason).name.lower()}"] += 1

    def _renew(self, id, fees_before):
        lease, until = self.open[id], self.now + self.leasing.term_seconds
        if lease.state == State.STARTING:
            lease.state, lease.activated_at = State.ACTIVE, self.now
            lease.expiry = min(until, self.now + lease.reserved_seconds - lease.start_seconds(self.now))
        lease.strikes, lease.attested_at = 0, self.now
        if until <= lease.expiry or (lease.state == State.DRAINING and not self.model.queue.holders[id]):
            return
        if self.treasury.reserve(lease, lease.rent_until(until)):
            lease.expiry, seconds = until, lease.start_seconds(until) + until - lease.activated_at
            # Once a call has reached the fees, even seconds whose rent rounds to 0 count as paid from them.
            lease.used_fees |= seconds > lease.reserved_seconds and self.treasury.fees < fees_before
            lease.reserved_seconds = max(seconds, lease.reserved_seconds)
        elif lease.state == State.ACTIVE:
            self._drain(lease)
            self.seen["renewal could not be paid"] += 1

    def _drain(self, lease):
        lease.state, lease.drained_at = State.DRAINING, self.now

    def _earned(self, lease, failed):
        if lease.state == State.STARTING:
            return 0 if failed else lease.rent(lease.start_seconds(self.now))
        until = lease.attested_at if lease.strikes else min(self.now, lease.expiry)
        return lease.rent_until(until if failed else max(until, lease.activated_at + lease.min_seconds))

    def _pay(self, lease, total):
        self.credit[lease.provider] += total - lease.paid
        lease.paid = total
