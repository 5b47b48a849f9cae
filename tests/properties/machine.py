"""The state machine: every rule, the comparison with the chain after each step, and the exit that ends each run."""

import sys

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant

from tests.harness import Mode
from tests.properties.model.verdict import require, require_equal
from tests.properties.rig import Rig
from tests.properties.rules.base import dice
from tests.properties.rules.clients import Clients
from tests.properties.rules.operators import SECTIONS, Operators
from tests.properties.rules.providers import MOST_OFFERS, Providers
from tests.properties.rules.tokens import Tokens

EXACT_RETRIES = 32
LONGEST_WAIT = 31 * 86400 + 1
"""The longest deadline or unbonding delay that the contracts allow, and then the longest claim."""


class PoolMachine(Clients, Providers, Operators, Tokens):
    def __init__(self, tally, token):
        super().__init__()
        self.tally, self.token, self.rig = tally, token, None

    @initialize(
        dice=dice,
        bucket_seconds=st.sampled_from([60, 1, 7, 3600]),
        bucket_count=st.sampled_from([20, 2, 5, 96]),
        price_scale=st.sampled_from([1, 10**9]),
    )
    def deploy(self, dice, bucket_seconds, bucket_count, price_scale):
        self.price_scale = price_scale
        # The first bucket is full and counts as released, so the default one would leave invariant 9 nothing to limit.
        cap = dice.choice([3000, 10**6]) * price_scale
        cap = f"{cap // 10**6}.{cap % 10**6:06} USDC" if self.token else f"{cap} wei"
        rig = Rig(
            self.tally,
            self.token,
            window={"bucket_seconds": bucket_seconds, "bucket_count": bucket_count},
            budget={"cap": cap},
            scaling={"rate_buckets": 1},
            registry={"max_offers": MOST_OFFERS},
            channel_notice_seconds=60,
        )
        self.attach(rig)
        for section in SECTIONS:
            self.configure(dice, section)
        self.world.fund(10**6 * price_scale)
        for provider in rig.providers:
            self.send(self.world.registry.set_approval(provider, True), self.world.curator)
            self.list_offer(provider, self.listing(dice), staked_nodes=24)
        self.list_offer(self.world.provider, self.world.listing(1400 * price_scale, slots=4, capacity=3), 3)

    @invariant()
    def balances_cover_what_is_owed(self):
        """1. Nobody makes gifts here, so they cover it exactly. The accounts' balances also check the shares of 2."""
        rig = self.rig
        for vault in rig.vaults:
            ledger, name = self.model.ledgers[vault.address], vault.artifact.name
            require_equal(1, f"the money in {name}", rig.wallet(vault.address), ledger.owed())
            found = [rig.read(vault, "balance_of", account) for account in rig.accounts]
            expected = [ledger.credit[account] for account in rig.accounts]
            require_equal(2 if ledger is self.queue else 1, f"what {name} owes to accounts", found, expected)

    @invariant()
    def inputs_end_once(self):
        """2."""
        queue, contract, read = self.queue, self.world.queue, self.rig.read
        require_equal(2, "the treasury's share", read(contract, "unswept_fees"), queue.unswept)
        for id in sorted(queue.touched)[:: len(queue.touched) // 12 + 1]:
            (request, claim), ticket = read(contract, "get_ticket", id), queue.tickets.get(id)
            require_equal(2, f"whether ticket {id} is open", request.open, ticket is not None)
            if ticket:
                found = request.payer, request.deadline, request.inputs, claim.lease
                expected = ticket.order.payer, ticket.order.deadline, ticket.inputs, ticket.lease
                require_equal(2, f"ticket {id}", found, expected)
        queue.touched.clear()
        for id in queue.open_jobs[:1]:
            self.check_job(id)

    @invariant()
    def backlog_is_the_live_work(self):
        """8: dead entries rent no nodes."""
        queue, backlog = self.queue, self.rig.read(self.world.queue, "backlog")
        live = len(queue.first_claims()) + len(queue.live_retries(False)), len(queue.live_retries(True))
        if len(queue.retries) <= EXACT_RETRIES:
            require_equal(8, "the work that waits", (backlog.waiting, backlog.waiting_chunks), live)

    @invariant()
    def window_is_a_plain_count(self):
        """7."""
        window, now, scaler = self.model.window, self.model.now, self.world.scaler
        for is_batch in (False, True):
            require_equal(7, "the window", self.rig.read(scaler, "window", is_batch), window.loads(now, is_batch))
        forecast = window.forecast(now + self.model.scaling.lead_seconds)
        require_equal(7, "the forecast", self.rig.read(scaler, "forecast"), forecast)
        self.model.seen["demand forecast"] += any(forecast)

    @invariant()
    def rent_stays_within_fees_and_budget(self):
        """9, from the chain's own leases and payments; and that those leases are the model's."""
        treasury, allocator = self.fleet.treasury, self.world.allocator
        leases = dict(zip(*self.rig.read(allocator, "open_leases"), strict=True))
        committed = sum(
            lease.price_per_hour * lease.reserved_seconds // 3600 - lease.price_per_hour * lease.paid_seconds // 3600
            for lease in leases.values()
        )
        limit = treasury.fees_ever + min(treasury.released_ever, treasury.funded_ever)
        require(9, treasury.rent_paid_ever + committed <= limit, "rent passed the fees and the budget")
        purse, _ = self.rig.read(allocator, "treasury")
        expected = treasury.allowance, treasury.deposit, treasury.fees + self.queue.unswept
        require_equal(9, "the purse", (purse.allowance, purse.deposit, purse.fees), expected)
        found, expected = (
            {id: (lease.state, lease.offer, lease.expiry, lease.strikes) for id, lease in each.items()}
            for each in (leases, self.fleet.open)
        )
        require_equal(8, "the fleet", found, expected)

    def check_job(self, id):
        job, order = self.rig.read(self.world.queue, "get_job", id), self.queue.jobs[id]
        expected = order.unclaimed, order.served, order.refunded
        require_equal(2, f"the progress of job {id}", (job.unclaimed, job.served, job.refunded), expected)

    def teardown(self):
        if self.rig and sys.exception() is None:
            self.everyone_leaves()

    def everyone_leaves(self):
        """3. From whatever state the run ended in, with both pauses on and each account on its own."""
        world, rig = self.world, self.rig
        for contract in (world.queue, world.allocator):
            self.send(contract.set_paused(True), world.guardian)
        rig.puppet.behave(Mode.REVERT)
        stakers = list(self.market.providers)
        for provider in stakers:
            self._stop_providing(provider)
        for id, channel in self.model.channels.channels.items():
            self.send(world.channels.give_notice(id), channel.owner, invariant=3)
        rig.chain.skip(LONGEST_WAIT)
        for provider in stakers:
            self.send(world.registry.finish_unbonding(), provider, invariant=3)
        for client in rig.clients:
            self._take_refunds(client)
        for vault in rig.vaults:
            for account in rig.accounts:
                if amount := self.model.ledgers[vault.address].credit[account]:
                    self.withdraw(vault, account, amount, to=rig.keeper)

        treasury = self.fleet.treasury
        left = [rig.wallet(vault.address) for vault in rig.vaults]
        require_equal(3, "the money left behind", left, [self.queue.unswept, treasury.deposit + treasury.fees, 0, 0])
        for id in self.queue.jobs:
            self.check_job(id)

    def _stop_providing(self, provider):
        registry = self.world.registry
        for offer in self.market.listed(provider):
            self.send(registry.withdraw_offer(offer), provider, invariant=3)
        for lease in self.fleet.kept_by(provider):
            self.decline(lease, provider)
        self.send(registry.start_unbonding(self.market.providers[provider].stake), provider, invariant=3)

    def _take_refunds(self, client):
        world, queue = self.world, self.queue
        tickets = [id for id, ticket in queue.tickets.items() if ticket.order.payer == client]
        for start in range(0, len(tickets), 50):
            self.expire(tickets[start : start + 50], client, invariant=3)
        for job in [job for job in queue.open_jobs if queue.jobs[job].payer == client]:
            self.close_job(job, client)
        for id, channel in self.model.channels.channels.items():
            if channel.owner == client:
                self.send(world.channels.reclaim(id), client, invariant=3)
