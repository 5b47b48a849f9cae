"""What a lease earns, and the treasury and budget that pay for it."""

import pytest

from tests.contracts.support import (
    DAY,
    FEE,
    HOUR,
    MINUTE,
    PRICE,
    SECOND,
    USD,
    deploy,
    keep_alive,
    owed,
    purse,
    release,
    shrink_to,
    submit_many,
)
from tests.harness import reverts
from tidegate.chain.abi import ZERO_ADDRESS
from tidegate.chain.enums import Cause, Reason, State

OPENING_RENT = (15 + 10) * MINUTE * SECOND
"""A lease reserves the most start-up rent that it can earn, and one term."""


def seconds_paid(world):
    return owed(world, world.allocator) / SECOND


def collect(world, lease):
    return world.send(world.allocator.collect_rent([lease]), world.stranger)


def drain_and_release(world, lease):
    shrink_to(world, 0)
    return release(world, [lease], world.provider)


def earn_fees(world, amount):
    """Pays for a lease that never ran, so that all of it is the treasury's."""
    world.pay(world.allocator.pay_for_service([0], [amount]), amount, world.client)


class TestRent:
    def test_it_accrues_by_the_attested_second_and_can_be_withdrawn(self, each_world):
        world = each_world
        lease = world.active_lease(price=PRICE)
        keep_alive(world, 1000)
        world.skip(50)
        collect(world, lease).check("RentPaid", lease=lease, provider=world.provider, amount=1000 * SECOND)
        assert not collect(world, lease).events

        drain_and_release(world, lease).check("RentPaid", amount=50 * SECOND)
        before = world.wallet(world.provider)
        world.send(world.allocator.withdraw(world.provider, 1050 * SECOND), world.provider)
        assert world.wallet(world.provider) - before == 1050 * SECOND
        assert world.wallet(world.allocator) == purse(world).deposit == 1000 * USD - 1050 * SECOND

    def test_the_price_is_fixed_when_the_lease_opens(self, world):
        lease = world.active_lease(price=PRICE)
        world.send(world.registry.update_offer(1, world.listing("$9", slots=2)), world.provider)
        keep_alive(world, 100)
        world.send(world.registry.withdraw_offer(1), world.provider)
        keep_alive(world, 100)
        collect(world, lease)
        assert (seconds_paid(world), world.state(lease), world.lease(lease).slots) == (200, State.ACTIVE, 8)

    def test_frequent_collection_loses_nothing_to_rounding(self, world):
        lease = world.active_lease(price=1000)
        for _ in range(36):
            keep_alive(world, 1)
            collect(world, lease)
        assert owed(world, world.allocator) == 10

    def test_an_ended_lease_is_not_paid_again(self, world):
        lease = world.active_lease(price=PRICE)
        keep_alive(world, 100)
        drain_and_release(world, lease)
        collect(world, lease)
        assert seconds_paid(world) == 100

    def test_it_stops_at_the_expiry(self, world):
        lease = world.active_lease(price=PRICE)
        world.skip(DAY)
        release(world, [lease])
        assert seconds_paid(world) == 10 * MINUTE

    @pytest.mark.parametrize(("start", "paid"), [(100, 100), (900, 900), (1200, 900)])
    def test_start_up_rent_is_capped_and_due_from_the_first_attestation(self, world, start, paid):
        (lease,) = world.starting_leases(1, price=PRICE)
        world.skip(start)
        assert not collect(world, lease).events
        world.attest([lease])
        collect(world, lease)
        assert seconds_paid(world) == paid

    @pytest.mark.parametrize(("waited", "paid"), [(0, 0), (100, 100), (1200, 900)])
    def test_a_cancelled_start_earns_start_up_rent_but_no_minimum_term(self, world, waited, paid):
        world.starting_leases(1, price=PRICE, min_seconds=HOUR)
        world.skip(waited)
        shrink_to(world, 0).check("LeaseEnded", state=State.RELEASED, reason=Reason.CANCELLED)
        assert seconds_paid(world) == paid

    @pytest.mark.parametrize("waited", [100, 1201], ids=["declined", "missed"])
    def test_a_start_that_fails_earns_nothing(self, world, waited):
        (lease,) = world.starting_leases(1, price=PRICE)
        world.skip(waited)
        world.send(world.allocator.decline(lease), world.provider)
        assert (seconds_paid(world), purse(world).deposit) == (0, 1000 * USD)

    @pytest.mark.parametrize(("ran", "paid"), [(10, 100 + 1800), (2000, 100 + 2000)])
    def test_a_lease_that_ran_earns_at_least_its_minimum_term(self, world, ran, paid):
        (lease,) = world.starting_leases(1, price=PRICE, min_seconds=1800)
        assert purse(world).deposit == 1000 * USD - (900 + 1800) * SECOND
        keep_alive(world, 100)
        keep_alive(world, ran)
        drain_and_release(world, lease)
        assert seconds_paid(world) == paid

    def test_declining_forfeits_the_minimum_term(self, world):
        lease = world.active_lease(price=PRICE, min_seconds=1800)
        world.skip(70)
        world.send(world.allocator.decline(lease), world.provider)
        assert (seconds_paid(world), purse(world).deposit) == (70, 1000 * USD - 70 * SECOND)

    def test_an_unhealthy_lease_earns_up_to_its_last_good_check(self, world):
        lease = world.active_lease(price=PRICE, min_seconds=1800)
        keep_alive(world, 200)
        world.skip(90)
        world.attest(unhealthy=[lease] * 3)
        assert (seconds_paid(world), purse(world).deposit) == (200, 1000 * USD - 200 * SECOND)

    def test_one_call_collects_for_many_providers(self, world):
        other = world.account("other")
        leases = [world.active_lease(price=PRICE), world.active_lease(other, price="$7.2")]
        keep_alive(world, 10)
        world.send(world.allocator.collect_rent(leases), world.stranger)
        assert (seconds_paid(world), owed(world, world.allocator, other)) == (10, 20 * SECOND)


class TestBudget:
    def test_the_bucket_starts_full_and_refills_up_to_its_cap(self):
        world = deploy(budget={"per_day": "$8.64", "cap": "$2"})
        assert purse(world).allowance == 2 * USD
        world.starting_leases(1, price=PRICE)
        assert purse(world).allowance == 2 * USD - OPENING_RENT
        world.skip(1000)
        assert purse(world)[:2] == (2 * USD - OPENING_RENT + 1000 * 100, world.now)
        world.skip(DAY)
        assert purse(world).allowance == 2 * USD

    def test_frequent_calls_lose_no_budget_to_rounding(self, world):
        world.starting_leases(1, price=PRICE)
        world.configure("budget", per_day=DAY // 2)
        for _ in range(10):
            world.skip(1)
            world.rebalance()
        assert purse(world).allowance == 50 * USD - OPENING_RENT + 5

    def test_a_new_budget_applies_from_then_on(self, world):
        world.configure("budget", per_day=DAY)
        world.starting_leases(1, price=PRICE)
        world.skip(100)
        world.configure("budget", per_day=10 * DAY)
        world.skip(100)
        assert purse(world).allowance == 50 * USD - OPENING_RENT + 100 + 1000
        world.configure("budget", cap=7)
        assert purse(world).allowance == 7

    @pytest.mark.parametrize("scarce", ["bucket", "deposit"])
    @pytest.mark.parametrize(("missing", "leases"), [(0, 2), (1, 1)])
    def test_a_lease_opens_only_on_reserved_rent_even_below_the_minimum(self, scarce, missing, leases):
        money = 2 * OPENING_RENT - missing
        world = deploy(funds=money if scarce == "deposit" else "$1000")
        if scarce == "bucket":
            world.configure("budget", cap=money)
        world.offer(price=PRICE, capacity=5)
        receipt = shrink_to(world, 5)
        assert receipt.value == leases
        assert receipt.one("ScaleSignal")["decision"][-2:] == world.decision()[-2:] == (5 - leases, Cause.BUDGET)

    def test_fees_are_spent_after_the_bucket_and_beyond_it(self, world):
        world.configure("budget", per_day=0, cap=1000)
        earn_fees(world, OPENING_RENT)
        world.starting_leases(1, price=PRICE)
        money = purse(world)
        assert (money.allowance, money.deposit, money.fees) == (0, 1000 * USD - 1000, 1000)

    def test_unearned_rent_goes_back_to_the_bucket(self, world):
        world.configure("budget", per_day=0)
        world.starting_leases(1, price=PRICE)
        world.skip(100)
        shrink_to(world, 0)
        money = purse(world)
        assert (money.allowance, money.deposit) == (50 * USD - 100 * SECOND, 1000 * USD - 100 * SECOND)

    def test_unearned_rent_does_not_overfill_the_bucket(self, world):
        world.configure("budget", per_day=0, cap=OPENING_RENT)
        world.starting_leases(1, price=PRICE)
        world.configure("budget", cap=1000)
        world.offer(price=PRICE)
        world.skip(HOUR)
        assert not world.rebalance().named("LeaseOpened")

    def test_unearned_rent_that_came_from_fees_goes_back_to_fees(self):
        world = deploy(funds=0)
        earn_fees(world, OPENING_RENT + 5)
        drain_and_release(world, world.active_lease(price=PRICE))
        assert (purse(world).deposit, purse(world).fees) == (0, OPENING_RENT + 5)

    def test_so_does_a_renewal_that_came_from_fees(self):
        world = deploy(funds=OPENING_RENT)
        lease = world.active_lease(price=PRICE)
        earn_fees(world, 400 * SECOND)
        keep_alive(world, 1300)
        assert (purse(world).fees, world.state(lease)) == (0, State.ACTIVE)
        world.send(world.allocator.decline(lease), world.provider)
        assert purse(world).deposit + purse(world).fees == 600 * SECOND
        assert purse(world).fees >= 400 * SECOND

    def test_faked_demand_spends_no_more_than_the_budget(self):
        world = deploy(budget={"per_day": "$48", "cap": "$5"})
        world.offer(price=PRICE, capacity=16)
        for _ in range(36):
            world.report_demand(1_000_000)
            world.run(5 * MINUTE)
        spent = 1000 * USD - purse(world).deposit
        assert 8 * USD < spent <= 5 * USD + 6 * USD


class TestRunningDry:
    def test_the_fleet_winds_down_in_order_and_comes_back_when_funded(self):
        world = deploy(funds=OPENING_RENT)
        lease = world.active_lease(price=PRICE)
        keep_alive(world, 900)
        assert world.state(lease) == State.ACTIVE
        request = world.submit()
        world.claim(lease)

        world.skip(1)
        world.attest([lease]).check("LeaseDraining", lease=lease)
        keep_alive(world, 598)
        assert world.lease(lease).expiry == world.now + 1
        world.deliver(lease, [request]).one("Ended")
        world.rebalance().check("LeaseEnded", state=State.RELEASED, reason=Reason.DRAINED)
        assert seconds_paid(world) == 1499
        assert (world.open_leases(), world.decision().cause) == ([], Cause.BUDGET)

        world.fund("$10")
        world.rebalance().one("LeaseOpened")

    def test_leases_renew_in_the_order_given_for_as_long_as_the_money_lasts(self):
        world = deploy(funds=3 * OPENING_RENT + 100 * SECOND)
        first, second, third = world.active_leases(3, price=PRICE)
        earn_fees(world, 100 * SECOND)
        keep_alive(world, 900)
        world.skip(100)
        world.attest([third, first, second]).check("LeaseDraining", lease=second)
        assert [world.lease(lease).used_fees for lease in (third, first, second)] == [False, True, False]
        assert world.lease(second).attested_at == world.now
        assert (purse(world).deposit, purse(world).fees) == (0, 0)

    def test_a_longer_term_that_cannot_be_paid_promises_only_the_reserved_rent(self):
        world = deploy(funds=OPENING_RENT)
        (lease,) = world.starting_leases(1, price=PRICE)
        world.configure("leasing", term_seconds=HOUR)
        world.attest([lease])
        assert (world.state(lease), world.lease(lease).expiry) == (State.DRAINING, world.now + 1500)

    def test_fees_that_wait_in_the_queue_pay_for_a_renewal(self):
        world = deploy(funds=OPENING_RENT)
        lease = world.active_lease(price=PRICE)
        submit_many(world, 4)
        keep_alive(world, 900)
        world.deliver(lease, world.claim(lease))
        world.skip(11)
        world.attest([lease]).check("FeesCollected", amount=4 * FEE // 2)
        assert (world.state(lease), world.lease(lease).used_fees, purse(world).fees) == (State.ACTIVE, True, 0)


class TestCollectingFees:
    """Moving fees costs gas, so a call does it only if it runs short without them."""

    def collects(self, world, action, spendable):
        with world.chain.isolated():
            world.configure("budget", cap=spendable)
            return bool(action().named("FeesCollected"))

    @pytest.fixture
    def world(self):
        world = deploy(leasing={"max_price_per_hour": PRICE})
        lease, _ = world.active_leases(2, price=PRICE)
        world.submit()
        world.deliver(lease, world.claim(lease))
        return world

    def test_attesting_does_so_only_for_rent_that_it_reserves(self, world):
        keep_alive(world, 900)
        world.skip(1)
        rent = 2 * SECOND
        assert [self.collects(world, lambda: world.attest([1, 2]), rent - short) for short in (0, 1)] == [False, True]

    def test_so_does_rebalancing(self, world):
        world.offer(price=PRICE)
        world.configure("scaling", min_nodes=3)
        assert [self.collects(world, world.rebalance, OPENING_RENT - short) for short in (0, 1)] == [False, True]

    def test_fees_count_once_however_often_a_call_runs_short(self, world):
        keep_alive(world, 900)
        world.configure("budget", per_day=0, cap=0)
        world.skip(2)
        receipt = world.attest([1, 2]).check("FeesCollected", amount=FEE // 2).check("LeaseDraining", lease=2)
        assert (len(receipt.named("LeaseDraining")), purse(world).fees) == (1, FEE // 2 - 2 * SECOND)

    def test_fees_that_wait_in_the_queue_open_a_lease(self, world):
        world.configure("budget", cap=OPENING_RENT - FEE // 2)
        world.starting_leases(1, price=PRICE)
        assert (purse(world).allowance, purse(world).fees) == (0, 0)


class TestTreasury:
    @pytest.fixture
    def world(self, each_world):
        """With $1,000 deposited, one lease open, and the fees of two requests still in the queue."""
        lease = each_world.active_lease(price=PRICE)
        submit_many(each_world, 2)
        each_world.deliver(lease, each_world.claim(lease))
        return each_world

    def test_anyone_can_fund_it(self, world):
        world.pay(world.allocator.fund(7), 7, world.client).check("TreasuryFunded", amount=7)
        assert purse(world).deposit == 1000 * USD - OPENING_RENT + 7
        assert world.wallet(world.allocator) == 1000 * USD + 7

    def test_fees_move_over_from_the_queue_once(self, world):
        earn_fees(world, 9)
        call = world.allocator.collect_fees()
        assert (purse(world).fees, world.read(world.queue.unswept_fees())) == (FEE + 9, FEE)
        world.send(call, world.stranger).check("FeesCollected", amount=FEE)
        assert (purse(world).fees, world.read(world.queue.unswept_fees())) == (FEE + 9, 0)
        assert world.wallet(world.allocator) == 1000 * USD + FEE + 9
        assert world.send(call, world.stranger).events == []

    def test_the_admin_takes_the_deposit_then_the_fees_but_no_reserved_rent(self, world):
        def withdraw(amount, to=world.stranger):
            return world.send(world.allocator.withdraw_treasury(to, amount), world.admin)

        free = 1000 * USD - OPENING_RENT
        before = world.wallet(world.stranger)
        with reverts("InsufficientFunds", needed=free + FEE + 1, available=free + FEE):
            withdraw(free + FEE + 1)
        with reverts("ZeroAddress"):
            withdraw(1, ZERO_ADDRESS)
        withdraw(free - 5).check("TreasuryWithdrawn", to=world.stranger, amount=free - 5)
        assert (purse(world).deposit, purse(world).fees) == (5, FEE)
        withdraw(6)
        assert (purse(world).deposit, purse(world).fees) == (0, FEE - 1)
        withdraw(FEE - 1)
        assert world.wallet(world.stranger) - before == free + FEE
        assert world.wallet(world.allocator) == OPENING_RENT
