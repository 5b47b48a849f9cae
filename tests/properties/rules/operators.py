"""The admin, guardian, curator, monitor and gateway, and the clock."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from tests.properties.model.verdict import require
from tests.properties.rules.base import CONDUCTS, Steps, dice, some

SECTIONS = ["terms", "intake", "serving", "scaling", "budget", "leasing", "registry"]


def _choices(section, scale, buckets):
    """Values for each setting. Limits are small, so that they are reached, and prices odd, so that they round."""
    prices = [1, 7, 499 * scale, 1013 * scale]
    return {
        "terms": {
            "base_price": [0, 3, 5003 * scale],
            "interactive_price": prices,
            "batch_price": prices,
            "booking_bps": [1, 333, 2500],
            "provider_bps": [1, 4999, 9000],
            "price_per_million_gas": [0, 30_011 * scale],
        },
        "intake": {
            "max_units": [1000, 5000, 5000, 2_000_000],
            "max_waiting": [3, 40, 1000, 1000],
            "request_lifetime": [10, 200, 2700, 86400],
            "max_jobs": [2, 16, 40],
            "chunk_size": [1, 3, 8, 128],
            "min_job_lifetime": [10, 600],
            "max_job_lifetime": [600, 30 * 86400],
        },
        "serving": {
            "reserved_slots": [0, 1, 1, 2],
            "batch_quota": [0, 0, 1, 2],
            "interactive_weight": [1, 2, 7, 100],
            "batch_weight": [0, 0, 1, 3, 30],
            "hold_multiple": [1, 2, 3],
            "max_retries": [0, 1, 2],
            "claim_seconds": [2, 30, 300],
            "seconds_per_thousand_units": [1, 1, 60],
        },
        "scaling": {
            "min_nodes": [0, 0, 1, 2],
            "max_nodes": [2, 5, 5, 24],
            "spare_nodes": [0, 0, 1],
            "node_slots": [2, 4, 8],
            "requests_per_node_hour": [10, 200, 3600],
            "units_per_node_hour": [0, 4_000_000],
            "headroom_bps": [0, 2000],
            "rate_buckets": [1, buckets // 2, buckets - 1],
            "backlog_seconds": [0, 900],
            "lead_seconds": [0, 900, 14400],
            "follow_profile": [False, True],
            "up_above": [0, 0, 50],
            "down_below": [0, 0, 10],
        },
        "budget": {
            "per_day": [0, 30_011 * scale, 10**7 * scale, 10**7 * scale],
            "cap": [1, 1500 * scale, 10**6 * scale, 10**6 * scale],
        },
        "leasing": {
            "max_price_per_hour": [1500 * scale, 10_000 * scale, 10_000 * scale],
            "max_min_seconds": [60, 86400, 86400],
            "start_seconds": [60, 1200],
            "paid_start_seconds": [0, 25, 60],
            "term_seconds": [40, 600, 3600],
            "drain_seconds": [0, 15, 40],
            "max_strikes": [1, 3],
            "max_changes": [1, 3, 8],
        },
        "registry": {
            "stake_per_node": [0, 1000 * scale, 3000 * scale],
            "unbonding_seconds": [1, 3600, 30 * 86400],
            "cool_down_seconds": [1, 60],
            "max_cool_down_seconds": [60, 900],
            "slash_bps": [0, 1000, 2000],
            "open_listing": [False, True],
        },
    }[section]


class Operators(Steps):
    def configure(self, dice, section, most=99):
        choices = _choices(section, self.price_scale, self.model.window.count)
        names = choices if most >= len(choices) else some(dice, choices, most)
        self.world.configure(section, **{name: dice.choice(choices[name]) for name in names})

    @rule(dice=dice, section=st.sampled_from(SECTIONS))
    def change_settings(self, dice, section):
        self.configure(dice, section, most=4)

    @rule(dice=dice, on_queue=st.booleans())
    def pause_or_resume(self, dice, on_queue):
        contract = self.world.queue if on_queue else self.world.allocator
        paused = not self.model.ledgers[contract.address].paused and dice.random() < 0.5
        self.send(contract.set_paused(paused), self.world.guardian)

    @rule(dice=dice)
    def move_treasury_money(self, dice):
        world, treasury = self.world, self.fleet.treasury
        if dice.random() < 0.6:
            world.fund(self.price_scale * dice.choice([1, 2000, 10**6]))
            return
        free = treasury.deposit + treasury.fees + self.queue.unswept
        amount = dice.choice([free, free + 1, free // 2, treasury.deposit])
        call = world.allocator.withdraw_treasury(world.admin, amount)
        self.send(call, world.admin, {"InsufficientFunds": amount > free}, invariant=1)

    @rule(dice=dice, approved=st.sampled_from([True, True, False]))
    def set_approval(self, dice, approved):
        call = self.world.registry.set_approval(dice.choice(self.rig.providers), approved)
        self.send(call, self.world.curator)

    @rule(dice=dice)
    def slash(self, dice):
        provider = dice.choice(self.rig.providers)
        most = self.market.slashable(provider)
        amount = dice.choice([most, most + 1, 1])
        refused = {
            "SlashedRecently": self.model.now < self.market.providers[provider].slashed_at + 86400,
            "OutOfRange": not 1 <= amount <= most,
        }
        self.send(self.world.registry.slash(provider, amount, "No."), self.world.monitor, refused, invariant=3)

    @rule(requests=st.sampled_from([1, 9, 200, 2**24 - 1]), units=st.sampled_from([0, 5000, 2**40 - 1]))
    def fake_demand(self, requests, units):
        self.world.report_demand(requests, units)

    @rule(days=st.integers(2, 3), requests=st.integers(1, 500))
    def repeat_demand_daily(self, days, requests):
        for day in range(days):
            self.world.report_demand(requests + day, 1000 * requests - day)
            self.rig.chain.skip(86400)

    @precondition(lambda self: self.model.channels.channels)
    @rule(dice=dice, times=st.integers(1, 4))
    def settle_channels(self, dice, times):
        world, channels = self.world, self.model.channels
        for _ in range(times):
            charges = [
                (id, dice.choice([0, channel.spent + 1 + channel.deposit // 9, channel.deposit + 1]))
                for id, channel in some(dice, 2 * list(channels.channels.items()), 6)
            ] + [(999, 1)]
            total = sum(channels.raises(world.gateway, charges).values())
            payouts, named = [], 0
            for _ in range(dice.randint(1, 2)):
                leases = [*self.any_leases(dice)[:3], 0]
                amounts = [dice.choice([0, total // 3, total, 2 * total + 1]) for _ in leases]
                payouts.append((world.allocator.address, leases, amounts))
                named += sum(amounts)
            call, refused = world.channels.settle(charges, payouts), {"PayoutsTooSmall": named < total}
            self.send(call, world.gateway, refused, items=len(charges) + 4 * len(payouts))

    @rule(dice=dice, times=st.integers(1, 3))
    def report_health(self, dice, times):
        unhealthy = self.any_leases(dice)[-3:]
        for _ in range(times):
            self.rig.chain.skip(dice.choice([0, 1, 20]))
            self.attest([id for id in self.any_leases(dice) if id not in unhealthy], unhealthy)

    @rule()
    def let_the_treasury_run_dry(self):
        self.tend()
        budget = self.fleet.treasury.per_day, self.fleet.treasury.cap
        self.send(self.world.allocator.set_budget((0, 0)), self.world.admin)
        for _ in range(4):
            self.rig.chain.skip(self.fleet.leasing.term_seconds // 2)
            self.tend()
        self.send(self.world.allocator.set_budget(budget), self.world.admin)

    @rule()
    def order_a_fleet_and_think_again(self):
        scaling = self.model.scaling
        for min_nodes in (scaling.max_nodes, scaling.min_nodes):
            self.world.configure("scaling", min_nodes=min_nodes)
            self.rebalance()
            self.rig.chain.skip(7)

    @precondition(lambda self: self.fleet.open)
    @rule()
    def reserve_every_slot_of_the_smallest_lease(self):
        before = self.queue.serving.reserved_slots
        self.world.configure("serving", reserved_slots=min(lease.slots for lease in self.fleet.open.values()))
        for _ in range(4):
            self.tend()
            self.rig.chain.skip(self.fleet.leasing.term_seconds // 2)
        self.world.configure("serving", reserved_slots=before)

    @rule(dice=dice)
    def rebalance_as_anyone(self, dice):
        chain, other = self.rig.chain, dice.choice([self.world.admin, self.rig.keeper, *self.rig.providers])
        with chain.isolated():
            outcome = chain.send(self.rig.rebalance, other).events
        require(8, outcome == self.rebalance_once().events, "the caller of `rebalance` made a difference")

    @rule()
    def rebalance_fully(self):
        self.rebalance()

    @rule(dice=dice, ticks=st.integers(3, 20), conduct=st.sampled_from(CONDUCTS))
    def run_the_pool(self, dice, ticks, conduct):
        step, rate = dice.choice([1, 12, 35, 250]), dice.choice([0, 1, 4])
        if rate:
            self.submit_job(dice, dice.randint(1, 400))
        for _ in range(ticks):
            self.rig.chain.skip(step)
            for _ in range(rate):
                self.submit(dice)
            self.tend()
            for lease in some(dice, self.fleet.open, 3):
                self.serve(dice, lease, conduct)

    @rule(seconds=st.sampled_from([1, 7, 60, 700, 3600, 86400, 40 * 86400]))
    def wait(self, seconds):
        self.rig.chain.skip(seconds)

    @rule(laps=st.integers(1, 2), ring=st.sampled_from(["window", "buckets", "hours"]))
    def wait_for_a_ring_to_come_round(self, laps, ring):
        window = self.model.window
        lengths = {"window": window.count * window.seconds, "buckets": 96 * window.seconds, "hours": 50 * 3600}
        self.rig.chain.skip(laps * lengths[ring])

    @rule(dice=dice, offset=st.sampled_from([0, 1, -1]))
    def wait_until_something_falls_due(self, dice, offset):
        edges = sorted({time for time in self.model.edges() if time > self.model.now})
        self.rig.chain.warp(dice.choice(edges[:6]) + offset)
