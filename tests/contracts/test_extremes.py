"""The largest values that the settings allow survive being packed side by side into storage words."""

import pytest

from tests.contracts.support import DAY, HOUR, chunk, deploy, keep_alive, lapse, owed, shrink_to
from tests.harness import START_TIME, RevmChain
from tidegate.chain.enums import State

LATE = 2**32 - 40 * DAY
"""In the year 2105, so that times fill their 32 bits."""
DEAREST = 2**80 - 1


@pytest.fixture(params=[START_TIME, START_TIME + 1, LATE, LATE + 1])
def world(request):
    """At even and odd times, since a field that is a bit too wide reads its neighbour's lowest bit."""
    world = deploy(RevmChain(request.param), funds=2**90, budget={"cap": f"{2**90} wei"})
    world.configure("leasing", max_price_per_hour=DEAREST, max_min_seconds=DAY, max_strikes=10)
    return world


@pytest.mark.parametrize("slots", [1023, 1024])
def test_a_lease(world, slots):
    opened = world.now
    (lease,) = world.starting_leases(1, price=DEAREST, slots=slots, min_seconds=DAY - 1)
    world.skip(30)
    world.attest([lease], [lease] * 9)
    shrink_to(world, 0)
    world.send(world.allocator.collect_rent([lease]), world.stranger)
    expected = {
        "state": State.DRAINING,
        "strikes": 9,
        "used_fees": False,
        "slots": slots,
        "price_per_hour": DEAREST,
        "expiry": world.now + 600,
        "attested_at": world.now,
        "billed_from": opened,
        "reserved_seconds": 900 + DAY - 1,
        "offer": 1,
        "opened_at": opened,
        "paid_start_seconds": 30,
        "min_seconds": DAY - 1,
        "paid_seconds": 30,
        "drained_at": world.now,
    }
    assert world.lease(lease)._asdict() == expected

    world.skip(1)
    world.attest([lease])
    expected |= {"strikes": 0, "attested_at": world.now}
    assert world.lease(lease)._asdict() == expected

    world.skip(119)
    with world.chain.isolated():
        assert world.rebalance().value == 1
    world.skip(600)
    assert not world.read(world.allocator.standing(lease)).live
    world.rebalance()
    earned = 30 + DAY - 1
    expected |= {"state": State.RELEASED, "reserved_seconds": earned, "paid_seconds": earned}
    assert world.lease(lease)._asdict() == expected
    assert owed(world, world.allocator) == DEAREST * earned // HOUR


def test_the_longest_start_is_paid_in_full():
    world = deploy(
        leasing={"start_seconds": 4 * HOUR, "paid_start_seconds": 4 * HOUR}, intake={"request_lifetime": DAY}
    )
    (lease,) = world.starting_leases(1, min_seconds=HOUR - 1)
    world.skip(4 * HOUR)
    world.attest([lease])
    assert (world.lease(lease).paid_start_seconds, world.lease(lease).min_seconds) == (4 * HOUR, HOUR - 1)


def test_a_lease_drains_when_its_reserved_seconds_would_outgrow_their_field():
    term, most = 4 * HOUR, 2**29 - 1
    world = deploy(leasing={"term_seconds": term})
    lease = world.active_lease(price=1)
    attest, last = world.allocator.attest([lease], []), world.now + most - term
    while world.now < last:
        world.skip(min(term, last - world.now))
        world.send(attest, world.monitor)
    assert (world.state(lease), world.lease(lease).reserved_seconds) == (State.ACTIVE, most)
    world.skip(1)
    world.send(attest, world.monitor).one("LeaseDraining")
    assert (world.state(lease), world.lease(lease).reserved_seconds) == (State.DRAINING, most)


def test_a_request_through_ten_retries(world):
    world.configure("intake", max_units=2_000_000, request_lifetime=DAY)
    world.configure("serving", max_retries=10, claim_seconds=3, seconds_per_thousand_units=1)
    lease, deadline = world.active_lease(), world.now + DAY
    request = world.submit(units=2_000_000)
    for attempt in range(1, 11):
        world.claim(lease)
        expiry = world.now + 2003
        assert world.ticket(request)[1] == (request, lease, expiry, attempt, 0)
        lapse(world, [request])
        assert world.ticket(request) == (
            (world.client, deadline, 2_000_000, 1, 1, False, True),
            (request, 0, expiry, attempt, 1),
        )
    world.claim(lease)
    lapse(world, [request]).one("Refunded")
    assert world.ticket(request)[1]._replace(expiry=0) == (request, 0, 0, 11, 0)


def test_a_job_at_the_highest_prices(world):
    price = 2**64 - 1
    world.configure("intake", max_units=2_000_000, chunk_size=128, max_job_lifetime=30 * DAY)
    world.configure("terms", base_price=price, batch_price=price)
    lease = world.active_lease()
    job = world.submit_job(100_000, units=2_000_000, lifetime=30 * DAY)
    assert world.claim(lease, most=1) == [chunk(job, 0)]
    keep_alive(world, 1)
    world.deliver(lease, [chunk(job, 0)], served=128)
    assert owed(world, world.queue) == price * (1 + 128 * 2000) // 2
    world.send(world.queue.close_job(job), world.client)
    assert world.read(world.queue.get_job(job)).refunded == 100_000 - 128
