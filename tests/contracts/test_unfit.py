"""Offers that can't be taken hold nothing up, and leases that no longer fit are replaced."""

import pytest

from tests.contracts.support import DAY, FEE, HOUR, MINUTE, PRICE, SECOND, deploy, keep_alive, owed, release, shrink_to
from tidegate.chain.enums import Reason, State


def crowded(unfit):
    """Six running leases, whose offers rank behind `unfit` others with too long a minimum term."""
    world = deploy(registry={"max_offers": 1024, "stake_per_node": "0"})
    for _ in range(6):
        world.active_lease(price=PRICE)
    for price in range(unfit, 0, -1):
        call = world.registry.list_offer(world.allocator.address, world.listing(price, min_seconds=DAY))
        world.send(call, world.provider)
    return world


class TestBehindUnfitOffers:
    """A call stops ending leases once it has passed 512 offers to put theirs back."""

    @pytest.fixture(scope="class")
    def markets(self):
        return {unfit: crowded(unfit) for unfit in (255, 256)}

    @pytest.fixture(params=[(255, 3), (256, 2)], ids=["just under", "at the limit"])
    def case(self, request, markets):
        unfit, at_a_time = request.param
        with markets[unfit].chain.isolated():
            yield markets[unfit], at_a_time

    def test_rebalance_ends_a_few_at_a_time_and_opens_as_many_as_ever(self, case):
        world, at_a_time = case
        world.skip(HOUR)
        receipt = world.rebalance()
        assert [len(receipt.named(event)) for event in ("LeaseEnded", "LeaseOpened")] == [at_a_time, at_a_time]
        world.settle_fleet()
        assert sorted(world.open_leases()) == [7, 8, 9, 10, 11, 12]
        assert shrink_to(world, 0).value == at_a_time

    def test_so_does_release(self, case):
        world, at_a_time = case
        world.skip(HOUR)
        assert release(world, [6, 5, 4, 3, 2, 1]).value == at_a_time

    def test_every_lease_that_a_monitor_fails_stops_at_once(self, case):
        world, at_a_time = case
        keep_alive(world, 100)
        world.rebalance()
        world.skip(50)
        failed = [6, 5, 4, 3]
        assert len(world.attest([1, 2], failed * 4).named("LeaseEnded")) == at_a_time
        assert [world.read(world.allocator.standing(lease)).live for lease in [1, *failed]] == [True] + [False] * 4
        assert world.lease(3).expiry == world.now - 1
        reasons = [event["reason"] for event in world.rebalance().named("LeaseEnded")]
        assert reasons == [Reason.UNHEALTHY] * (4 - at_a_time)
        assert owed(world, world.allocator) == 4 * 100 * SECOND

    def test_opening_many_leases_passes_them_once(self, markets):
        def gas(world, count):
            with world.chain.isolated():
                for _ in range(count):
                    world.offer(price=PRICE)
                receipt = shrink_to(world, 6 + count)
                assert receipt.value == count
                return receipt.gas_used

        behind_many, behind_one = (gas(world, 8) - gas(world, 1) for world in (markets[256], crowded(1)))
        assert behind_many < 1.05 * behind_one


class TestRaisingReservedSlots:
    @pytest.fixture
    def world(self, world):
        """Leases 1 and 2 have no slot left for batch work. Lease 3 has one."""
        for slots in (2, 2, 3):
            world.active_lease(slots=slots, price=PRICE, min_seconds=HOUR // 2)
        world.configure("scaling", node_slots=1, min_nodes=7)
        world.configure("serving", reserved_slots=2)
        return world

    def drained_in_a_term(self, world):
        keep_alive(world, 10 * MINUTE + 1)
        receipt = world.rebalance()
        assert receipt.value == sum(event.name.startswith("Lease") for event in receipt.events)
        world.attest(world.settle_fleet())
        return [event["lease"] for event in receipt.named("LeaseDraining")]

    def test_small_leases_deliver_what_they_hold_and_serve_requests(self, world):
        world.configure("serving", reserved_slots=1)
        world.submit_job(200)
        held = world.claim(1)
        world.configure("serving", reserved_slots=3)
        assert len(world.deliver(1, held).named("Ended")) == len(held) == 2
        request = world.submit()
        assert world.claim(1) == [request]

    def test_they_are_replaced_one_a_term_and_paid_in_full(self, world):
        world.offer(world.stranger, slots=3, capacity=3, price=PRICE)
        assert [self.drained_in_a_term(world) for _ in range(3)] == [[2], [1], []]
        assert [world.state(lease) for lease in (1, 2, 3)] == [State.RELEASED, State.RELEASED, State.ACTIVE]
        assert owed(world, world.allocator) >= 2 * HOUR // 2 * SECOND
        world.submit_job(1000)
        assert all(world.claim(lease) for lease in world.open_leases())

    @pytest.mark.parametrize("max_nodes", [3, 8])
    def test_no_second_one_goes_while_replacements_fail_to_start(self, world, max_nodes):
        world.configure("scaling", min_nodes=3, max_nodes=max_nodes, node_slots=2)
        for price in ("$1", "$2"):
            world.offer(world.stranger, slots=3, capacity=3, price=price)
        for _ in range(90):
            world.skip(MINUTE)
            world.attest([1, 2, 3])
            world.settle_fleet()
        assert [world.state(lease) for lease in (1, 2, 3)] == [State.ACTIVE, State.RELEASED, State.ACTIVE]

    def test_one_that_has_expired_is_ended_and_the_next_is_drained(self, world):
        world.offer(slots=3, price=PRICE)
        world.configure("scaling", min_nodes=5)
        world.skip(10 * MINUTE)
        world.attest([1, 3])
        world.skip(1)
        world.rebalance().check("LeaseEnded", lease=2).check("LeaseDraining", lease=1)

    def test_none_is_drained_until_every_overdue_lease_has_ended(self, world):
        world.offer(slots=3, price="$0.1", capacity=18)
        world.configure("scaling", max_nodes=100, min_nodes=7 + 17 * 3)
        world.attest(world.settle_fleet())
        world.offer(slots=3, capacity=18)
        world.skip(10 * MINUTE)
        world.attest([1, 2, 3])
        world.skip(1)
        # Each target is just what is left after that call's endings.
        assert [len(shrink_to(world, slots).named("LeaseDraining")) for slots in (10, 7)] == [0, 1]

    def test_none_goes_while_another_still_drains(self, world):
        world.configure("serving", reserved_slots=1, claim_seconds=HOUR)
        world.submit_job(1)
        world.claim(2)
        world.configure("serving", reserved_slots=2)
        world.configure("scaling", min_nodes=3, max_nodes=3, node_slots=2)
        world.offer(slots=3, capacity=3, price=PRICE)
        assert [self.drained_in_a_term(world) for _ in range(2)] == [[2], []]

    def test_fees_that_did_not_pay_for_growth_do_not_count_again_for_a_replacement(self, world):
        world.offer(slots=3, price=PRICE)
        world.submit()
        world.deliver(3, world.claim(3))
        keep_alive(world, 10 * MINUTE + 1)
        world.configure("scaling", min_nodes=8)
        world.configure("budget", cap=25 * MINUTE * SECOND - FEE // 2 - 1)
        assert world.rebalance().check("FeesCollected", amount=FEE // 2).value == 0

    @pytest.mark.parametrize("obstacle", ["no offer", "no money", "pause"])
    def test_they_stay_while_nothing_could_take_their_place(self, world, obstacle):
        if obstacle != "no offer":
            world.offer(slots=3, price="$10", min_seconds=HOUR)
        if obstacle == "no money":
            world.configure("budget", cap="$12")
        world.send(world.allocator.set_paused(obstacle == "pause"), world.guardian)
        assert self.drained_in_a_term(world) == []
