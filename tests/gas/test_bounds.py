"""No history, gap or backlog takes a call past its bound. `BoundedChain` checks every transaction that is sent here."""

import random

import pytest
from eth_utils.crypto import keccak

from tests.gas.bounds import BoundedChain, bounds
from tests.gas.stage import LARGE_FLEET, UNITS, Stage, deliveries
from tests.harness import NO_LIMIT, reverts
from tests.harness.chain import address_of
from tidegate.chain.enums import Outcome

DAY = 86400
HASH = keccak(b"anything")
LONGEST_TEXTS = dict.fromkeys(["platform", "gpu", "region", "url"], "x" * 256)


class Crowded(Stage):
    """A pool that anyone may list in, with the largest fleet and a client who has prepaid."""

    def __init__(self, chain):
        super().__init__(
            chain, registry={"open_listing": True, "stake_per_node": "0", "max_offers": 1024}, **LARGE_FLEET
        )
        self.pay(self.queue.deposit(self.client, self.amount("$100000")), self.amount("$100000"), self.client)

    def list_offers(self, name, cents, **listing):
        """One for each price, each from a provider of its own. The dearest goes first, which spares the searches."""
        pool = self.allocator.address
        before = set(self.read(self.registry.ranked_offers(pool)))
        calls = [self.registry.list_offer(pool, self.listing(f"${price / 100}", **listing)) for price in sorted(cents)]
        providers = (address_of(f"{name} {number}") for number in range(len(calls)))
        self.chain.send_in_bulk(zip(reversed(calls), providers, strict=True), 500_000)
        listed = sorted(set(self.read(self.registry.ranked_offers(pool))) - before)
        assert len(listed) == len(calls)
        return listed

    def flood(self, count):
        before = self.read(self.queue.backlog()).waiting
        submit = self.queue.submit(HASH, UNITS, NO_LIMIT).data
        hundred, rest = (self.queue.multicall([submit] * times) for times in (100, count % 100))
        self.chain.send_in_bulk([(call, self.client) for call in [hundred] * (count // 100) + [rest]], 6_000_000)
        assert self.read(self.queue.backlog()).waiting == before + count

    def long_request(self):
        return self.send(self.queue.submit(HASH, 100_000, NO_LIMIT), self.client).value


class History:
    """Random calls, as the people around a pool might make them."""

    def __init__(self, pool, rng, offers, leases):
        self.pool, self.rng, self.offers, self.leases = pool, rng, offers, leases
        self.tickets, self.jobs = [1], []

    def step(self):
        steps = [self.wait, self.submit, self.submit_job, self.serve, self.serve, self.expire, self.scale, self.trade]
        self.rng.choice(steps)()

    def some(self, items, most):
        return self.rng.sample(items, self.rng.randint(0, min(most, len(items))))

    def wait(self):
        self.pool.skip(self.rng.choice([1, 59, 60, 301, 601, 2701, DAY, 400 * DAY]))
        self.pool.report_demand(self.rng.randrange(100), self.rng.randrange(10**5))

    def submit(self):
        if self.pool.read(self.pool.queue.backlog()).waiting < self.pool.settings.pools[0].intake.max_waiting:
            self.tickets.append(self.pool.submit(self.rng.choice([1, UNITS, 131_072])))

    def submit_job(self):
        self.jobs.append(self.pool.submit_job(self.rng.choice([1, 100, 100_000]), 10, self.rng.choice([3600, DAY])))
        if self.rng.random() < 0.2:
            self.pool.send(self.pool.queue.close_job(self.jobs.pop()), self.pool.client)

    def serve(self):
        pool = self.pool
        pool.rebalance()
        healthy = self.some(pool.open_leases(), 64)
        pool.skip(1)
        pool.attest(healthy)
        for lease in [lease for lease in healthy[:3] if pool.read(pool.allocator.standing(lease)).slots]:
            claimed = pool.claim(lease, self.rng.choice([1, 8, 256]), self.rng.choice([0, 1, 256]))
            self.tickets += claimed
            pool.deliver(lease, self.some(claimed, 16), outcome=self.rng.choice([Outcome.DELIVERED, Outcome.REFUSED]))

    def expire(self):
        self.pool.expire(self.some(self.tickets, 32))

    def scale(self):
        pool = self.pool
        pool.want_nodes(self.rng.randint(1, self.leases))
        pool.rebalance()
        leases = pool.open_leases()
        pool.attest([], self.some(leases, 8))
        pool.send(pool.allocator.collect_rent(self.some(leases, 8)), pool.stranger)
        pool.send(pool.allocator.release(self.some(leases, 8)), pool.stranger)
        for lease in self.some(pool.open_leases(), 1):
            pool.send(pool.allocator.decline(lease), pool.provider_of(lease))

    def trade(self):
        pool, offer = self.pool, self.rng.choice(self.offers)
        listing = pool.listing(f"${self.rng.randint(1, 9)}", capacity=self.rng.randint(1, 256))
        pool.send(pool.registry.update_offer(offer, listing), pool.read(pool.registry.provider_of(offer)))
        pool.send(pool.registry.correct_latency(offer, self.rng.randrange(5000)), pool.monitor)


@pytest.mark.parametrize(
    ("offers", "leases", "backlog"), [(1, 1, 0), (7, 16, 300), (1, 256, 2000), (1000, 256, 10_000)]
)
def test_a_random_history(offers, leases, backlog):
    rng = random.Random(f"{offers} {leases} {backlog}")
    with BoundedChain(offers, leases) as chain:
        pool = Crowded(chain)
        listed = pool.list_offers("provider", rng.choices(range(100, 1000), k=offers), capacity=-(-leases // offers))
        pool.configure("scaling", min_nodes=leases, max_nodes=leases)
        opened = pool.settle_fleet()
        assert len(opened) == leases
        pool.attest(rng.sample(opened, leases))
        pool.flood(backlog)
        history = History(pool, rng, listed, leases)
        history.serve()
        for _ in range(50):
            history.step()
        assert {"RequestQueue.submit", "RequestQueue.claim", "RequestQueue.expire"} <= chain.peaks.keys()


def test_the_worst_backlog():
    """A full lane of dead requests, behind dead retries and dead jobs."""
    with BoundedChain(offers=1, leases=1) as chain:
        pool = Crowded(chain)
        node = lease, keeper = pool.node("provider", slots=1024)
        pool.configure("scaling", max_nodes=1)
        for _ in range(4):
            pool.long_request()
        pool.flood(296)
        retries = [grant.id for grant in pool.take(node, 4).value]
        pool.take(node, 256)
        pool.flood(10_000 - 40)
        with reverts("LaneFull"):
            pool.request()
        for number in range(64):
            pool.submit_job(100_000, 10, 3600, pool.account(f"payer {number}"))
        pool.rebalance()
        pool.skip(601)
        pool.expire(retries)

        pool.skip(400 * DAY)
        pool.long_request()
        pool.submit_job(100_000, 10, client=pool.stranger)
        pool.skip(60)
        fee = pool.read(pool.queue.quote_inline(100_000, 0))
        inline = pool.pay(pool.queue.submit_inline(b"x" * 16_384, 100_000, 0, fee), fee, pool.stranger).value
        pool.settle_fleet()
        (lease,) = pool.open_leases()
        pool.attest([lease])
        node = lease, keeper
        granted = [grant.id for _ in range(12) for grant in pool.take(node, 1).value]
        assert inline in granted
        assert any(ticket >> 40 for ticket in granted), "claims got past the dead jobs"
        pool.send(pool.queue.deliver_inline(lease, inline, Outcome.DELIVERED, b"x" * 2048), keeper)
        chunks = pool.take(node, 256)
        assert len(chunks.value) == 256
        pool.send(pool.queue.deliver_and_claim(lease, deliveries(chunks), 256, 256), keeper)
        assert pool.expire(range(1, 257)).value == 256
        pool.send(pool.queue.withdraw(address_of("new"), 1), pool.client)
        pool.send(pool.allocator.withdraw(address_of("newer"), 1), pool.provider_of(lease))


def test_the_worst_market():
    """The largest fleet ends and opens leases at once, behind cheaper offers whose providers have too little stake."""
    with BoundedChain(offers=1000, leases=256) as chain:
        pool = Crowded(chain)
        staked = pool.list_offers("staked", [900] * 96) + pool.list_offers("small", [100], slots=2, capacity=176)
        for provider in map(pool.read, map(pool.registry.provider_of, staked)):
            chain.rpc("anvil_setBalance", provider, hex(10**18))
            pool.stake(provider, 1000)
        pool.configure("scaling", node_slots=4, min_nodes=248)
        pool.configure("leasing", max_changes=32)
        leases = pool.settle_fleet()
        assert len(leases) == 256
        for done in range(0, 256, 64):
            pool.attest(leases[done : done + 64])
        pool.configure("leasing", max_changes=8)
        pool.configure("serving", reserved_slots=2)
        cheap = pool.list_offers("unstaked", [100 + number // 2 for number in range(902)])
        pool.configure("registry", stake_per_node=1)
        for number in range(64):
            pool.submit_job(100_000, 10, DAY, pool.account(f"payer {number}"))

        # The newest leases have filled their offers, which go back into the ranking behind all the cheap ones.
        failed = leases[-16:]
        pool.send(pool.allocator.decline(failed.pop()), pool.provider_of(leases[-1]))
        for _ in range(3):
            pool.attest(leases[:49], failed)
        assert not any(pool.read(pool.allocator.standing(lease)).live for lease in failed)
        while len(set(failed) & set(pool.open_leases())) > 1:
            assert pool.send(pool.allocator.release(failed), pool.stranger).value == 1
        # With no money, it searches the offers once to grow and again to replace a small lease.
        for budget, opened in (({"per_day": 0, "cap": 0}, 0), ({}, 8)):
            with chain.isolated():
                pool.configure("budget", **budget)
                worst = pool.rebalance()
                assert [len(worst.named(event)) for event in ("LeaseEnded", "LeaseOpened")] == [1, opened]

        pool.stake(pool.provider, 10)
        dearest = pool.listing("$10", **LONGEST_TEXTS)
        last = pool.send(pool.registry.list_offer(pool.allocator.address, dearest), pool.provider).value
        pool.send(pool.registry.correct_latency(last, 1), pool.monitor)
        pool.send(pool.registry.withdraw_offer(last), pool.provider)
        pool.send(pool.registry.update_offer(cheap[0], dearest), address_of("unstaked 0"))


def test_the_worst_opening():
    """Sixteen leases end, and each that opens belongs at the far end of a long list of starting ones."""
    with BoundedChain(offers=25, leases=256) as chain:
        pool = Crowded(chain)
        pool.list_offers("running", [500] * 16)
        pool.want_nodes(16)
        pool.attest(pool.settle_fleet())
        pool.list_offers("starting", [400], capacity=240)
        pool.want_nodes(256)
        assert len(pool.settle_fleet()) == 240
        pool.list_offers("cheap", range(100, 108))
        pool.skip(601)
        worst = pool.rebalance()
        assert [len(worst.named(event)) for event in ("LeaseEnded", "LeaseOpened")] == [16, 8]


def test_the_largest_pool_rebalances_within_one_transaction():
    """EIP-7825 allows a transaction 2 ** 24 gas."""
    assert bounds(offers=1024, leases=256)["NodeAllocator.rebalance"](None) <= 2**24


def test_the_worst_attestation():
    """Each lease that starts belongs at the far end of the active list."""
    with BoundedChain(offers=1, leases=256) as chain:
        pool = Crowded(chain)
        leases = pool.starting_leases(256)[::-1]
        for done in range(0, 256, 64):
            assert len(pool.attest(leases[done : done + 64]).named("LeaseActivated")) == 64


@pytest.mark.parametrize("count", [1, 50])
def test_channels_that_pay_providers_for_the_first_time(count):
    with BoundedChain(offers=8, leases=8) as chain:
        pool = Stage(chain)
        leases = [pool.node(f"provider {number}")[0] for number in range(min(count, 8))]
        opening = pool.channels.open(pool.client, pool.gateway, HASH, DAY, 10**6)
        keys = [pool.pay(opening, 10**6, pool.client).value for _ in range(count)]
        pool.pay(pool.channels.top_up(keys[0], 1), 1, pool.client)
        payouts = [(pool.allocator.address, leases, [10**9] * len(leases))]
        assert pool.send(pool.channels.settle([(key, 1000) for key in keys], payouts), pool.gateway).value > 0
        pool.send(pool.channels.give_notice(keys[0]), pool.client)
        pool.skip(DAY)
        pool.send(pool.channels.reclaim(keys[0]), pool.stranger)
