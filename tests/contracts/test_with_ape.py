"""The contracts as an Ape user meets them: `project`, `accounts` and `ape.reverts`, on anvil."""

from types import SimpleNamespace

import ape
import pytest

from tidegate.chain.enums import Outcome, Signal, State
from tidegate.chain.plan import plan_deployment
from tidegate.settings import PoolSettings, Settings
from tidegate.units import Currency

ETHER = 10**18
COMMITMENT = b"\x01" * 32


@pytest.fixture(scope="module")
def pool(project, accounts, chain):
    """Deployed by account 0, which holds every role."""
    operator = accounts[0]
    settings = Settings(pools=[PoolSettings(model="model")], roles={"admin_delay": 0})
    plan = plan_deployment(settings, Currency(), operator.address, operator.nonce, chain.chain_id)
    for call in plan.calls:
        operator.call(chain.provider.network.ecosystem.create_transaction(receiver=call.to, data=call.data))
    addresses = plan.deployment.pool()
    return SimpleNamespace(
        registry=project.ProviderRegistry.at(plan.deployment.registry_address),
        queue=project.RequestQueue.at(addresses.queue_address),
        allocator=project.NodeAllocator.at(addresses.allocator_address),
    )


def test_a_request_rents_a_node_and_is_answered(pool, accounts):
    operator, provider, client = accounts[:3]
    pool.allocator.fund(ETHER, value=ETHER, sender=operator)
    pool.registry.setApproval(provider, True, sender=operator)
    pool.registry.stake(ETHER, value=ETHER, sender=provider)
    listing = (ETHER // 3000, 8, 1, 100, 0, "local", "A100", "eu", "http://keeper.test")
    pool.registry.listOffer(pool.allocator, listing, sender=provider)

    fee = pool.queue.quote(500)
    pool.queue.submit(COMMITMENT, 500, fee, value=fee, sender=client)
    _, _, _, signal, target, *_ = pool.allocator.signal().decision
    assert (signal, target) == (Signal.UP, 1)
    (opened,) = pool.allocator.rebalance(sender=client).events.filter(pool.allocator.LeaseOpened)
    pool.allocator.attest([opened.lease], [], sender=operator)
    assert pool.allocator.getLease(opened.lease).state == State.ACTIVE

    pool.queue.claim(opened.lease, 1, 0, sender=provider)
    receipt = pool.queue.deliver(opened.lease, [(1, Outcome.DELIVERED, 1, COMMITMENT)], sender=provider)
    assert receipt.events == [pool.queue.Ended(id=1, outcome=Outcome.DELIVERED)]
    assert pool.queue.balanceOf(provider) == fee // 2


def test_an_unanswered_request_is_refunded(pool, accounts, chain):
    client = accounts[2]
    fee = pool.queue.quote(500)
    pool.queue.submit(COMMITMENT, 500, fee, value=fee, sender=client)
    chain.mine(deltatime=3600)
    pool.queue.expire([1], sender=client)
    assert pool.queue.balanceOf(client) == pytest.approx(fee * 0.95, abs=1)


def test_errors_come_back_by_name(pool, accounts):
    operator, stranger = accounts[:2]
    with ape.reverts(pool.queue.AccessManagedUnauthorized, caller=stranger):
        pool.queue.setPaused(True, sender=stranger)
    pool.queue.setPaused(True, sender=operator)
    with ape.reverts(pool.queue.Paused):
        pool.queue.submit(COMMITMENT, 500, ETHER, value=ETHER, sender=stranger)
