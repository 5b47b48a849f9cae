from contextlib import ExitStack

import pytest

from tidegate.gateway.api import Room
from tidegate.gateway.demand import Demand
from tidegate.web.serving import ApiError

BUCKET, WINDOW, RICH = 60, 1200, 10**9


def test_a_key_counts_up_to_its_cap_in_each_minute():
    demand = Demand(requests_per_key_minute=3)
    for channel in [1] * 50 + [2]:
        demand.count(channel, 10, RICH, now=0)
    assert demand.take(BUCKET, WINDOW, now=0) == (4, 40)
    demand.count(1, 10, RICH, now=59)
    assert demand.take(BUCKET, WINDOW, now=59) is None
    demand.count(1, 10, RICH, now=60)
    assert demand.take(BUCKET, WINDOW, now=60) == (1, 10)


def test_a_key_counts_no_more_than_its_balance_could_buy():
    demand = Demand(600)
    for _ in range(50):
        demand.count(1, 10, affordable_units=25, now=0)
    assert demand.take(BUCKET, WINDOW, now=0) == (3, 25)


def test_reports_are_half_a_bucket_apart():
    demand, reports = Demand(600), {}
    for second in range(61):
        demand.count(1, 1, RICH, second)
        if report := demand.take(BUCKET, WINDOW, second):
            reports[second] = report
    assert reports == {0: (1, 1), 30: (30, 30), 60: (30, 30)}


def test_flex_keeps_one_node_awake_and_asks_for_no_more():
    demand, reports = Demand(600), {}
    for second in range(WINDOW):
        demand.want_a_node()
        if report := demand.take(BUCKET, WINDOW, second):
            reports[second] = report
    assert reports == {0: (1, 1), 400: (1, 1), 800: (1, 1)}


def test_failed_reports_still_wake_the_pool_but_do_not_pile_up():
    demand = Demand(600)
    for second in range(100):
        demand.count(1, 10, RICH, second)
        assert demand.take(BUCKET, WINDOW, second) == (1, 10)
        demand.report_failed()
    assert demand.take(BUCKET, WINDOW, 100) == (1, 1)


@pytest.mark.parametrize(("room", "size"), [(Room(4, 10**6), 1), (Room(100, 400), 100)])
def test_one_key_can_take_only_half_of_the_room(room, size):
    with ExitStack() as held:
        for channel, refused in ((1, 1), (2, 3)):
            for _ in range(2):
                held.enter_context(room.taken(channel, size))
            with pytest.raises(ApiError, match="too many"):
                held.enter_context(room.taken(refused, size))
    with room.taken(1, size), room.taken(1, size):
        pass
