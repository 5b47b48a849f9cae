import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidegate.scheduling import Lane, Limits, SlotScheduler, choose_lane

INTERACTIVE, BATCH = Lane


@pytest.mark.parametrize(
    ("limits", "running", "waits", "lane"),
    [
        (Limits(8), (0, 0), (False, False), None),
        (Limits(8), (0, 0), (True, True), INTERACTIVE),
        (Limits(8), (3, 3), (False, True), BATCH),
        (Limits(8), (4, 3), (False, True), None),
        (Limits(8), (0, 7), (True, True), INTERACTIVE),
        (Limits(8), (1, 7), (True, True), None),
        (Limits(8), (5, 7), (True, True), None),
        (Limits(8, batch_quota=5), (0, 4), (False, True), BATCH),
        (Limits(8, batch_quota=5), (0, 5), (False, True), None),
    ],
)
def test_uncontended_or_strict_choices_leave_the_credit_alone(limits, running, waits, lane):
    assert choose_lane(limits, *running, *waits, 0) == (lane, 0)


def test_credit_survives_an_uncontended_choice():
    limits = Limits(8, interactive_weight=7, batch_weight=3)
    assert choose_lane(limits, 0, 0, True, False, 25) == (INTERACTIVE, 25)
    assert choose_lane(limits, 0, 0, False, True, 25) == (BATCH, 25)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 100), st.integers(0, 100), st.integers(0, 1000))
def test_a_round_follows_the_weights_from_any_credit(interactive_weight, batch_weight, credit):
    limits = Limits(8, interactive_weight=interactive_weight, batch_weight=batch_weight)
    lanes = []
    for _ in range(interactive_weight + batch_weight):
        lane, credit = choose_lane(limits, 0, 0, True, True, credit)
        lanes.append(lane)
    assert (lanes.count(INTERACTIVE), lanes.count(BATCH)) == (interactive_weight, batch_weight)


@pytest.mark.parametrize(
    "field",
    [
        {"slots": 0},
        {"slots": 2.5},
        {"reserved": 4},
        {"reserved": -1},
        {"batch_quota": -1},
        {"interactive_weight": 0},
        {"batch_weight": -1},
    ],
    ids=str,
)
def test_impossible_limits_are_refused_by_name(field):
    with pytest.raises(ValueError, match=f"^{next(iter(field))} "):
        Limits(**{"slots": 4} | field)


@pytest.mark.parametrize(
    "setting", [{"max_queue": 0}, {"max_retries": -1}, {"wait_target": 0}, {"wait_target": float("nan")}]
)
def test_impossible_settings_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=f"^{next(iter(setting))} "):
        SlotScheduler(Limits(4), **setting)
