"""How long an offer rests after a lease of it fails."""

import pytest

from tests.contracts.support import DAY, STAKE, best, deploy, release, shrink_to, update


def fail_once(world):
    """Returns how long the offer cools."""
    (lease,) = world.settle_fleet()
    event = world.send(world.allocator.decline(lease), world.provider).check("OfferCooling", offer=1)
    until = event.one("OfferCooling")["until"]
    length = until - world.now
    world.chain.warp(until - 1)
    assert best(world) == 0
    world.skip(1)
    return length


@pytest.fixture
def world():
    world = deploy(scaling={"min_nodes": 1})
    world.offer()
    return world


def test_it_doubles_up_to_its_maximum(world):
    world.configure("registry", max_cool_down_seconds=2000)
    assert [fail_once(world) for _ in range(5)] == [300, 600, 1200, 2000, 2000]


def test_any_run_of_failures_can_be_recorded(world):
    world.configure("registry", cool_down_seconds=1, max_cool_down_seconds=30 * DAY)
    assert [fail_once(world) for _ in range(30)] == [min(2**n, 30 * DAY) for n in range(30)]
    assert world.read(world.registry.get_offer(1)).failures == 24


def test_a_lease_that_serves_clears_the_record_but_a_cancelled_one_does_not(world):
    fail_once(world)
    world.settle_fleet()
    shrink_to(world, 0)
    world.configure("scaling", min_nodes=1)
    assert fail_once(world) == 600

    for _ in range(2):
        leases = world.settle_fleet()
        world.attest(leases)
        world.skip(DAY)
        release(world, leases)
        assert fail_once(world) == 300


def test_leases_that_fail_in_one_outage_count_once(world):
    update(world, 1, capacity=10)
    world.stake(world.provider, 9 * STAKE)
    world.configure("scaling", min_nodes=10)
    world.settle_fleet()
    world.skip(DAY)
    world.rebalance().check("OfferCooling", until=world.now + 300)


def test_an_outage_lasts_as_long_as_the_cool_down(world):
    update(world, 1, capacity=3)
    world.stake(world.provider, 2 * STAKE)
    world.configure("scaling", min_nodes=3)
    coolings = []
    for lease, wait in zip(world.settle_fleet(), (0, 299, 1), strict=True):
        world.skip(wait)
        coolings.append(len(world.send(world.allocator.decline(lease), world.provider).named("OfferCooling")))
    assert coolings == [1, 0, 1]


def test_changing_the_offer_does_not_end_it(world):
    world.send(world.allocator.decline(*world.settle_fleet()), world.provider)
    update(world, 1, price="$0.5")
    assert best(world) == 0


@pytest.mark.parametrize("withdraws", [True, False])
def test_nor_does_listing_it_again(world, withdraws):
    fail_once(world)
    world.send(world.allocator.decline(*world.settle_fleet()), world.provider)
    if withdraws:
        world.send(world.registry.withdraw_offer(1), world.provider)
    again = world.offer(price="$0.5")
    world.skip(599)
    assert best(world) == 0
    world.skip(1)
    receipt = world.send(world.allocator.decline(*world.settle_fleet()), world.provider)
    receipt.check("OfferCooling", offer=again, until=world.now + 1200)


def test_nor_does_withdrawing_it_just_before_each_failure(world):
    offer, waits = 1, []
    for _ in range(8):
        (lease,) = world.settle_fleet()
        world.send(world.registry.withdraw_offer(offer), world.provider)
        offer = world.offer()
        world.send(world.allocator.decline(lease), world.provider)
        waits.append(max(0, world.read(world.registry.get_offer(offer)).cools_until - world.now))
        world.skip(waits[-1])
    assert sum(waits) == 300 + 600 + 1200 + 2400


def test_other_providers_and_older_offers_keep_their_own_record(world):
    older = world.offer(price="$3")
    world.send(world.allocator.decline(*world.settle_fleet()), world.provider)
    assert best(world) == older
    assert world.offer(world.stranger, price="$2") == best(world)


def test_only_the_worst_offer_can_clear_what_new_ones_take_over(world):
    def serve():
        leases = world.settle_fleet()
        world.attest(leases)
        world.skip(DAY)
        release(world, leases)

    def taken_over():
        with world.chain.isolated():
            offer = world.read(world.registry.get_offer(world.offer()))
            return offer.failures, offer.cools_until

    world.offer(price="$11")
    for seconds in (300, 600):
        world.send(world.allocator.decline(*world.settle_fleet()), world.provider)
        world.skip(seconds)
    world.send(world.allocator.decline(*world.settle_fleet()), world.provider)
    until = world.now + 1200
    update(world, 2, price="$0.5")
    world.send(world.allocator.decline(*world.settle_fleet()), world.provider)
    world.skip(300)
    serve()
    assert taken_over() == (3, until)
    update(world, 2, price="$11")
    serve()
    assert taken_over() == (0, until)
