"""The record of demand: the window, the daily profile, and what gateways report."""

from collections import Counter

import pytest

from tests.contracts.support import DAY, HOUR, MINUTE, decide, deploy
from tests.harness import START_TIME, RevmChain


def window(world, batch=False):
    return world.read(world.scaler.window(batch))


def forecast(world):
    return world.read(world.scaler.forecast())


def test_each_lane_counts_its_own_requests_and_units(world):
    world.submit(units=100)
    world.submit(units=23)
    world.submit_job(inputs=10, units=7)
    assert window(world) == [(2, 123)] + [(0, 0)] * 19
    assert window(world, batch=True) == [(10, 70)] + [(0, 0)] * 19

    world.skip(MINUTE)
    world.submit(units=5)
    world.submit_job(inputs=3, units=2)
    assert window(world)[:3] == [(1, 5), (2, 123), (0, 0)]
    assert window(world, batch=True)[:3] == [(3, 6), (10, 70), (0, 0)]


def test_a_bucket_ends_with_its_last_second(world):
    world.skip(59)
    world.submit(units=1)
    world.skip(1)
    world.submit(units=2)
    assert window(world)[:2] == [(1, 2), (1, 1)]


def test_demand_ages_out_with_no_transaction(world):
    world.submit()
    world.skip(20 * MINUTE - 1)
    assert window(world)[-1] == (1, 1000)
    world.skip(1)
    assert window(world) == [(0, 0)] * 20


@pytest.mark.parametrize("buckets", [2, 12, 96])
def test_the_window_equals_a_plain_count_after_any_gap(buckets):
    world = deploy(window={"bucket_seconds": 10, "bucket_count": buckets}, scaling={"rate_buckets": 1})
    counted = Counter()
    for requests, gap in enumerate([0, 0, 1, 1, 11, 12, 13, 1, 95, 1, 96, 97, 2, 192, 94, 1, 1, 10_000], 1):
        world.skip(10 * gap)
        world.report_demand(requests, 3 * requests)
        counted[world.now] += requests
        expected = [counted[world.now - 10 * age] for age in range(buckets)]
        assert window(world) == [(count, 3 * count) for count in expected]


def test_a_gateway_adds_to_the_interactive_lane(world):
    world.submit(units=10)
    world.report_demand(40, 900).check("DemandReported", gateway=world.gateway, requests=40, units=900)
    assert window(world)[0] == (41, 910)
    assert window(world, batch=True)[0] == (0, 0)
    world.skip(MINUTE)
    world.report_demand(1, 1)
    assert window(world)[1] == (41, 910)


def test_counts_saturate_and_block_no_request(world):
    world.report_demand(2**24 - 1, 2**40 - 1)
    world.submit()
    assert window(world)[0] == (2**24 - 1, 2**40 - 1)


@pytest.mark.parametrize("now", [1, 60, 2 * DAY - 15 * MINUTE - 1])
def test_a_chain_whose_clock_starts_near_zero_works(now):
    world = deploy(RevmChain(now))
    world.submit()
    assert window(world) == [(1, 1000)] + [(0, 0)] * 19
    assert forecast(world) == (0, 0)
    assert world.decision().target == 1


def test_such_a_chain_has_a_profile_from_its_third_day():
    world = deploy(RevmChain(1), scaling={"lead_seconds": 0})
    for day in (1, 2):
        world.report_demand(7, 9)
        world.chain.warp(day * DAY)
    assert forecast(world) == (7, 9)


def report_at(world, seconds, requests, units=0):
    world.chain.warp(START_TIME + seconds)
    world.report_demand(requests, units)


def test_the_profile_expects_the_lesser_of_two_days_one_start_ahead(world):
    report_at(world, 9 * HOUR, 5000, 10)
    report_at(world, 10 * HOUR - 1, 4000, 20)
    report_at(world, DAY + 9 * HOUR, 6000, 50)
    report_at(world, DAY + 9 * HOUR + 30 * MINUTE, 1200, 50)

    world.chain.warp(START_TIME + 2 * DAY + 8 * HOUR + 45 * MINUTE - 1)
    assert (forecast(world), decide(world).target) == ((0, 0), 0)
    world.skip(1)
    assert (forecast(world), decide(world).target) == ((7200, 30), 3)
    world.skip(HOUR - 1)
    assert decide(world).target == 3
    world.skip(1)
    assert decide(world).target == 0


@pytest.mark.parametrize(("requests", "target"), [(899, 0), (900, 1), (3000, 1), (3001, 2)])
def test_the_profile_gets_headroom_from_a_quarter_of_a_node_and_can_be_turned_off(world, requests, target):
    for day in (0, 1):
        report_at(world, day * DAY, requests)
    world.skip(DAY)
    assert decide(world).target == target
    world.configure("scaling", follow_profile=False)
    assert decide(world).target == 0


def test_the_profile_counts_each_request_of_a_busy_bucket_once(world):
    for _ in range(2):
        for _ in range(3):
            world.submit(units=10)
        world.skip(DAY)
    assert forecast(world) == (3, 30)


def test_one_day_of_traffic_predicts_nothing(world):
    report_at(world, 0, 50_000, 50_000)
    for _ in range(4):
        world.skip(DAY)
        assert forecast(world) == (0, 0)


def test_traffic_of_long_ago_predicts_nothing(world):
    for day in range(2):
        report_at(world, day * DAY, 50_000, 50_000)
    report_at(world, DAY + HOUR, 0)
    world.chain.warp(START_TIME + 3 * DAY)
    for _ in range(60):
        world.skip(HOUR)
        assert forecast(world) == (0, 0)


def test_batch_work_is_left_out_of_the_profile(world):
    for _ in range(2):
        world.submit_job(10_000)
        world.skip(DAY)
    world.submit_job(1)
    assert forecast(world) == (0, 0)


@pytest.mark.parametrize("lead_hours", [0, 4])
def test_the_profile_holds_through_days_of_unbroken_traffic(lead_hours):
    world = deploy(scaling={"lead_seconds": lead_hours * HOUR})
    for hour in range(110):
        report_at(world, hour * HOUR, 1 + hour, 500 - hour)
        report_at(world, hour * HOUR + MINUTE, 0)
        if (ahead := hour + lead_hours) >= 48:
            assert forecast(world) == (1 + ahead - 48, 500 - (ahead - 24))
