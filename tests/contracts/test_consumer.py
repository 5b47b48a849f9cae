"""`InferenceConsumer`, through its example."""

import pytest

from tests.contracts.support import HOUR, owed
from tests.harness import fixture_artifact, reverts
from tidegate.chain.enums import Outcome

QUESTION = "Is the tide in? 🌊"
FEE = 5100
CALLBACK_FEE = 34_500


@pytest.fixture
def world(each_world):
    return each_world


@pytest.fixture
def oracle(world):
    return world.chain.deploy(fixture_artifact("Oracle"), world.queue.address, sender=world.client)


def prepay(world, oracle, amount):
    world.pay(world.queue.deposit(oracle.address, amount), amount, world.client)


def test_a_question_in_plain_text_brings_back_the_answers_text(world, oracle):
    lease = world.active_lease()
    prepay(world, oracle, FEE + CALLBACK_FEE + 1)
    receipt = world.send(oracle.ask(QUESTION), world.client).check("InputPublished", prompt=QUESTION.encode())
    (request,) = world.claim(lease)
    assert (receipt.value, receipt.named("Approval")) == (request, [])
    text = "Ja, höchste Flut. " * 60
    receipt = world.send(world.queue.deliver_inline(lease, request, Outcome.DELIVERED, text.encode()), world.provider)
    assert world.read(oracle.answers(request)) == text
    assert owed(world, world.queue, oracle.address) == 1 + receipt.one("GasSettled")["change"]


@pytest.mark.parametrize("size", [1279, 1280, 1281, 2048])
def test_the_example_keeps_what_it_can_of_a_long_answer(world, oracle, size):
    lease = world.active_lease()
    prepay(world, oracle, FEE + CALLBACK_FEE)
    world.send(oracle.ask(QUESTION), world.client)
    (request,) = world.claim(lease)
    world.send(world.queue.deliver_inline(lease, request, Outcome.DELIVERED, b"x" * size), world.provider)
    assert world.read(oracle.answers(request)) == "x" * min(size, 1280)


def test_a_failure_brings_its_reason_and_a_refund_that_the_owner_can_take(world, oracle):
    prepay(world, oracle, FEE + CALLBACK_FEE)
    request = world.send(oracle.ask(QUESTION), world.client).value
    world.skip(HOUR)
    receipt = world.expire([request]).check("Failed", id=request, reason=Outcome.EXPIRED)
    change = receipt.one("GasSettled")["change"]
    assert change > CALLBACK_FEE * 8 // 10
    before = world.wallet(world.provider)
    world.send(oracle.withdraw(world.provider), world.client)
    assert world.wallet(world.provider) - before == FEE * 95 // 100 + change


@pytest.mark.parametrize("prepaid", [0, FEE + CALLBACK_FEE - 1])
def test_what_is_not_prepaid_comes_from_the_consumers_own_money(world, prepaid):
    consumer = world.chain.deploy(fixture_artifact("FundedOracle"), world.queue.address, sender=world.client)
    if world.token:
        world.send(world.token.mint(consumer.address, FEE + CALLBACK_FEE), world.client)
    else:
        world.chain.transfer(world.client, consumer.address, FEE + CALLBACK_FEE)
    prepay(world, consumer, prepaid)
    world.send(consumer.ask(QUESTION), world.client)
    assert (world.wallet(consumer), owed(world, world.queue, consumer.address)) == (prepaid, 0)


def test_no_one_else_can_ask_withdraw_or_fake_an_answer(world, oracle):
    for call in (oracle.ask(QUESTION), oracle.withdraw(world.stranger)):
        with reverts("OwnableUnauthorizedAccount"):
            world.send(call, world.stranger)
    with reverts("OnlyQueue", caller=world.stranger):
        world.send(oracle.on_inference_ended(1, Outcome.DELIVERED, b"No."), world.stranger)
