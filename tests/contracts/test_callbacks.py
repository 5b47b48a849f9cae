"""Inline requests, whose prompt and answer are public, and callbacks that misbehave."""

from bisect import bisect_left

import pytest
from eth_abi.abi import encode
from eth_utils.crypto import keccak

from tests.contracts.support import BOOKING, FEE, HOUR, REFUND, owed, submit_inline
from tests.harness import Mode, Puppet, reverts
from tidegate.chain.abi import Reverted
from tidegate.chain.enums import Outcome

CALLBACK_GAS = 200_000
PUBLISHING_FEE = 4500
"""150,000 gas at the default $0.03 a million."""
CALLBACK_FEE = PUBLISHING_FEE + 6000


@pytest.fixture
def lease(world):
    return world.active_lease()


@pytest.fixture
def puppet(world):
    return Puppet(world.chain)


def answer(world, lease, request, text=b"Because.", outcome=Outcome.DELIVERED, **options):
    return world.send(world.queue.deliver_inline(lease, request, outcome, text), world.provider, **options)


def callback_data(request, outcome, text=b""):
    selector = keccak(b"onInferenceEnded(uint256,uint8,bytes)")[:4]
    return selector + encode(["uint256", "uint8", "bytes"], [request, outcome, text])


def test_prompt_and_answer_are_published_and_the_provider_is_paid_for_the_gas(each_world):
    world = each_world
    lease, fee = world.active_lease(), FEE + PUBLISHING_FEE
    assert world.read(world.queue.quote_inline(1000, 0)) == fee
    assert world.read(world.queue.quote_inline(1000, 1)) == fee + 1
    with reverts("FeeAboveLimit"):
        world.pay(world.queue.submit_inline(b"Why?", 1000, 0, fee - 1), fee, world.client)
    receipt = world.pay(world.queue.submit_inline(b"Why?", 1000, 0, fee), fee, world.client)
    receipt.check("InputPublished", id=1, prompt=b"Why?", callback_gas=0).check("Submitted", input=keccak(b"Why?"))

    receipt = answer(world, lease, *world.claim(lease)).check("AnswerPublished", id=1, answer=b"Because.")
    receipt.check("Ended", id=1, lease=lease, outcome=Outcome.DELIVERED, output=keccak(b"Because."))
    assert (owed(world, world.queue), world.read(world.queue.unswept_fees())) == (
        FEE // 2 + PUBLISHING_FEE,
        FEE // 2,
    )
    assert (world.wallet(world.queue), world.read(world.queue.get_holding(lease)).interactive) == (fee, 0)


def test_gas_is_priced_by_the_million(world):
    world.configure("terms", price_per_million_gas=10**12)
    assert world.read(world.queue.quote_inline(1000, 850_000)) == FEE + 10**12


def test_the_callback_gets_the_answer_and_the_gas_that_it_prepaid(world, lease, puppet):
    request = submit_inline(world, puppet, CALLBACK_GAS)
    world.claim(lease)
    receipt = answer(world, lease, request).check("Called", data=callback_data(request, Outcome.DELIVERED, b"Because."))
    assert CALLBACK_GAS - 1000 < receipt.one("Called")["gas"] < CALLBACK_GAS
    assert not receipt.named("CallbackFailed")
    change = receipt.one("GasSettled")["change"]
    assert 0 < change < CALLBACK_FEE - PUBLISHING_FEE
    assert owed(world, world.queue, puppet.address) == change
    assert owed(world, world.queue) == FEE // 2 + CALLBACK_FEE - change


def test_a_refusal_reaches_the_callback_and_carries_no_text(world, lease, puppet):
    request = submit_inline(world, puppet, CALLBACK_GAS)
    world.claim(lease)
    with reverts("OutOfRange", name="answer bytes", max=0):
        answer(world, lease, request, b"x", Outcome.REFUSED)
    receipt = answer(world, lease, request, b"", Outcome.REFUSED)
    change = receipt.check("Called", data=callback_data(request, Outcome.REFUSED)).one("GasSettled")["change"]
    assert owed(world, world.queue, puppet.address) == REFUND + change
    assert owed(world, world.queue) == BOOKING // 2 + CALLBACK_FEE - change


def test_whoever_expires_the_request_runs_the_callback_and_is_paid_for_it(world, puppet):
    request = submit_inline(world, puppet, CALLBACK_GAS)
    world.skip(HOUR)
    receipt = world.expire([request]).check("Called", data=callback_data(request, Outcome.EXPIRED))
    change = receipt.one("GasSettled")["change"]
    assert (owed(world, world.queue, world.stranger), owed(world, world.queue, puppet.address)) == (
        CALLBACK_FEE - change,
        REFUND + change,
    )


def test_no_callback_runs_without_gas_or_without_code(world, lease, puppet):
    submit_inline(world, puppet, callback_gas=0)
    submit_inline(world, callback_gas=CALLBACK_GAS)
    for request in world.claim(lease):
        names = [event.name for event in answer(world, lease, request).events]
        assert names == ["Ended", "AnswerPublished", "GasSettled"]
    assert (owed(world, world.queue, puppet.address), owed(world, world.queue, world.client)) == (0, 6000)


@pytest.mark.parametrize("mode", [Mode.REVERT, Mode.BURN_GAS, Mode.RETURN_BOMB], ids=lambda mode: mode.name)
def test_a_failing_callback_blocks_nothing_and_burns_only_its_own_gas(world, lease, puppet, mode):
    requests = [submit_inline(world, puppet, CALLBACK_GAS) for _ in range(4)]
    world.claim(lease, most=2)
    well_behaved = answer(world, lease, requests[0])
    puppet.behave(mode)
    receipt = answer(world, lease, requests[1]).check("CallbackFailed", id=requests[1])
    assert receipt.gas_used < well_behaved.gas_used + CALLBACK_GAS
    change = [each.one("GasSettled")["change"] for each in (well_behaved, receipt)]
    assert owed(world, world.queue) == FEE + 2 * CALLBACK_FEE - sum(change)
    assert change[1] == 0 or mode != Mode.BURN_GAS
    world.skip(HOUR)
    assert len(world.expire(requests).named("CallbackFailed")) == 2


def test_a_keeper_cannot_starve_the_callback_of_gas(world, lease, puppet):
    request = submit_inline(world, puppet, 1_000_000)
    world.claim(lease)
    with reverts("CallbackGasShort", id=request):
        answer(world, lease, request, gas=1_000_000)

    def gas_given(gas):
        with world.chain.isolated():
            try:
                return answer(world, lease, request, gas=gas).one("Called")["gas"]
            except Reverted:
                return 0

    least = bisect_left(range(2_000_000), 1, lo=1_000_000, key=gas_given)
    assert gas_given(least) == gas_given(2_000_000) > 0


def test_a_callback_may_submit_again_but_cannot_end_its_request_twice(world, puppet):
    first, second = (submit_inline(world, puppet, 1_000_000) for _ in range(2))
    world.skip(HOUR)
    puppet.behave(Mode.REENTER, world.queue.expire([first]))
    receipts = [world.expire([first]).check("Reentered", success=True, returned=bytes(32))]
    receipts[0].one("Ended")
    puppet.behave(Mode.REENTER, world.queue.submit(bytes(32), 1000, FEE))
    receipts.append(world.expire([second]).check("Submitted", id=3, payer=puppet.address))
    change = sum(receipt.one("GasSettled")["change"] for receipt in receipts)
    assert owed(world, world.queue, puppet.address) == 2 * REFUND - FEE + change


def test_each_kind_of_request_has_its_own_way_to_be_delivered(world, lease):
    inline, private, unclaimed = submit_inline(world), world.submit(), submit_inline(world)
    world.claim(lease, most=2)
    world.deliver(lease, [inline]).check("DeliverySkipped", id=inline)
    for request in (private, unclaimed):
        with reverts("NotDeliverable", id=request):
            answer(world, lease, request)
    with reverts("NotDeliverable"):
        answer(world, lease, inline, b"", Outcome.EXPIRED)
    with reverts("OutOfRange", name="answer bytes"):
        answer(world, lease, inline, b"x" * 2049)
    answer(world, lease, inline, b"x" * 2048)
    with reverts("NotDeliverable"):
        answer(world, lease, inline)
