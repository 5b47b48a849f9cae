"""Clients, some of them contracts that misbehave."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.harness import NO_LIMIT, Mode
from tests.harness.world import INPUT
from tests.properties.rules.base import STRAY_TICKETS, Steps, dice, some


class Clients(Steps):
    @rule(dice=dice, count=st.integers(1, 12))
    def submit_requests(self, dice, count):
        for _ in range(count):
            self.submit(dice)

    @precondition(lambda self: self.queue.last_request < 300 and not self.queue.paused)
    @rule(dice=dice)
    def submit_a_lap_of_the_ring(self, dice):
        self.world.configure("intake", max_waiting=1000)
        for _ in range(260):
            self.submit(dice, self.world.client)

    @rule(dice=dice)
    def underpay(self, dice):
        client = dice.choice(self.rig.people)
        fee = self.queue.request(client, 1000).whole_fee(1)
        full = len(self.queue.first_claims()) >= self.queue.intake.max_waiting
        refused = {"Paused": self.queue.paused, "LaneFull": full}
        self.send(self.world.queue.submit(INPUT, 1000, fee - 1), client, refused | {"FeeAboveLimit": True})
        if self.model.is_native and (due := fee - self.queue.credit[client]) > 0:
            call = self.world.queue.submit(INPUT, 1000, fee).paying(due - 1)
            self.send(call, client, refused | {"InsufficientFunds": True}, invariant=1)

    @rule(dice=dice, mode=st.sampled_from([Mode.REENTER, *Mode]), gas=st.sampled_from([400_000, 0, 900, 40_000]))
    def submit_with_callbacks(self, dice, mode, gas):
        puppet, contract = self.rig.puppet, self.world.queue
        for client in [puppet.address] * 3 + [self.world.client]:
            self.submit(dice, client, gas)
        newest = list(self.queue.tickets)[-4:]
        reentry = dice.choice(
            [
                contract.withdraw(self.world.stranger, self.queue.credit[puppet.address] + 1),
                contract.expire(newest),
                contract.submit(INPUT, 1, NO_LIMIT),
                self.world.allocator.collect_fees(),
            ]
        )
        puppet.behave(mode, reentry)
        if dice.random() < 0.3:
            self.rig.chain.skip(self.queue.intake.request_lifetime + 1)
            self.expire(newest, self.world.stranger)
        for lease in self.working_leases(dice):
            for _ in range(3):
                self.serve(dice, lease, "honest")

    @rule(dice=dice, count=st.integers(1, 12), inputs=st.sampled_from([1, 7, 40, 300, 100_000]))
    def submit_jobs(self, dice, count, inputs):
        for _ in range(count):
            self.submit_job(dice, dice.choice([inputs, dice.randint(1, 30)]))

    @rule(dice=dice, seconds=st.sampled_from([0, 10, 59]))
    def summon_nodes_and_cancel(self, dice, seconds):
        """Demand that costs only its booking share."""
        jobs_before = len(self.queue.jobs)
        self.submit_job(dice, 100_000)
        self.rebalance()
        self.rig.chain.skip(seconds)
        for job in list(self.queue.jobs)[jobs_before:]:
            self.close_job(job, self.queue.jobs[job].payer)
        self.rebalance()

    @rule(dice=dice)
    def leave_dead_work_in_the_way(self, dice):
        self.world.configure("intake", max_jobs=40, min_job_lifetime=10)
        for _ in range(30):
            self.submit_job(dice, 1, lifetime=10)
        self.rig.chain.skip(11)
        self.submit_job(dice, 5)
        for lease in self.working_leases(dice):
            self.claim(lease, self.keeper_of(dice, lease), 20, 20)

    @precondition(lambda self: self.queue.jobs)
    @rule(dice=dice)
    def close_jobs(self, dice):
        for job in some(dice, list(self.queue.jobs)[-8:], 4):
            self.close_job(job, dice.choice(self.rig.clients))

    @rule(dice=dice, held_only=st.booleans())
    def expire_tickets(self, dice, held_only):
        tickets = [id for id, ticket in self.queue.tickets.items() if ticket.lease or not held_only]
        tickets = some(dice, tickets, 40)
        self.expire(tickets + some(dice, STRAY_TICKETS + tickets, 3), dice.choice(self.rig.people))

    @rule(dice=dice)
    def withdraw_balances(self, dice):
        rig = self.rig
        for vault in rig.vaults:
            credit = self.model.ledgers[vault.address].credit
            for account in some(dice, [account for account in rig.accounts if credit[account]], 3):
                amount = dice.choice([credit[account], credit[account] // 3, credit[account] + 1])
                # Only the native coin runs its recipient's code.
                self.withdraw(vault, account, amount, account, account == rig.puppet.address and self.model.is_native)

    @rule(dice=dice, amount=st.integers(0, 10**7))
    def open_a_channel(self, dice, amount):
        world, owner = self.world, dice.choice(self.rig.clients)
        gateway = dice.choice([world.gateway] * 4 + [world.stranger])
        lifetime = self.model.channels.notice_seconds * dice.choice([1, 20, 2000])
        call = world.channels.open(owner, gateway, INPUT, lifetime, amount)
        self.rig.pay(call, amount, dice.choice(self.rig.people))

    @precondition(lambda self: self.model.channels.channels)
    @rule(dice=dice, action=st.sampled_from(["top up", "give notice", "reclaim"]))
    def use_a_channel(self, dice, action):
        contract, sender = self.world.channels, dice.choice(self.rig.people)
        for id, channel in some(dice, self.model.channels.channels.items(), 3):
            closed = self.model.now > channel.closes_at
            if action == "top up":
                self.rig.pay(contract.top_up(id, 5000), 5000, sender, {"ChannelClosed": closed or channel.closing})
            elif action == "give notice":
                self.send(contract.give_notice(id), sender, {"NotOwner": sender != channel.owner}, invariant=3)
            else:
                self.send(contract.reclaim(id), sender, {"ChannelStillOpen": not closed}, invariant=3)
