"""An honest provider profits, and serving pays better than idling or refusing. Gas is from anvil's receipts.

Default settings, the native coin at $3,000, and gas at 0.01 gwei, as on a roll-up. A node costs its provider
$1.00 an hour from the moment that its lease opens, takes 5 minutes to start, and is offered at $1.20.
"""

import pytest

from tests.harness import AnvilChain, World, fixture_artifact
from tidegate.chain.enums import Outcome, State

GAS_PRICE = 10**7
NODE_COST, NODE_PRICE, START_MINUTES = "$1.00", "$1.20", 5
BURSTS = {0: 40, 1: 25, 7: 3, 12: 1, 50: 1, 56: 60, 58: 10}
"""Requests by minute. The pool falls to zero in between."""
MINUTES = 110


class Provider:
    """Pays for every transaction of its own, and for the rebalancing that it needs."""

    def __init__(self, world, outcome):
        self.world, self.outcome = world, outcome
        self.gas = self.node_minutes = 0

    def send(self, call):
        receipt = self.world.send(call, self.world.provider)
        self.gas += receipt.gas_used
        return receipt

    def tend_fleet(self):
        world = self.world
        if world.read(world.allocator.rebalance()):
            self.send(world.allocator.rebalance())
        self.node_minutes += len(world.open_leases())

    def serve(self, lease):
        world, held = self.world, []
        while self.outcome is not None and (held or world.read(world.queue.backlog()).waiting):
            served = int(self.outcome == Outcome.DELIVERED)
            deliveries = [world.delivery(grant.id, self.outcome, served) for grant in held]
            held = self.send(world.queue.deliver_and_claim(lease, deliveries, 16, 0)).value

    def profit(self):
        world = self.world
        before = world.wallet(world.provider)
        for contract in (world.queue, world.allocator):
            self.send(contract.withdraw(world.provider, world.read(contract.balance_of(world.provider))))
        income = world.wallet(world.provider) - before
        return income - self.gas * GAS_PRICE - self.node_minutes * world.amount(NODE_COST) // 60


def profit(world, outcome, monitor_notices):
    """Of a provider that ends each request with `outcome`, or claims nothing if that is None."""
    provider = Provider(world, outcome)
    with world.chain.isolated():
        for minute in range(MINUTES):
            for _ in range(BURSTS.get(minute, 0)):
                world.submit()
            provider.tend_fleet()
            for lease, record in zip(*world.read(world.allocator.open_leases()), strict=True):
                if world.now < record.opened_at + START_MINUTES * 60:
                    continue
                caught = monitor_notices and record.state == State.ACTIVE
                world.attest(*([[], [lease]] if caught else [[lease], []]))
                if world.state(lease) == State.ACTIVE:
                    provider.serve(lease)
            world.skip(60)
        for lease in world.open_leases():
            provider.send(world.allocator.decline(lease))
        return provider.profit()


@pytest.fixture(scope="module")
def world():
    with AnvilChain() as chain:
        world = World(chain)
        world.offer(price=NODE_PRICE, capacity=4)
        yield world


@pytest.fixture(scope="module")
def honest_profit(world):
    return profit(world, Outcome.DELIVERED, monitor_notices=False)


def test_an_honest_provider_profits_on_bursty_traffic_gas_included(honest_profit):
    assert honest_profit > 0


@pytest.mark.parametrize("monitor_notices", [True, False], ids=["caught", "unnoticed"])
@pytest.mark.parametrize("outcome", [None, Outcome.REFUSED], ids=["idles", "refuses"])
def test_it_earns_more_than_one_that_does_not_serve(world, honest_profit, outcome, monitor_notices):
    assert profit(world, outcome, monitor_notices) < honest_profit


def test_the_share_of_even_a_lone_request_covers_its_gas(world):
    with world.chain.isolated():
        lease = world.active_lease()
        provider = Provider(world, Outcome.DELIVERED)
        # Around the ring once, so that storage is in its steady state.
        for _ in range(256):
            world.submit()
        provider.serve(lease)
        earned, gas = world.read(world.queue.balance_of(world.provider)), provider.gas
        world.submit()
        provider.serve(lease)
        assert world.read(world.queue.balance_of(world.provider)) - earned > (provider.gas - gas) * GAS_PRICE


@pytest.mark.parametrize("size", [1, 300, 1280, 2048])
def test_answering_a_contract_pays_better_than_refusing_it(world, size):
    def profit_from(outcome, text):
        with world.chain.isolated():
            lease = world.active_lease()
            oracle = world.chain.deploy(fixture_artifact("Oracle"), world.queue.address, sender=world.client)
            world.pay(world.queue.deposit(oracle.address, 10**15), 10**15, world.client)
            world.send(oracle.ask("Why?"), world.client)
            (request,) = world.claim(lease)
            receipt = world.send(world.queue.deliver_inline(lease, request, outcome, text), world.provider)
            return world.read(world.queue.balance_of(world.provider)) - receipt.gas_used * GAS_PRICE

    assert profit_from(Outcome.DELIVERED, b"x" * size) > profit_from(Outcome.REFUSED, b"")
