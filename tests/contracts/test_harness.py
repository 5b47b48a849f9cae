"""The two test chains agree, so that what passes on the fast one holds on a real node."""

import pytest

from tests.harness import START_TIME, AnvilChain, Mode, Puppet, RevmChain, World, reverts


@pytest.fixture(scope="module")
def anvil():
    with AnvilChain() as chain:
        yield chain


def story(chain, token):
    world = World(chain, token=token)
    lease = world.active_lease()
    world.skip(7)
    request = world.submit()
    with chain.isolated():
        world.skip(100)
        world.submit()
    with reverts("NotKeeper", lease=lease):
        world.send(world.queue.claim(lease, 1, 0), world.client)
    with reverts("Halted"):
        world.send(world.allocator.rebalance(), world.client, gas=22_000)
    puppet = Puppet(chain)
    puppet.behave(Mode.REVERT)
    with reverts("Refusing"):
        chain.transfer(world.client, puppet.address, 1)

    assert world.claim(lease) == [request]
    assert world.lease(lease).opened_at == START_TIME
    delivered = world.deliver(lease, [request])
    world.run(900)
    events = [(event.name, event.values) for event in delivered.events]
    return events, world.lease(lease), world.decision(), world.wallet(world.client), world.wallet(world.queue)


@pytest.mark.parametrize("token", [None, "TestToken"])
def test_pyrevm_and_anvil_tell_the_same_story(anvil, token):
    with anvil.isolated():
        assert story(anvil, token) == story(RevmChain(), token)


def test_a_transaction_that_was_undone_stays_undone(anvil):
    with anvil.isolated():
        world = World(anvil)
        before = anvil.nonce(world.stranger)
        for _ in range(100):
            with anvil.isolated():
                world.rebalance()
        assert anvil.nonce(world.stranger) == before
