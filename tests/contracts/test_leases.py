"""The life of a lease: Starting, Active, Draining, and then Released or Failed."""

import pytest

from tests.contracts.support import HOUR, MINUTE, PRICE, SECOND, keep_alive, release, shrink_to
from tests.harness import reverts
from tidegate.chain.enums import Reason, State


def standing(world, lease):
    return world.read(world.allocator.standing(lease))


def decline(world, lease, sender=None):
    return world.send(world.allocator.decline(lease), sender or world.provider)


def test_a_new_lease_records_its_terms(world):
    (lease,) = world.starting_leases(1, price=PRICE, slots=4, min_seconds=700)
    record = world.lease(lease)
    assert (record.state, record.offer, record.slots) == (State.STARTING, 1, 4)
    assert (record.price_per_hour, record.min_seconds) == (SECOND * HOUR, 700)
    assert (record.opened_at, record.expiry) == (world.now, world.now + 20 * MINUTE)
    assert (record.strikes, record.attested_at, record.paid_seconds, record.drained_at) == (0, 0, 0, 0)
    assert world.provider_of(lease) == world.provider
    assert standing(world, lease) == (0, 0, True)


def test_the_first_attestation_activates_and_each_one_extends(world):
    (lease,) = world.starting_leases(1)
    world.skip(20 * MINUTE)
    receipt = world.attest([lease]).check("LeaseActivated", lease=lease)
    receipt.check("Attested", monitor=world.monitor, healthy=[lease], unhealthy=[])
    assert world.state(lease) == State.ACTIVE
    assert world.lease(lease).expiry == world.now + 10 * MINUTE

    world.skip(10 * MINUTE)
    assert not world.attest([lease]).named("LeaseActivated")
    assert world.lease(lease).expiry == world.now + 10 * MINUTE
    assert standing(world, lease) == (8, world.now, True)


def test_a_shorter_term_takes_back_no_time_that_was_promised(world):
    lease = world.active_lease()
    expiry = world.lease(lease).expiry
    world.configure("leasing", term_seconds=200)
    world.attest([lease])
    assert world.lease(lease).expiry == expiry


def test_an_expired_lease_cannot_be_revived_and_anyone_may_release_it(world):
    lease = world.active_lease()
    attested_at = world.now
    world.skip(10 * MINUTE)
    assert release(world, [lease]).value == 0
    world.skip(1)
    world.attest([lease], [lease])
    assert standing(world, lease) == (0, attested_at, False)
    release(world, [lease]).check("LeaseEnded", lease=lease, state=State.RELEASED, reason=Reason.EXPIRED)
    assert release(world, [lease]).value == 0


def miss_the_start(world, lease):
    world.skip(20 * MINUTE)
    assert world.rebalance().value == 0
    world.skip(1)
    return release(world, [lease])


def fail_health_checks(world, lease):
    world.attest([lease])
    world.attest(unhealthy=[lease])
    world.attest(unhealthy=[lease])
    assert world.state(lease) == State.ACTIVE
    return world.attest(unhealthy=[lease]).check("Attested", healthy=[], unhealthy=[lease])


def expire_after_a_strike(world, lease):
    world.attest([lease], [lease])
    world.skip(10 * MINUTE + 1)
    return release(world, [lease])


@pytest.mark.parametrize(
    ("fail", "reason"),
    [
        (miss_the_start, Reason.MISSED_START),
        (decline, Reason.DECLINED),
        (fail_health_checks, Reason.UNHEALTHY),
        (expire_after_a_strike, Reason.UNHEALTHY),
    ],
)
def test_a_failed_lease_is_replaced_from_the_next_best_offer(world, fail, reason):
    (lease,) = world.starting_leases(1, price="$1")
    world.offer(price="$3")
    next_best = world.offer(price="$2")
    fail(world, lease).check("LeaseEnded", lease=lease, state=State.FAILED, reason=reason)
    assert not standing(world, lease)[2]
    world.rebalance().check("LeaseOpened", offer=next_best)


def test_one_rebalance_ends_overdue_leases_in_every_state_and_replaces_them(world):
    world.active_leases(3)
    shrink_to(world, 2)
    world.starting_leases(1)
    world.offer(price="$5", capacity=3)
    world.skip(HOUR)
    receipt = world.rebalance()
    assert (len(receipt.named("LeaseEnded")), len(receipt.named("LeaseOpened")), receipt.value) == (4, 3, 7)


def test_a_healthy_check_clears_the_strikes(world):
    lease = world.active_lease()
    for _ in range(3):
        world.attest(unhealthy=[lease, lease])
        assert world.lease(lease).strikes == 2
        world.attest([lease])
    assert world.state(lease) == State.ACTIVE


def test_a_node_that_is_still_loading_gets_no_strike(world):
    (lease,) = world.starting_leases(1)
    world.attest(unhealthy=[lease] * 3)
    assert (world.state(lease), world.lease(lease).strikes) == (State.STARTING, 0)


def test_stale_ids_block_no_batch(world):
    ended, healthy, unhealthy = world.active_leases(3)
    decline(world, ended)
    before = world.lease(ended)
    world.skip(MINUTE)
    world.attest([0, ended, 99, healthy], [0, ended, 99, unhealthy])
    world.send(world.allocator.collect_rent([0, ended, 99]), world.stranger)
    assert release(world, [0, ended, 99]).value == 0
    assert (world.lease(ended), world.state(99)) == (before, State.NONE)
    assert world.lease(healthy).attested_at == world.now
    assert world.lease(unhealthy).strikes == 1


def test_only_the_provider_or_its_keeper_declines_an_open_lease(world):
    lease = world.active_lease()
    keeper = world.account("keeper")
    with reverts("NotKeeper", lease=lease, caller=keeper):
        decline(world, lease, keeper)
    world.send(world.registry.set_keeper(keeper), world.provider)
    decline(world, lease, keeper)
    for closed in (lease, 99):
        with reverts("LeaseNotOpen", lease=closed):
            decline(world, closed)


class TestDraining:
    @pytest.fixture
    def lease(self, world):
        return world.active_lease()

    def test_it_waits_for_fast_lane_requests_and_claims_no_more(self, world, lease):
        world.submit()
        world.configure("scaling", min_nodes=0)
        world.deliver(lease, world.claim(lease))
        keep_alive(world, 20 * MINUTE)
        world.rebalance().check("LeaseDraining", lease=lease)
        assert standing(world, lease) == (0, world.now, True)
        with reverts("LeaseCannotClaim", lease=lease):
            world.claim(lease)
        world.skip(2 * MINUTE - 1)
        assert release(world, [lease]).value == 0
        world.skip(1)
        release(world, [lease]).check("LeaseEnded", state=State.RELEASED, reason=Reason.DRAINED)
        assert not standing(world, lease)[2]

    def test_its_keeper_need_not_wait(self, world, lease):
        assert release(world, [lease], world.provider).value == 0
        shrink_to(world, 0)
        assert release(world, [lease], world.provider).value == 1

    def test_declining_a_drained_lease_is_no_failure(self, world, lease):
        shrink_to(world, 0)
        decline(world, lease).check("LeaseEnded", state=State.RELEASED, reason=Reason.DRAINED)

    def test_an_idle_one_is_not_renewed(self, world, lease):
        expiry = world.lease(lease).expiry
        shrink_to(world, 0)
        keep_alive(world, MINUTE)
        assert world.lease(lease).expiry == expiry

    def test_it_can_still_fail_its_health_checks(self, world, lease):
        shrink_to(world, 0)
        world.attest(unhealthy=[lease] * 3).check("LeaseEnded", state=State.FAILED)
        assert world.fleet() == (0, 0, 0, 0, 1)

    @pytest.mark.parametrize("batch", [False, True])
    def test_work_in_flight_is_never_cut(self, world, lease, batch):
        world.submit_job(1) if batch else world.submit()
        tickets = world.claim(lease)
        keep_alive(world, 20 * MINUTE)
        shrink_to(world, 0)
        world.run(HOUR)
        assert release(world, [lease], world.provider).value == 0
        assert world.state(lease) == State.DRAINING
        world.deliver(lease, tickets).one("Ended")
        world.rebalance().check("LeaseEnded", reason=Reason.DRAINED)
