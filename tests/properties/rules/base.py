"""Steps that the rules of several actors share. Each says what it must achieve."""

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine

from tests.harness import NO_LIMIT
from tests.harness.world import INPUT, OUTPUT
from tests.properties.model.escrow import CHUNK_BITS
from tests.properties.model.lanes import SKIPS_PER_CLAIM
from tests.properties.model.verdict import BrokenInvariantError, require
from tidegate.chain.enums import Outcome, Signal, State

dice = st.randoms(use_true_random=True)
"""A seeded generator for the details of a step, so that one draw can pay for many transactions."""

STRAY_TICKETS = [0, 1, 257, 2**39, 1 << CHUNK_BITS, 1 << CHUNK_BITS | 1, 999 << CHUNK_BITS, 2**80 + 1, NO_LIMIT]
CONDUCTS = ["honest", "honest", "erratic", "hoarding"]
MOST_SWEPT = 16


def some(dice, items, most=12):
    items = list(items)
    return dice.sample(items, dice.randint(min(1, len(items)), min(most, len(items))))


class Steps(RuleBasedStateMachine):
    def attach(self, rig):
        self.rig, self.world, self.model, self.send = rig, rig.world, rig.model, rig.send
        self.queue, self.fleet, self.market = rig.model.queue, rig.model.fleet, rig.model.market

    def any_leases(self, dice):
        """Open, ended, unknown and repeated ones."""
        strays = [dice.randint(0, len(self.fleet.leases) + 1) for _ in range(dice.randint(0, 2))]
        return some(dice, self.fleet.open) + strays

    # Clients

    def order(self, dice, call, fee, client, refused, prepay=False):
        """Pays from the wallet, with change, or from the prepaid balance."""
        if prepay or client == self.rig.puppet.address or dice.random() < 0.1:
            self.rig.pay(self.world.queue.deposit(client, fee), fee, self.world.stranger)
            amount = 0
        elif self.world.token:
            amount = max(0, fee - self.queue.credit[client])
        else:
            amount = fee + dice.choice([0, 0, 0, 7, -min(fee, self.queue.credit[client])])
        return self.rig.pay(call, amount, client, refused | {"Paused": self.queue.paused})

    def submit(self, dice, client=None, callback_gas=None):
        queue, client = self.queue, client or dice.choice(self.rig.clients)
        units = min(dice.choice([1, 999, dice.randint(1, 3000), 4096, 4097, 2_000_000]), queue.intake.max_units)
        fee = queue.request(client, units).whole_fee(1)
        if callback_gas is None:
            call = self.world.queue.submit(INPUT, units, fee)
        else:
            fee += queue.callback_fee(callback_gas)
            call = self.world.queue.submit_inline(b"Why?", units, callback_gas, fee)
        full = len(queue.first_claims()) >= queue.intake.max_waiting
        self.order(dice, call, fee, client, {"LaneFull": full})

    def submit_job(self, dice, inputs, lifetime=None):
        queue, intake, client = self.queue, self.queue.intake, dice.choice(self.rig.clients)
        units = dice.randint(1, min(2000, intake.max_units))
        lifetime = lifetime or dice.choice([intake.min_job_lifetime, intake.max_job_lifetime])
        fee = queue.job(client, inputs, units, 0).whole_fee(inputs)
        # A dead job at the front gives up its place.
        dead_front = bool(queue.open_jobs) and queue.jobs[queue.open_jobs[0]].deadline < self.model.now
        full = len(queue.open_jobs) - dead_front >= intake.max_jobs
        call = self.world.queue.submit_job(INPUT, inputs, units, lifetime, fee)
        # That job's refund could pay part of the fee, and so spare a blacklisted wallet.
        self.order(dice, call, fee, client, {"LaneFull": full}, prepay=dead_front and client in self.rig.blacklisted)

    def close_job(self, job, sender):
        order = self.queue.jobs[job]
        closable = sender == order.payer if self.model.now <= order.deadline else order.unclaimed > 0
        self.queue.cancelling = job
        self.send(self.world.queue.close_job(job), sender, {"JobNotClosable": not closable}, invariant=3)
        self.queue.cancelling = None

    def expire(self, tickets, sender, invariant=10):
        gas = sum(self.queue.tickets[id].callback_gas for id in tickets if id in self.queue.tickets)
        due = [id for id in tickets if self.queue.is_due(id)]
        self.send(self.world.queue.expire(tickets), sender, invariant=invariant, items=len(tickets), gas=gas)
        require(3, not any(map(self.queue.is_due, due)), "`expire` passed over a ticket that was due")

    def withdraw(self, vault, account, amount, to, may_fail=False):
        rig, owed = self.rig, self.model.ledgers[vault.address].credit[account]
        refused = {"InsufficientFunds": amount > owed, "Blacklisted": to in rig.blacklisted}
        before = rig.wallet(to)
        if self.send(vault.withdraw(to, amount), account, refused, invariant=3, may_fail=may_fail):
            require(3, may_fail or rig.wallet(to) == before + amount, "a withdrawal did not arrive")

    # Keepers

    def keeper_of(self, dice, lease):
        provider = self.fleet.leases[lease].provider
        return dice.choice([provider, self.market.providers[provider].keeper or provider])

    def deliveries(self, dice, lease, conduct):
        """What a lease hands in. An erratic one also refuses, serves in part, repeats itself and names strays."""
        holder, erratic = self.queue.holders[lease], conduct == "erratic"
        ids = [] if conduct == "hoarding" else some(dice, sorted(holder.requests | holder.chunks), 24)
        if erratic:
            ids += some(dice, [*ids, *STRAY_TICKETS, *list(self.queue.tickets)[:5]], 3)
        deliveries = []
        for id in ids:
            outcome = Outcome.DELIVERED
            served = self.queue.tickets[id].inputs if id in self.queue.tickets else 1
            if erratic:
                outcome = dice.choice([outcome, outcome, *Outcome])
                served = dice.choice([0, 0, dice.randint(1, served), served + 1])
            # A chunk's claim and its output share a word, so an output could pose as a claim.
            posing = (id << 128 | lease << 64).to_bytes(32) if erratic and id < 2**128 else OUTPUT
            output = dice.choice([OUTPUT, OUTPUT, OUTPUT, posing])
            deliveries.append({"id": id, "outcome": outcome, "served": served, "output": output})
        return deliveries

    def expect(self, lease, deliveries):
        sound = [delivery for delivery in deliveries if self.queue.accepts(lease, delivery)]
        self.queue.deliveries = {delivery["id"]: delivery["served"] for delivery in reversed(sound)}

    def deliver_inline(self, lease, id, outcome, sender):
        served = int(outcome == Outcome.DELIVERED)
        sound = self.queue.accepts(lease, {"id": id, "outcome": outcome, "served": served}, inline=True)
        self.queue.deliveries = {id: served} if sound else {}
        gas = self.queue.tickets[id].callback_gas if sound else 0
        call = self.world.queue.deliver_inline(lease, id, outcome, b"Because." * served)
        self.send(call, sender, {"NotDeliverable": not sound}, invariant=2, gas=gas)

    def claim(self, lease, sender, most, most_chunks, deliveries=None):
        """Dead entries may hold a claim up, but each call must clear its share of them."""
        queue, contract = self.queue, self.world.queue
        for calls_left in reversed(range(queue.dead_entries() // SKIPS_PER_CLAIM + 1)):
            queue.chunks_wanted, queue.obstructed = most_chunks, queue.dead_entries() > SKIPS_PER_CLAIM
            if deliveries:
                self.expect(lease, deliveries)
                call = contract.deliver_and_claim(lease, deliveries, most, most_chunks)
                receipt = self.send(call, sender, items=len(deliveries) + most)
            else:
                call, refused = contract.claim(lease, most, most_chunks), not queue.may_claim(lease)
                receipt = self.send(call, sender, {"LeaseCannotClaim": refused}, invariant=5, items=most)
            granted = sum(len(event["grants"]) for event in receipt.named("Claimed")) if receipt else 0
            require(5, granted <= most, "more was granted than was asked for")
            if granted == most or not queue.could_grant(lease):
                return
            require(10, calls_left, "a claim stopped while live work waited")
            self.model.seen["claim held up by dead entries"] += 1
            deliveries = None

    def serve(self, dice, lease, conduct):
        sender, deliveries = self.keeper_of(dice, lease), self.deliveries(dice, lease, conduct)
        for delivery in deliveries:
            ticket = self.queue.tickets.get(delivery["id"])
            if (ticket and ticket.is_inline) or (conduct == "erratic" and dice.random() < 0.05):
                self.deliver_inline(lease, delivery["id"], delivery["outcome"], sender)
        if deliveries and dice.random() < 0.4:
            self.expect(lease, deliveries)
            self.send(self.world.queue.deliver(lease, deliveries), sender, items=len(deliveries))
            deliveries = None
        self.claim(lease, sender, dice.choice([1, 2, 5, 20]), dice.choice([0, 1, 20, 20]), deliveries)

    # The control loop

    def attest(self, healthy, unhealthy=()):
        self.fleet.attest(healthy, unhealthy)
        call = self.world.allocator.attest(list(healthy), list(unhealthy))
        self.send(call, self.world.monitor, items=len(healthy) + len(unhealthy))

    def release(self, leases, sender):
        self.send(self.world.allocator.release(leases), sender, items=len(leases))
        left = [id for id in leases if id in self.fleet.open and self.fleet.due(id, sender)]
        require(10, not left, "`release` passed over a lease that was due")

    def rebalance_once(self):
        fleet, reserved = self.fleet, self.queue.serving.reserved_slots
        most = fleet.leasing.max_changes + any(lease.slots <= reserved for lease in fleet.open.values())
        overdue = min(sum(fleet.due(id) is not None for id in fleet.open), MOST_SWEPT)
        reading = 3000 * self.model.window.count
        receipt = self.send(self.rig.rebalance, self.world.stranger, items=most + overdue, gas=reading)
        names = [event.name for event in receipt.events if event.name.startswith("Lease")]
        require(8, len(names) == receipt.value <= most + overdue, "`rebalance` made too many changes")
        return receipt

    def rebalance(self):
        """Goes to the fixed point, at which the fleet meets the target or has a reason not to."""
        fleet, scaling = self.fleet, self.model.scaling
        # At worst every lease is drained and released, and a whole fleet is opened and partly cancelled.
        for _ in range(2 * (len(fleet.open) + scaling.max_nodes) + 1):
            if (receipt := self.rebalance_once()).value == 0:
                break
        else:
            raise BrokenInvariantError(8, "`rebalance` reaches no fixed point")
        require(8, all(fleet.due(id) is None for id in fleet.open), "an overdue lease stayed in the fleet")
        decision = receipt.one("ScaleSignal")["decision"]
        spare_slots = fleet.slots() - decision.target * scaling.node_slots
        require(8, (decision.signal == Signal.UP) == (spare_slots < 0), "the signal contradicts the fleet")
        if spare_slots < 0:
            self._check_shortfall()
        elif last := fleet.next_to_go():
            if fleet.open[last].state == State.ACTIVE:
                spare_slots -= fleet.slots([State.STARTING])
            require(8, fleet.open[last].slots > spare_slots, "a lease stayed that the fleet does not need")
        return decision

    def _check_shortfall(self):
        fleet, best = self.fleet, self.market.best()
        if fleet.paused or len(fleet.open) >= self.model.scaling.max_nodes:
            cause = "ceiling"
        elif best is None:
            cause = "offers"
        else:
            cause, rent = "budget", fleet.opening_rent(self.market.offers[best].listing)
            require(8, rent > fleet.treasury.spendable(), "the fleet stayed short for no reason")
        self.model.seen[f"fleet short: {cause}"] += 1

    def working_leases(self, dice):
        """One lease that may claim, or none if the pool can't have one."""
        self.rig.chain.skip(1)
        self.tend()
        return some(dice, filter(self.queue.may_claim, self.fleet.open), 1)

    def tend(self):
        """What honest keepers and monitors do between two requests."""
        self.rebalance()
        self.attest(list(self.fleet.open))
