"""Claims that lapse."""

import pytest

from tests.contracts.support import (
    DAY,
    FEE,
    HOUR,
    MINUTE,
    REFUND,
    backlog,
    chunk,
    keep_alive,
    lapse,
    owed,
    submit_many,
)
from tests.harness import reverts
from tidegate.chain.enums import Outcome


@pytest.fixture
def lease(world):
    return world.active_lease()


@pytest.fixture(params=["request", "chunk"])
def ticket(request, world):
    """The first of two in its lane."""
    if request.param == "request":
        return submit_many(world, 2)[0]
    return chunk(world.submit_job(2 * 64, units=1), 0)


def test_a_claim_lapses_only_after_its_time_limit(world, lease, ticket):
    world.claim(lease, most=1)
    keep_alive(world, world.ticket(ticket)[1].expiry - world.now)
    assert world.expire([ticket]).value == 0
    world.skip(1)
    receipt = world.expire([ticket, ticket]).check("Lapsed", id=ticket, lease=lease)
    assert (receipt.value, receipt.named("Ended")) == (1, [])
    holding = world.read(world.queue.get_holding(lease))
    assert (holding.interactive, holding.batch) == (0, 0)
    world.deliver(lease, [ticket]).check("DeliverySkipped", id=ticket)


def test_a_late_delivery_counts_until_someone_lapses_the_claim(world, lease, ticket):
    world.claim(lease, most=1)
    keep_alive(world, 20 * MINUTE)
    world.deliver(lease, [ticket]).check("Ended", outcome=Outcome.DELIVERED)


def test_the_claims_of_an_ended_lease_go_to_another_at_once(world, lease, ticket):
    other = world.active_lease(world.account("other"))
    world.claim(lease, most=1)
    world.send(world.allocator.decline(lease), world.provider)
    world.expire([ticket]).one("Lapsed")
    assert world.claim(other) == [ticket, ticket + 1]
    world.deliver(other, [ticket]).check("Ended", lease=other)
    assert owed(world, world.queue) == 0 < owed(world, world.queue, world.account("other"))


def test_a_lease_that_let_a_claim_lapse_claims_again_once_attested(world, lease):
    request = world.submit()
    world.claim(lease)
    keep_alive(world, 10 * MINUTE)
    world.expire([request])
    with reverts("LeaseCannotClaim"):
        world.claim(lease)
    keep_alive(world, 1)
    assert world.claim(lease) == [request]


@pytest.mark.parametrize("retries", [0, 2])
def test_it_goes_back_to_the_front_a_bounded_number_of_times(world, lease, ticket, retries):
    world.configure("serving", max_retries=retries)
    for attempt in range(1, retries + 2):
        assert owed(world, world.queue, world.client) == 0
        assert world.claim(lease, most=1) == [ticket]
        claim = world.ticket(ticket)[1]
        assert (claim.attempts, claim.retry_position) == (attempt, 0)
        receipt = lapse(world, [ticket])
    receipt.check("Ended", id=ticket, outcome=Outcome.ABANDONED).check("Refunded", payer=world.client)
    assert world.claim(lease) == [ticket + 1]


def test_a_claim_that_lapses_past_the_deadline_is_refunded(world, lease):
    request = world.submit()
    world.claim(lease)
    keep_alive(world, HOUR)
    world.expire([request]).check("Lapsed", id=request).check("Ended", outcome=Outcome.EXPIRED)
    assert owed(world, world.queue, world.client) == REFUND


def test_a_retry_is_live_to_its_last_second(world, lease):
    request = world.submit()
    lapse(world, world.claim(lease))
    keep_alive(world, world.ticket(request)[0].deadline - world.now)
    assert backlog(world).waiting == 1
    assert world.claim(lease) == [request]


def test_a_retry_goes_before_batch_work(world, lease):
    request = world.submit()
    lapse(world, world.claim(lease))
    job = world.submit_job(1)
    assert world.claim(lease) == [request, chunk(job, 0)]


def test_a_claim_goes_on_to_the_lane_once_the_last_retry_proves_dead(world, lease):
    world.submit()
    lapse(world, world.claim(lease))
    keep_alive(world, HOUR)
    assert [world.submit()] == world.claim(lease)


def test_retries_count_as_backlog_until_they_are_claimed(world, lease):
    submit_many(world, 3)
    world.submit_job(2 * 64, units=1)
    lapse(world, world.claim(lease))
    world.submit()
    assert (backlog(world).waiting, backlog(world).waiting_chunks) == (4, 2)
    assert len(world.claim(lease)) == 6
    assert (backlog(world).waiting, backlog(world).waiting_chunks) == (0, 0)


def test_a_dead_retry_rents_no_node(world, lease, ticket):
    world.claim(lease, most=1)
    lapse(world, [ticket])
    world.configure("scaling", min_nodes=0)
    world.chain.warp(world.ticket(ticket)[0].deadline + 1)
    assert world.decision().target == 0


def test_only_the_newest_retries_are_checked_against_their_deadlines(world):
    lease = world.active_lease(slots=20)
    submit_many(world, 35)
    lapse(world, world.claim(lease))
    world.skip(HOUR)
    assert backlog(world).waiting == 35 - 32


@pytest.mark.parametrize(("units", "seconds"), [(4096, 300), (4097, 300 + 246), (131_072, 300 + 7865)])
def test_a_long_request_gets_time_for_its_units_on_every_attempt(world, lease, units, seconds):
    world.configure("intake", request_lifetime=DAY)
    request = world.submit(units)
    for _ in range(2):
        world.claim(lease)
        assert world.ticket(request)[1].expiry == world.now + seconds
        lapse(world, [request])


def test_refunding_some_retries_loses_none_of_the_others(world, lease):
    old = submit_many(world, 3)
    keep_alive(world, 30 * MINUTE)
    young = submit_many(world, 2)
    world.claim(lease)
    lapse(world, [old[0], old[1], young[0], young[1], old[2]])
    keep_alive(world, 10 * MINUTE)
    assert world.expire(old).value == 3
    assert backlog(world).waiting == 2
    assert sorted(world.claim(lease)) == young
    world.deliver(lease, young)
    assert (owed(world, world.queue), owed(world, world.queue, world.client)) == (FEE, 3 * REFUND)


@pytest.mark.parametrize(("dead", "empty_claims"), [(8, 0), (9, 1), (17, 2)])
def test_dead_retries_are_passed_in_bounded_steps_that_let_no_batch_ahead(world, dead, empty_claims):
    lease = world.active_lease(slots=16)
    old = submit_many(world, dead)
    keep_alive(world, 30 * MINUTE)
    young = world.submit()
    world.claim(lease)
    lapse(world, [young, *old])
    keep_alive(world, 10 * MINUTE)
    job = world.submit_job(1)
    assert [world.claim(lease) for _ in range(empty_claims + 1)] == [[]] * empty_claims + [[young, chunk(job, 0)]]
    assert world.expire(old).value == dead


@pytest.mark.parametrize(("dead", "empty_claims"), [(8, 0), (9, 1)])
def test_dead_chunks_are_passed_in_bounded_steps_too(world, lease, dead, empty_claims):
    cancelled = world.submit_job(dead * 64, units=1)
    chunks = world.claim(lease)
    lapse(world, chunks)
    world.send(world.queue.close_job(cancelled), world.client)
    job = world.submit_job(1)
    assert [world.claim(lease) for _ in range(empty_claims + 1)] == [[]] * empty_claims + [[chunk(job, 0)]]
    assert world.expire(chunks).value == dead


@pytest.mark.parametrize(("inputs", "units", "seconds"), [(1, 1, 301), (64, 1000, 300 + 64 * 60), (64, 131_072, DAY)])
def test_a_chunks_time_limit_grows_with_its_units_on_every_attempt(world, lease, inputs, units, seconds):
    ticket = chunk(world.submit_job(inputs, units, lifetime=7 * DAY), 0)
    for _ in range(2):
        world.claim(lease)
        assert world.ticket(ticket)[1].expiry == world.now + seconds
        lapse(world, [ticket])
