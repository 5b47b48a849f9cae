"""A provider that fakes demand and takes it back earns no rent, and an honest one loses none."""

import pytest

from tests.contracts.support import HOUR, MINUTE, PRICE, SECOND, owed, purse, shrink_to
from tidegate.chain.enums import Reason, Signal, State


def open_for_a_cancelled_job(world, inputs=41_000):
    job = world.submit_job(inputs, units=1, lifetime=HOUR, client=world.provider)
    leases = world.settle_fleet()
    world.send(world.queue.close_job(job), world.provider)
    return leases


def open_for_requests_left_to_die(world):
    for _ in range(21):
        world.submit(131_072, world.provider)
    return world.settle_fleet()


def open_for_reported_demand(world):
    world.report_demand(2400)
    return world.settle_fleet()


@pytest.mark.parametrize("fake", [open_for_a_cancelled_job, open_for_requests_left_to_die, open_for_reported_demand])
@pytest.mark.parametrize("waited", [15 * MINUTE, 20 * MINUTE])
def test_nodes_that_never_start_earn_nothing(world, fake, waited):
    world.offer(price="$1.20", capacity=16)
    world.configure("scaling", max_nodes=16)
    world.skip(MINUTE)
    deposit, leases = purse(world).deposit, fake(world)
    assert len(leases) == 16
    for seconds in (waited, HOUR):
        world.skip(seconds)
        world.settle_fleet()
    assert {world.state(lease) for lease in leases} == {State.FAILED}
    assert (owed(world, world.allocator), purse(world).deposit) == (0, deposit)


def test_a_start_whose_demand_has_gone_is_paid_once_it_is_up_and_then_goes(world):
    world.offer(price=PRICE)
    (lease,) = open_for_a_cancelled_job(world, inputs=1)
    world.skip(5 * MINUTE)
    assert (world.rebalance().value, world.decision().signal) == (0, Signal.MAINTAIN)
    world.attest([lease])
    world.rebalance().check("LeaseDraining", lease=lease)
    world.send(world.allocator.release([lease]), world.provider)
    assert owed(world, world.allocator) == 5 * MINUTE * SECOND


def test_running_nodes_go_meanwhile_but_none_in_favour_of_a_start(world):
    world.configure("scaling", min_nodes=2)
    world.skip(1)
    world.offer(capacity=16)
    leases = open_for_a_cancelled_job(world)
    world.attest(leases[:5])
    assert (world.rebalance().value, world.fleet()[:3]) == (3, (11, 2, 3))
    assert (world.rebalance().value, world.decision().signal) == (0, Signal.MAINTAIN)


@pytest.mark.parametrize("change", ["policy", "schedule"])
def test_the_admins_change_cancels_and_pays_only_the_starts_that_it_finds(world, change):
    world.offer(price=PRICE)
    (lease,) = open_for_a_cancelled_job(world, inputs=1)
    world.skip(100)
    if change == "schedule":
        world.send(world.scaler.set_schedule([]), world.admin)
    receipt = shrink_to(world, 0) if change == "policy" else world.rebalance()
    receipt.check("LeaseEnded", lease=lease, reason=Reason.CANCELLED).check("RentPaid", amount=100 * SECOND)

    world.skip(1)
    assert open_for_a_cancelled_job(world, inputs=1)
    assert world.rebalance().value == 0
