"""Prepaid balances and withdrawals, with tokens and recipients that misbehave."""

import pytest

from tests.contracts.support import FEE, HOUR, PRICE, REFUND, SECOND, keep_alive, owed, purse, shrink_to, submit_many
from tests.harness import NO_LIMIT, Mode, Puppet, reverts
from tests.harness.world import INPUT
from tidegate.chain.abi import ZERO_ADDRESS

RETURNS_NOTHING, RETURNS_FALSE = 1, 2


def deposit(world, amount, account=None):
    return world.pay(world.queue.deposit(account or world.client, amount), amount, world.stranger)


def submit(world, value=0):
    return world.send(world.queue.submit(INPUT, 1000, NO_LIMIT).paying(value), world.client)


def prepaid(world):
    return owed(world, world.queue, world.client)


def exact_payments(world):
    """Each call that takes exactly 1,000 from its sender."""
    opening = world.channels.open(world.client, world.gateway, INPUT, HOUR, 1000)
    channel = world.pay(opening, 1000, world.client).value
    return [
        world.queue.deposit(world.client, 1000),
        world.registry.stake(1000),
        world.allocator.fund(1000),
        world.allocator.pay_for_service([0], [1000]),
        opening,
        world.channels.top_up(channel, 1000),
    ]


def test_every_contract_names_the_same_currency(each_world):
    world = each_world
    currencies = {
        world.read(each.currency()) for each in (world.registry, world.channels, world.queue, world.allocator)
    }
    assert currencies == {world.token.address if world.token else ZERO_ADDRESS}


def test_anyone_can_prepay_for_a_client_who_can_withdraw_the_rest(each_world):
    world = each_world
    before = world.wallet(world.client)
    deposit(world, FEE).check("Deposited", account=world.client, amount=FEE)
    deposit(world, 10)
    submit(world)
    assert (prepaid(world), world.wallet(world.client)) == (10, before)

    with reverts("InsufficientFunds", needed=11, available=10):
        world.send(world.queue.withdraw(world.client, 11), world.client)
    friend = world.account("friend")
    receipt = world.send(world.queue.withdraw(friend, 4), world.client)
    receipt.check("Withdrawn", account=world.client, to=friend, amount=4)
    assert (prepaid(world), world.wallet(world.queue), world.wallet(friend)) == (6, FEE + 6, before + 4)


def test_a_refund_pays_towards_the_next_request(each_world):
    world = each_world
    request = world.submit()
    world.skip(HOUR)
    world.expire([request])
    submit(world, 0 if world.token else FEE - REFUND)
    assert (prepaid(world), world.wallet(world.queue)) == (0, 2 * FEE - REFUND)


def test_nothing_goes_to_address_zero(each_world):
    with reverts("ZeroAddress"):
        deposit(each_world, 1, ZERO_ADDRESS)
    deposit(each_world, 1)
    with reverts("ZeroAddress"):
        each_world.send(each_world.queue.withdraw(ZERO_ADDRESS, 1), each_world.client)


class TestNativeCoin:
    def test_change_is_kept_for_the_client(self, world):
        submit(world, FEE + 7)
        assert prepaid(world) == 7
        with reverts("InsufficientFunds", needed=FEE, available=FEE - 1):
            submit(world, FEE - 8)

    @pytest.mark.parametrize("sent", [999, 1001])
    def test_other_payments_must_be_exact(self, world, sent):
        for call in exact_payments(world):
            with reverts("WrongValue", expected=1000, sent=sent):
                world.send(call.paying(sent), world.client)

    def test_a_plain_transfer_is_refused_rather_than_lost(self, world):
        with reverts("NotQueue"):
            world.chain.transfer(world.client, world.allocator.address, 1)
        for contract in (world.queue, world.registry, world.channels, world.scaler):
            with reverts("Reverted"):
                world.chain.transfer(world.client, contract.address, 1)

    def test_a_recipient_that_reverts_can_send_its_money_elsewhere(self, world):
        puppet = Puppet(world.chain)
        deposit(world, 10, puppet.address)
        puppet.behave(Mode.REVERT)
        with reverts("Refusing"):
            puppet.act(world.queue.withdraw(puppet.address, 10))
        puppet.act(world.queue.withdraw(world.client, 10))
        assert world.wallet(world.queue) == 0

    def test_a_recipient_that_reenters_is_paid_once(self, world):
        puppet = Puppet(world.chain)
        deposit(world, 10, puppet.address)
        deposit(world, 50)
        withdrawal = world.queue.withdraw(puppet.address, 10)
        puppet.behave(Mode.REENTER, withdrawal)
        puppet.act(withdrawal)
        assert (world.wallet(puppet.address), world.wallet(world.queue)) == (10, 50)


class TestToken:
    @pytest.fixture
    def world(self, token_world):
        return token_world

    def test_the_native_coin_is_refused(self, world):
        deposit(world, FEE)
        for call in [*exact_payments(world), world.queue.submit(INPUT, 1000, FEE)]:
            with reverts("WrongValue", expected=0, sent=1):
                world.send(call.paying(1), world.client)

    def test_one_that_takes_a_fee_on_transfer_is_refused_everywhere(self, world):
        calls = exact_payments(world)
        world.send(world.token.set_fee(100), world.admin)
        for call in calls:
            with reverts("TokenTakesFee", expected=1000, received=990):
                world.send(call, world.client)
        for pay in (world.submit, lambda: world.submit_job(1)):
            with reverts("TokenTakesFee"):
                pay()

    def test_one_that_returns_nothing_works(self, world):
        world.send(world.token.set_reply(RETURNS_NOTHING), world.admin)
        deposit(world, 10)
        world.send(world.queue.withdraw(world.client, 4), world.client)
        assert world.wallet(world.queue) == 6

    def test_one_that_returns_false_loses_no_balance(self, world):
        deposit(world, 10)
        world.send(world.token.set_reply(RETURNS_FALSE), world.admin)
        for call in (world.queue.deposit(world.client, 1), world.queue.withdraw(world.client, 1)):
            with reverts("SafeERC20FailedOperation"):
                world.send(call, world.client)

    def test_a_transfer_hook_cannot_have_one_payment_counted_twice(self, world):
        puppet = Puppet(world.chain)
        world.send(world.token.mint(puppet.address, 10), world.admin)
        puppet.act(world.token.approve(world.queue.address, 10))
        nested = puppet.contract.act(world.queue.address, world.queue.deposit(world.client, 10).data)
        world.send(world.token.set_hook(nested.to, nested.data), world.admin)
        with reverts("TokenTakesFee", expected=10, received=20):
            deposit(world, 10)

    def test_blacklisted_accounts_block_no_one_and_lose_nothing(self, world):
        lease = world.active_lease()
        deposit(world, FEE)
        submit_many(world, 2)
        for account in (world.client, world.provider):
            world.send(world.token.set_blacklisted(account, True), world.admin)
        deposit(world, FEE)
        submit(world)
        world.deliver(lease, world.claim(lease, most=1))
        world.skip(HOUR)
        assert world.expire([2, 3]).value == 2
        world.rebalance().one("RentPaid")

        with reverts("Blacklisted"):
            world.send(world.queue.withdraw(world.client, 2 * REFUND), world.client)
        world.send(world.queue.withdraw(world.stranger, 2 * REFUND), world.client)
        world.send(world.queue.withdraw(world.stranger, FEE // 2), world.provider)
        world.send(world.allocator.collect_fees(), world.stranger)
        assert world.wallet(world.queue) == 0

    def test_a_pool_that_needs_no_fees_renews_and_opens_leases_while_the_token_is_down(self, world):
        lease = world.active_lease(capacity=2)
        world.submit()
        world.deliver(lease, world.claim(lease))
        world.send(world.token.set_reply(RETURNS_FALSE), world.admin)
        keep_alive(world, HOUR)
        shrink_to(world, 2).one("LeaseOpened")


class TestFetchingFees:
    """`attest` and `rebalance` spend fees that are still in the queue, and only then call the token for them."""

    @pytest.fixture
    def world(self, token_world):
        """With no budget, fees for more than one opening in the queue, and a lease and a fleet that need them."""
        world = token_world
        world.active_lease(price=PRICE, capacity=2)
        keep_alive(world, HOUR)
        world.configure("budget", per_day=0, cap=0)
        world.configure("scaling", min_nodes=2)
        world.send(world.queue.close_job(world.submit_job(100_000, 4000)), world.client)
        world.skip(10)
        return world

    @pytest.fixture(params=["attest", "rebalance"])
    def spend(self, request, world):
        return (lambda: world.attest([1])) if request.param == "attest" else world.rebalance

    @pytest.mark.parametrize("inner", ["collect_fees", "rebalance"])
    def test_a_transfer_hook_cannot_have_them_counted_twice(self, world, spend, inner):
        fees, nested = world.read(world.queue.unswept_fees()), getattr(world.allocator, inner)()
        world.send(world.token.set_hook(nested.to, nested.data), world.admin)
        spend().check("FeesCollected", amount=fees)
        reserved = sum(world.lease(lease).reserved_seconds for lease in world.open_leases()) * SECOND
        assert purse(world).fees < fees
        assert world.wallet(world.allocator) == purse(world).deposit + purse(world).fees + reserved

    def test_none_are_spent_unless_they_arrive(self, world, spend):
        world.send(world.token.set_reply(RETURNS_FALSE), world.admin)
        with reverts("SafeERC20FailedOperation"):
            spend()
