"""`rebalance` and the scale signal: which leases open, and which go."""

import pytest

from tests.contracts.support import HOUR, MINUTE, USD, deploy, keep_alive, owed, release, shrink_to
from tidegate.chain.enums import Cause, Level, Reason, Signal, State


def leases_in(receipt, event):
    return [each["lease"] for each in receipt.named(event)]


def test_the_signal_and_its_event_give_rate_level_target_and_fleet(world):
    world.offer(capacity=5)
    world.report_demand(300)
    decision = (6000, 6000, Level.HIGH, Signal.UP, 2, 0, Cause.NONE)
    assert world.read(world.allocator.signal()) == (decision, (0, 0, 0, 0, 0))

    receipt = world.rebalance().check("ScaleSignal", decision=decision, fleet=(2, 0, 0, 16, 2))
    assert receipt.value == 2

    world.attest([1])
    steady = (6000, 6000, Level.MEDIUM, Signal.MAINTAIN, 2, 0, Cause.NONE)
    world.rebalance().check("ScaleSignal", decision=steady, fleet=(1, 1, 0, 16, 2))


def test_starting_nodes_count_so_polling_launches_no_more(world):
    world.offer(capacity=16)
    world.report_demand(450)
    assert world.rebalance().value == 3
    for _ in range(10):
        world.skip(MINUTE)
        assert world.rebalance().value == 0


def test_the_caller_makes_no_difference(world):
    lease, _ = world.active_leases(2)
    shrink_to(world, 0)
    world.report_demand(450)
    world.offer(capacity=4)
    outcomes = []
    for caller in (world.stranger, world.provider, world.admin):
        with world.chain.isolated():
            outcomes.append(world.send(world.allocator.rebalance(), caller).events)
            assert world.state(lease) == State.DRAINING
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_one_request_survives_a_slow_start_and_the_pool_returns_to_zero(each_world):
    world = each_world
    world.offer()
    request = world.submit()
    (lease,) = world.settle_fleet()
    world.skip(15 * MINUTE)
    assert world.rebalance().value == 0
    world.attest([lease])
    assert world.claim(lease) == [request]
    world.deliver(lease, [request])
    world.run(15 * MINUTE)
    assert world.open_leases() == []
    assert owed(world, world.queue, world.client) == 0


def test_a_pool_scales_to_zero_with_no_transaction_but_rebalance():
    world = deploy(leasing={"term_seconds": HOUR})
    world.offer(capacity=3)
    world.report_demand(450)
    world.attest(world.settle_fleet())
    world.skip(20 * MINUTE)
    assert (world.decision().signal, world.decision().target) == (Signal.DOWN, 0)
    assert world.rebalance().value == 3
    assert world.fleet() == (0, 0, 3, 0, 3)
    world.skip(2 * MINUTE)
    assert world.rebalance().value == 3
    assert world.fleet() == (0, 0, 0, 0, 3)


def test_spares_stay_warm_without_demand():
    world = deploy(scaling={"spare_nodes": 2})
    world.offer(capacity=8)
    spares = world.settle_fleet()
    world.report_demand(150)
    assert len(spares) == 2
    assert len(world.settle_fleet()) == 1
    world.run(HOUR)
    assert world.open_leases() == spares


def test_steady_demand_gives_a_steady_fleet(world):
    world.offer(capacity=16)
    for _ in range(40):
        world.report_demand(170)
        world.settle_fleet()
        world.run(MINUTE)
    assert world.fleet() == (0, 4, 0, 32, 4)


def test_the_best_offers_go_first_each_up_to_its_capacity(world):
    dear, cheap, middle = (world.offer(price=price, capacity=2) for price in ("$3", "$1", "$2"))
    opened = shrink_to(world, 5).named("LeaseOpened")
    assert [event["offer"] for event in opened] == [cheap, cheap, middle, middle, dear]
    assert opened[-1].values == {"lease": 5, "offer": dear, "price_per_hour": 3 * USD, "slots": 8}


def test_a_node_with_twice_the_slots_counts_as_two(world):
    world.offer(slots=16, capacity=4)
    assert shrink_to(world, 3).value == 2
    assert world.rebalance().value == 0
    assert shrink_to(world, 2).value == 1


def test_each_call_makes_a_bounded_number_of_changes(world):
    world.offer(capacity=16)
    world.configure("leasing", max_changes=3)
    for nodes in (7, 0):
        world.configure("scaling", min_nodes=nodes)
        assert [world.rebalance().value for _ in range(4)] == [3, 3, 1, 0]


def test_cancelling_and_draining_share_that_bound(world):
    world.active_leases(4)
    world.starting_leases(2)
    world.configure("leasing", max_changes=3)
    assert (shrink_to(world, 0).value, world.fleet()[:3]) == (3, (0, 3, 1))


@pytest.mark.parametrize("state", ["starting", "active", "draining"])
def test_rebalancing_a_quiet_fleet_costs_no_more_when_it_is_large(state):
    def quiet_cost(count):
        world = deploy(leasing={"max_changes": 32})
        leases = world.starting_leases(count, price="$0.1")
        if state != "starting":
            world.attest(leases)
            keep_alive(world, 11 * MINUTE)
        if state == "draining":
            shrink_to(world, 0)
        world.rebalance()
        world.skip(1)
        return world.rebalance().gas_used

    assert quiet_cost(32) < 1.1 * quiet_cost(1)


def test_starting_nodes_go_before_running_ones_then_the_dearest_and_newest(world):
    middle, dear, cheap, newer_middle = (world.active_lease(price=price) for price in ("$2", "$3", "$1", "$2"))
    starting_dear, starting_cheap = (world.starting_leases(1, price=price)[0] for price in ("$0.2", "$0.1"))
    receipt = shrink_to(world, 0)
    assert leases_in(receipt, "LeaseEnded") == [starting_dear, starting_cheap]
    assert leases_in(receipt, "LeaseDraining") == [dear, newer_middle, middle, cheap]


def test_dearest_means_per_slot_even_for_tiny_prices(world):
    small = world.active_lease(price=3, slots=4)
    large = world.active_lease(price=5, slots=8)
    assert leases_in(shrink_to(world, 0), "LeaseDraining")[:2] == [small, large]


def test_the_order_of_attestation_does_not_change_which_lease_is_newest(world):
    leases = world.starting_leases(4)
    world.attest([3, 1, 4, 2])
    assert world.open_leases() == leases


def test_open_leases_lists_every_state(world):
    first, second = world.active_leases(2)
    shrink_to(world, 1)
    (third,) = world.starting_leases(1)
    ids, leases = world.read(world.allocator.open_leases())
    assert ids == [third, first, second]
    assert leases == [world.lease(lease) for lease in ids]


def test_a_long_run_of_overdue_leases_is_cleared_in_bounded_steps(world):
    world.configure("budget", cap="$1000")
    leases = world.starting_leases(40, price="$0.1")
    world.skip(20 * MINUTE + 1)
    assert release(world, leases[-1:]).value == 1
    assert [world.rebalance().value for _ in range(4)] == [16, 16, 7, 0]


@pytest.mark.parametrize("state", ["starting", "active", "draining"])
def test_rebalance_finds_each_overdue_lease_at_the_second_that_it_falls_due(world, state):
    world.configure("leasing", start_seconds=600, paid_start_seconds=0, drain_seconds=600)
    leases = []
    for price in ("$2", "$3", "$1"):
        leases += world.starting_leases(1, price=price) if state == "starting" else [world.active_lease(price=price)]
        if state == "draining":
            shrink_to(world, 0)
        world.skip(100)
    world.send(world.allocator.set_paused(True), world.guardian)
    for lease in leases:
        world.chain.warp(world.lease(lease).expiry - (state == "draining"))
        assert world.rebalance().value == 0
        world.skip(1)
        world.rebalance().check("LeaseEnded", lease=lease)


def test_a_draining_lease_that_expires_first_is_ended_then(world):
    world.active_lease()
    world.rebalance()
    world.skip(590)
    shrink_to(world, 0)
    world.skip(11)
    world.rebalance().check("LeaseEnded", reason=Reason.EXPIRED)


def test_a_shorter_drain_time_applies_to_leases_that_are_draining(world):
    world.active_lease()
    shrink_to(world, 0)
    world.rebalance()
    world.configure("leasing", drain_seconds=0)
    world.rebalance().check("LeaseEnded", reason=Reason.DRAINED)


def test_an_expired_lease_beyond_the_sweep_is_ended_and_not_drained(world):
    world.active_leases(18, price="$0.2")
    cheapest = world.active_lease(price="$0.1")
    world.skip(500)
    world.attest([2, cheapest])
    world.skip(101)
    receipt = shrink_to(world, 0)
    assert (len(receipt.named("LeaseEnded")), leases_in(receipt, "LeaseDraining")) == (17, [2, cheapest])


def test_leases_of_different_sizes_go_only_while_the_rest_are_enough(world):
    _, large, small, _ = (world.active_lease(price="$1", slots=slots) for slots in (32, 16, 8, 4))
    world.configure("scaling", node_slots=4, min_nodes=9)
    assert leases_in(world.rebalance(), "LeaseDraining") == [4, small]
    assert world.fleet() == (0, 2, 2, 48, 4)
    assert world.open_leases() == [1, large, small, 4]


def test_an_overdue_lease_beyond_the_sweep_is_not_paid_as_cancelled(world):
    world.starting_leases(18, price="$0.1")
    world.skip(20 * MINUTE + 1)
    receipt = shrink_to(world, 0)
    assert [event["reason"] for event in receipt.named("LeaseEnded")] == [Reason.MISSED_START] * 18
    assert receipt.value == 18
    assert owed(world, world.allocator) == 0


class TestShortfall:
    def shortfall(self, world):
        """As `rebalance` reports it, which the view must then confirm."""
        reported = world.rebalance().one("ScaleSignal")["decision"]
        assert world.decision()[-2:] == reported[-2:]
        return reported[-2:]

    def test_too_few_offers(self, world):
        world.offer(capacity=2)
        world.configure("scaling", min_nodes=5)
        assert self.shortfall(world) == (3, Cause.OFFERS)

    def test_it_adds_to_the_demand_past_the_maximum(self, world):
        world.offer(capacity=2)
        world.report_demand(150 * 20)
        assert self.shortfall(world) == (18, Cause.OFFERS)

    def test_a_fleet_that_is_large_enough_has_none(self, world):
        world.active_leases(2)
        assert self.shortfall(world) == (0, Cause.NONE)

    def test_draining_leases_count_towards_the_maximum(self, world):
        world.active_leases(3, capacity=8)
        shrink_to(world, 1)
        world.configure("scaling", min_nodes=4, max_nodes=4)
        assert self.shortfall(world) == (2, Cause.CEILING)
        assert world.fleet() == (1, 1, 2, 16, 4)

    def test_a_pause_stops_new_leases_only(self, world):
        lease = world.active_lease(capacity=2)
        world.send(world.allocator.set_paused(True), world.guardian).check("PausedSet", paused=True)
        assert world.read(world.allocator.get_settings())[1] is True
        world.configure("scaling", min_nodes=2)
        assert self.shortfall(world) == (1, Cause.CEILING)
        world.run(HOUR)
        assert world.open_leases() == [lease]
        world.send(world.allocator.set_paused(False), world.guardian)
        assert world.rebalance().value == 1

    @pytest.mark.parametrize(
        ("acceptable", "refused"),
        [
            ({"price": 10 * USD}, {"price": 10 * USD + 1}),
            ({"min_seconds": HOUR}, {"min_seconds": HOUR + 1}),
            ({"slots": 2}, {"slots": 1}),
        ],
        ids=["price ceiling", "minimum term", "no slot left for batch"],
    )
    def test_offers_that_the_pool_will_not_take(self, world, acceptable, refused):
        world.offer(**refused)
        world.configure("scaling", min_nodes=1)
        assert self.shortfall(world) == (1, Cause.OFFERS)
        assert world.open_leases() == []
        offer = world.offer(**acceptable)
        world.rebalance().check("LeaseOpened", offer=offer)


def test_pools_share_a_registry_but_not_their_offers_or_demand():
    world = deploy(models=("small", "large"))
    other = world.deployment.pool("large")
    world.active_lease(capacity=2)
    assert world.read(other.allocator.model()) == "large"
    world.send(other.queue.report_demand(300, 0), world.gateway)
    assert world.read(other.allocator.signal())[0][-3:] == (2, 2, Cause.OFFERS)
    assert world.decision().target == 1
