"""Payment channels, and how a pool shares out what they pay."""

import pytest
from eth_utils.crypto import keccak

from tests.contracts.support import DAY, HOUR, deploy, owed, purse
from tests.harness import reverts
from tidegate.chain.abi import ZERO_ADDRESS
from tidegate.chain.enums import Role

SECRET_HASH = keccak(b"secret")


def opening(world, amount=1000, lifetime=DAY, owner=None, gateway=None):
    call = world.channels.open(owner or world.client, gateway or world.gateway, SECRET_HASH, lifetime, amount)
    return world.pay(call, amount, world.stranger)


def settle(world, charges, amounts, leases=None, gateway=None):
    payouts = [(world.allocator.address, leases or [0] * len(amounts), amounts)]
    return world.send(world.channels.settle(charges, payouts), gateway or world.gateway)


def record(world, channel):
    return world.read(world.channels.get_channel(channel))[0]


def top_up(world, channel, amount):
    return world.pay(world.channels.top_up(channel, amount), amount, world.stranger)


def give_notice(world, channel, sender=None):
    return world.send(world.channels.give_notice(channel), sender or world.client)


def reclaim(world, channel):
    return world.send(world.channels.reclaim(channel), world.stranger)


def test_anyone_can_fund_a_key_for_someone_else(each_world):
    world = each_world
    receipt = opening(world).check("ToppedUp", channel=1, amount=1000)
    terms = {"owner": world.client, "secret_hash": SECRET_HASH, "closes_at": world.now + DAY}
    receipt.check("Opened", channel=1, gateway=world.gateway, **terms)
    top_up(world, receipt.value, 50).check("ToppedUp", channel=1, amount=50)
    channel, gateway = world.read(world.channels.get_channel(1))
    assert channel._asdict().items() >= (terms | {"deposit": 1050, "spent": 0, "closing": False}).items()
    assert (gateway, world.wallet(world.channels)) == (world.gateway, 1050)


@pytest.mark.parametrize("party", ["owner", "gateway"])
def test_it_needs_an_owner_and_a_gateway(world, party):
    with reverts("ZeroAddress"):
        opening(world, **{party: ZERO_ADDRESS})


def test_one_settlement_charges_many_channels_and_pays_the_leases_that_served(each_world):
    world = each_world
    other = world.account("other")
    leases = [world.active_lease(), world.active_lease(other)]
    charges = [(opening(world).value, 700), (opening(world).value, 301)]
    before = world.wallet(world.allocator)
    receipt = settle(world, charges, [401, 600], leases)
    receipt.check("Settled", gateway=world.gateway, charges=charges, total=1001)
    receipt.check("ServicePaid", payer=world.channels.address, leases=leases, amounts=[401, 600])
    assert (receipt.value, record(world, 1).spent, record(world, 2).spent) == (1001, 700, 301)
    assert (owed(world, world.allocator), owed(world, world.allocator, other), purse(world).fees) == (
        200,
        300,
        501,
    )
    assert (world.wallet(world.channels), world.wallet(world.allocator) - before) == (999, 1001)


def test_sending_a_settlement_twice_charges_once(world):
    channel = opening(world).value
    totals = [settle(world, [(channel, spent)], [1000]).value for spent in (300, 300, 200, 450)]
    assert (totals, record(world, channel).spent, purse(world).fees) == ([300, 0, 0, 150], 450, 450)
    assert not settle(world, [(channel, 450)], [1000]).named("ServicePaid")


def test_a_charge_stops_at_the_deposit_and_the_payouts_shrink_with_it(world):
    receipt = settle(world, [(opening(world).value, 3000)], [1000, 0, 1000, 1000, 0])
    receipt.check("ServicePaid", amounts=[333, 0, 333, 334, 0])
    assert world.wallet(world.channels) == 0


def test_money_is_shared_between_pools_with_nothing_left_behind():
    world = deploy(token="TestToken", models=("small", "large"), funds=0)
    small, large = (pool.allocator.address for pool in world.deployment.pools)
    payouts = [(small, [0, 0], [100, 200]), (large, [0], [1200])]
    world.send(world.channels.settle([(opening(world).value, 1500)], payouts), world.gateway)
    assert [world.wallet(each) for each in (small, large, world.channels)] == [199, 801, 0]


def test_a_gateway_can_pay_only_into_pools_and_must_name_all_that_it_takes(world):
    channel = opening(world).value
    with reverts("UnknownPool", pool=world.gateway):
        world.send(world.channels.settle([(channel, 10)], [(world.gateway, [0], [10])]), world.gateway)
    with reverts("PayoutsTooSmall", collected=10, named=9):
        settle(world, [(channel, 10)], [9])
    for leases in ([0], [0, 0, 0]):
        with reverts("OutOfRange", name="amounts"):
            settle(world, [(channel, 10)], [5, 5], leases)


def test_a_lease_that_never_ran_earns_no_share(world):
    active = world.active_lease()
    (starting,) = world.starting_leases(1)
    settle(world, [(opening(world).value, 300)], [100, 100, 60, 40], [starting, 99, active, active])
    assert (owed(world, world.allocator), purse(world).fees) == (50, 250)


def test_closed_foreign_and_unknown_channels_block_no_settlement(world):
    closed, foreign = opening(world, lifetime=HOUR).value, opening(world, gateway=world.stranger).value
    unchanged, good = opening(world).value, opening(world).value
    world.skip(HOUR + 1)
    receipt = settle(world, [(closed, 1), (foreign, 2), (99, 4), (unchanged, 0), (good, 8)], [15])
    assert [event["channel"] for event in receipt.named("ChargeSkipped")] == [closed, foreign, 99]
    assert receipt.value == 8
    assert world.read(world.channels.get_channel(foreign))[1] == world.stranger
    assert world.read(world.channels.get_channel(99))[1] == ZERO_ADDRESS


def test_a_gateway_without_channels_can_charge_nobody_elses(world):
    channel = opening(world).value
    world.send(world.authority.grant_role(Role.GATEWAY, world.stranger, 0), world.admin)
    assert settle(world, [(channel, 5)], [5], gateway=world.stranger).value == 0


def test_withdrawing_early_waits_out_the_notice_while_the_gateway_settles(each_world):
    world = each_world
    channel = opening(world).value
    with reverts("NotOwner", channel=channel):
        give_notice(world, channel, world.gateway)
    closes_at = world.now + HOUR
    give_notice(world, channel).check("ClosingAt", channel=channel, closes_at=closes_at)
    with reverts("ChannelClosed", channel=channel):
        top_up(world, channel, 1)

    world.skip(HOUR)
    assert settle(world, [(channel, 400)], [400]).value == 400
    with reverts("ChannelStillOpen", channel=channel, closes_at=closes_at):
        reclaim(world, channel)
    world.skip(1)
    for amount in (600, 0):
        reclaim(world, channel).check("Reclaimed", channel=channel, amount=amount)
    world.send(world.channels.withdraw(world.client, 600), world.client)
    assert world.wallet(world.channels) == 0


def test_an_expired_channel_never_opens_again(world):
    channel = opening(world).value
    world.skip(DAY)
    top_up(world, channel, 1)
    world.skip(1)
    with reverts("ChannelClosed"):
        top_up(world, channel, 1)
    give_notice(world, channel).check("ClosingAt", closes_at=world.now - 1)
    reclaim(world, channel).check("Reclaimed", amount=1001)
