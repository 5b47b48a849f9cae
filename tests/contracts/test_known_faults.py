"""Kinds of fault that similar systems have shipped. Most are tested beside the feature that they concern:

A stolen delivery, a stale item in a batch, a transaction sent twice, an unpaid delivery   test_requests
An unlocked withdrawal that never locks again                                              test_registry
Tokens that blacklist or take a fee                                                        test_funds
Callbacks that burn a node's gas                                                           test_callbacks
Starting nodes not counted, running nodes released first                                   test_fleet
Work in flight cut by a scale-down                                                         test_leases
Overshoot during a slow start                                                              test_policy
Urgent requests behind low-priority work                                                   test_lanes
"""

import re

import pytest

from tests.contracts.support import HOUR, lapse, owed, submit_inline, submit_many
from tests.harness import Mode, Puppet
from tests.harness.compiler import ROOT
from tidegate.chain.enums import Outcome, State


def test_crafted_requests_cost_their_sender_and_never_the_provider(world):
    lease = world.active_lease()
    stake = world.read(world.registry.get_provider(world.provider)).stake
    for _ in range(5):
        submit_many(world, 16)
        world.deliver(lease, world.claim(lease), outcome=Outcome.UNAVAILABLE)
    assert (world.state(lease), world.lease(lease).strikes) == (State.ACTIVE, 0)
    assert world.read(world.registry.get_provider(world.provider)).stake == stake
    assert owed(world, world.queue) > 0
    assert owed(world, world.queue, world.client) < world.wallet(world.queue)


def test_filling_the_queue_is_not_free_even_at_the_lowest_prices(world):
    world.configure("terms", base_price=0, interactive_price=1, batch_price=1, booking_bps=1)
    request, job = world.submit(units=1), world.submit_job(1, units=1)
    world.skip(HOUR)
    world.expire([request])
    world.send(world.queue.close_job(job), world.client)
    assert world.read(world.queue.unswept_fees()) == 2


@pytest.mark.parametrize("ending", ["delivered", "refused", "lapsed", "callback fails"])
def test_no_ending_leaks_a_slot(world, ending):
    world.configure("serving", max_retries=0)
    lease, puppet = world.active_lease(slots=2), Puppet(world.chain)
    puppet.behave(Mode.REVERT)
    for _ in range(3):
        for _ in range(4):
            submit_inline(world, puppet, 50_000) if ending == "callback fails" else world.submit()
        held = world.claim(lease)
        assert len(held) == 4
        if ending == "lapsed":
            lapse(world, held)
        elif ending == "callback fails":
            for request in held:
                world.send(world.queue.deliver_inline(lease, request, Outcome.DELIVERED, b""), world.provider)
        else:
            world.deliver(lease, held, outcome=Outcome[ending.upper()])


def test_history_leaves_no_array_that_grows(world):
    world.offer(capacity=2)

    def cycle():
        world.submit()
        world.submit_job(1)
        receipts = [world.rebalance()]
        (lease,) = world.open_leases()
        receipts += [world.attest([lease]), world.deliver(lease, world.claim(lease))]
        world.skip(HOUR)
        receipts.append(world.rebalance())
        return sum(receipt.gas_used for receipt in receipts)

    costs = [cycle() for _ in range(40)]
    assert max(costs[30:]) < 1.05 * max(costs[:10])


def test_no_contract_accepts_a_signature_so_there_is_no_domain_to_get_wrong():
    sources = [path for path in (ROOT / "contracts").rglob("*.sol") if ".cache" not in path.parts]
    assert sources
    assert [path for path in sources if re.search("ecrecover|ECDSA|SignatureChecker", path.read_text("utf-8"))] == []
