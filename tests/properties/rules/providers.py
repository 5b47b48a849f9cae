"""Providers and their keepers: honest ones, and ones that hoard, refuse, lie and walk away."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.properties.rules.base import CONDUCTS, Steps, dice, some
from tidegate.chain.enums import Reason

MOST_OFFERS = 8


class Providers(Steps):
    def listing(self, dice):
        return self.world.listing(
            self.price_scale * dice.choice([1000, 1000, 2000, dice.randint(1, 9000)]),
            slots=dice.choice([1, 2, 3, 4, 4, 8]),
            capacity=dice.choice([1, 2, 3, 24]),
            latency_ms=dice.choice([0, 0, 150, 2000]),
            min_seconds=dice.choice([0, 0, 45, 900, 7200]),
        )

    def list_offer(self, provider, listing, staked_nodes):
        registry, market = self.world.registry, self.market
        stake = staked_nodes * market.settings.stake_per_node
        self.rig.pay(registry.stake(stake), stake, provider)
        refused = {
            "NotApproved": not market.may_list(provider),
            "TooManyOffers": len(market.listed()) >= MOST_OFFERS,
            "StakeTooLow": market.free_stake(provider, more_offers=1) < 0,
        }
        self.send(registry.list_offer(self.world.allocator.address, listing), provider, refused)

    def decline(self, lease, sender):
        record = self.fleet.open.get(lease)
        allowed = record and self.market.acts_for(sender, record.provider)
        if allowed:
            self.fleet.forced[lease] = Reason.DECLINED
        refused = {"LeaseNotOpen": not record, "NotKeeper": not allowed}
        self.send(self.world.allocator.decline(lease), sender, refused, invariant=3)

    @rule(dice=dice, staked_nodes=st.sampled_from([24, 2, 0]))
    def list_an_offer(self, dice, staked_nodes):
        self.list_offer(dice.choice(self.rig.providers), self.listing(dice), staked_nodes)

    @precondition(lambda self: self.market.listed())
    @rule(dice=dice, action=st.sampled_from(["update", "update", "withdraw", "remove", "correct"]))
    def change_an_offer(self, dice, action):
        world, offer = self.world, dice.choice(self.market.listed())
        provider = self.market.offers[offer].provider
        call, sender = {
            "update": (world.registry.update_offer(offer, self.listing(dice)), provider),
            "withdraw": (world.registry.withdraw_offer(offer), provider),
            "remove": (world.registry.remove_offer(offer), world.curator),
            "correct": (world.registry.correct_latency(offer, dice.choice([0, 1, 5000])), world.monitor),
        }[action]
        self.send(call, sender)

    @rule(dice=dice)
    def unbond(self, dice):
        registry, provider = self.world.registry, dice.choice(self.rig.providers)
        early = self.model.now < self.market.providers[provider].unbonded_at
        self.send(registry.finish_unbonding(), provider, {"StillUnbonding": early}, invariant=3)
        free = self.market.free_stake(provider)
        amount = max(0, dice.choice([free, free + 1, free // 8, free // 8]))
        self.send(registry.start_unbonding(amount), provider, {"StakeTooLow": amount > free}, invariant=3)

    @rule(dice=dice)
    def name_a_keeper(self, dice):
        keeper = dice.choice([self.rig.keeper, *self.rig.providers])
        self.send(self.world.registry.set_keeper(keeper), dice.choice(self.rig.providers))

    @rule(dice=dice, conduct=st.sampled_from(CONDUCTS), rounds=st.integers(1, 12))
    def serve_work(self, dice, conduct, rounds):
        self.tend()
        for lease in some(dice, self.fleet.open, 2):
            for _ in range(rounds):
                self.serve(dice, lease, conduct)

    @rule(dice=dice, conduct=st.sampled_from(["honest", "erratic"]), rounds=st.integers(4, 25))
    def serve_while_both_lanes_wait(self, dice, conduct, rounds):
        self.submit_job(dice, 3000)
        for _ in range(8):
            self.submit(dice)
        for lease in self.working_leases(dice):
            for _ in range(rounds):
                self.submit(dice, self.world.client)
                self.serve(dice, lease, conduct)

    @precondition(lambda self: self.fleet.leases)
    @rule(dice=dice)
    def serve_on_any_lease(self, dice):
        """Leases that are starting, draining, struck or over, and other people's."""
        for lease in some(dice, list(self.fleet.leases)[-10:], 5):
            self.serve(dice, lease, "erratic")
            sender = dice.choice([self.world.stranger, self.rig.keeper, *self.rig.providers])
            if not self.market.acts_for(sender, self.fleet.leases[lease].provider):
                call = self.world.queue.deliver(lease, self.deliveries(dice, lease, "honest"))
                self.send(call, sender, {"NotKeeper": True}, invariant=2)

    @rule(dice=dice, times=st.integers(1, 4))
    def claim_and_go_silent(self, dice, times):
        for _ in range(times):
            self.tend()
            for lease in some(dice, self.fleet.open, 3):
                self.claim(lease, self.keeper_of(dice, lease), 20, 20)
            held = {id: ticket for id, ticket in self.queue.tickets.items() if ticket.lease}
            expiries = [ticket.expiry for ticket in held.values() if ticket.expiry >= self.model.now]
            self.rig.chain.warp(min(dice.choice(expiries or [self.model.now]) + 1, self.model.now + 400))
            self.expire(list(held)[:100], self.world.stranger)
            self.rig.chain.skip(1)

    @rule(dice=dice)
    def decline_a_lease(self, dice):
        for lease in self.any_leases(dice)[-2:]:
            self.decline(lease, dice.choice([self.rig.keeper, *self.rig.providers]))

    @rule(dice=dice)
    def release_leases(self, dice):
        self.release(self.any_leases(dice), dice.choice([self.world.stranger, *self.rig.providers]))

    @rule(dice=dice)
    def collect_rent(self, dice):
        leases = self.any_leases(dice)
        self.fleet.collect_rent(leases)
        self.send(self.world.allocator.collect_rent(leases), self.world.stranger, items=len(leases))
