"""The choice of lane exists in Python and in Solidity. These hold the two together."""

from itertools import product
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import RevmChain, compile_solidity
from tidegate.scheduling import Lane, Limits, choose_lane

LANES = [Lane.INTERACTIVE, Lane.BATCH, None]


@pytest.fixture(scope="module")
def choose_on_chain():
    chain = RevmChain()
    probe = chain.deploy(compile_solidity(Path(__file__).with_name("SlotPolicyProbe.sol"))["SlotPolicyProbe"])

    def choose(limits, *state):
        choice, credit = chain.read(probe.choose({name: getattr(limits, name) for name in limits.__slots__}, *state))
        return LANES[choice], credit

    return choose


def test_both_agree_on_every_small_state(choose_on_chain):
    for slots, reserved, quota, weights in product([3, 4], range(3), range(3), [(1, 0), (3, 0), (2, 1), (1, 2)]):
        limits = Limits(slots, reserved, quota, *weights)
        for state in product(range(4), range(4), [False, True], [False, True], range(4)):
            assert choose_on_chain(limits, *state) == choose_lane(limits, *state), (limits, state)


@st.composite
def limits_of_any_size(draw):
    slots = draw(st.integers(1, 8192))
    reserved, quota = draw(st.integers(0, slots - 1)), draw(st.integers(0, slots + 1))
    return Limits(slots, reserved, quota, draw(st.integers(1, 100)), draw(st.integers(0, 100)))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(limits=limits_of_any_size(), credit=st.integers(0, 2**16 - 1), dice=st.randoms(use_true_random=True))
def test_both_agree_along_a_run_of_choices(choose_on_chain, limits, credit, dice):
    # The run starts next to a limit, or a large lease would never meet one.
    batch = max(0, dice.choice([0, limits.batch_quota - 2]))
    held = [max(0, dice.choice([0, limits.slots - limits.reserved, limits.slots]) - batch - 2), batch]
    for _ in range(25):
        state = (*held, dice.random() < 0.8, dice.random() < 0.8, credit)
        lane, credit = choose_lane(limits, *state)
        assert choose_on_chain(limits, *state) == (lane, credit)
        if lane is not None:
            held[lane] += 1
        if held[finished := dice.choice(list(Lane))] and dice.random() < 0.6:
            held[finished] -= 1
