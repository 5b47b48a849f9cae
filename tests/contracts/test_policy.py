"""The target that demand leads to. By default a node serves 180 requests in the 3 minutes of a rate."""

import pytest

from tests.contracts.support import DAY, HOUR, MINUTE, decide, deploy, lapse, submit_many
from tests.harness import START_TIME
from tidegate.chain.enums import Cause, Level, Signal


def test_an_idle_pool_wants_nothing(world):
    assert decide(world) == (0, 0, Level.LOW, Signal.MAINTAIN, 0, 0, Cause.NONE)


@pytest.mark.parametrize(("requests", "target"), [(1, 1), (150, 1), (151, 2), (1500, 10), (1501, 11)])
def test_a_rising_fleet_gets_a_fifth_of_headroom(world, requests, target):
    world.report_demand(requests)
    decision = decide(world)
    assert (decision.target, decision.signal) == (target, Signal.UP)
    assert decision.requests_per_hour == decision.peak_requests_per_hour == requests * 20


@pytest.mark.parametrize(("units", "target"), [(1_000_000, 6), (1_000_001, 7)])
def test_large_requests_count_by_their_units(world, units, target):
    world.report_demand(1, units)
    assert decide(world).target == target
    world.configure("scaling", units_per_node_hour=0)
    assert decide(world).target == 1


@pytest.mark.parametrize(("requests", "target"), [(1_000_000, 10), (1_000_001, 11)])
def test_one_request_too_many_needs_another_node(world, requests, target):
    world.configure("scaling", requests_per_node_hour=2_000_000, headroom_bps=0)
    world.report_demand(requests)
    assert decide(world).target == decide(world, nodes=16).target == target


@pytest.mark.parametrize(("requests", "units"), [(1, 0), (0, 1)])
def test_the_slightest_demand_needs_a_node(world, requests, units):
    world.configure("scaling", requests_per_node_hour=10**9, units_per_node_hour=10**9)
    world.report_demand(requests, units)
    assert decide(world).target == 1


def test_a_fleet_that_is_over_full_by_a_millionth_is_at_the_high_level(world):
    world.configure("scaling", requests_per_node_hour=20_000_000)
    world.report_demand(1_000_001)
    assert decide(world, nodes=1).level == Level.HIGH


@pytest.mark.parametrize(("units", "target"), [(1_000_000, 1), (1_000_001, 2)])
def test_below_the_upper_threshold_a_fleet_falls_to_the_need_without_headroom(world, units, target):
    world.configure("scaling", units_per_node_hour=20_000_000, up_above=50)
    world.report_demand(1, units)
    assert decide(world, nodes=16).target == target


def test_the_rate_is_an_average_and_the_peak_lasts_a_window(world):
    for requests in (30, 600, 60, 90, 3):
        world.report_demand(requests, 100 * requests)
        world.skip(MINUTE)
    decision = decide(world)
    assert decision.requests_per_hour == (0 + 3 + 90) * 20
    assert decision.peak_requests_per_hour == (600 + 60 + 90) * 20

    world.skip(15 * MINUTE)
    assert decide(world, nodes=5)[:2] == (0, 750 * 20)
    assert decide(world, nodes=5).target == 5
    world.skip(MINUTE)
    assert decide(world, nodes=5).target == 2
    world.skip(3 * MINUTE)
    assert decide(world, nodes=5).target == 0


def test_units_are_averaged_like_requests(world):
    for units in (100_000, 500_000, 400_000, 100_000, 0, 200_000):
        world.report_demand(1, units)
        world.skip(MINUTE)
    assert decide(world).target == 6


@pytest.mark.parametrize(
    ("requests", "level"),
    [(0, Level.LOW), (360, Level.LOW), (361, Level.MEDIUM), (720, Level.MEDIUM), (721, Level.HIGH)],
)
def test_the_level_is_how_full_the_fleet_is(world, requests, level):
    world.report_demand(requests)
    assert decide(world, nodes=4).level == level


@pytest.mark.parametrize(
    ("slots", "next_to_go", "signal"),
    [
        (15, 1, Signal.UP),
        (16, 8, Signal.MAINTAIN),
        (23, 8, Signal.MAINTAIN),
        (24, 8, Signal.DOWN),
        (17, 1, Signal.DOWN),
    ],
)
def test_the_signal_is_down_only_if_a_lease_can_go_without_a_shortage(world, slots, next_to_go, signal):
    world.configure("scaling", min_nodes=2)
    assert world.read(world.scaler.decide((slots, next_to_go)))[0].signal == signal


def test_spares_come_on_top_of_demand_and_the_minimum_does_not(world):
    world.configure("scaling", spare_nodes=2, min_nodes=3)
    assert decide(world).target == 3
    world.report_demand(450)
    assert [decide(world, nodes).target for nodes in (0, 5, 9)] == [5, 5, 5]


def test_demand_past_the_maximum_is_a_shortfall(world):
    world.report_demand(150 * 16)
    assert decide(world)[-3:] == (16, 0, Cause.NONE)
    world.report_demand(1)
    assert decide(world)[-3:] == (16, 1, Cause.CEILING)
    world.report_demand(600)
    assert decide(world)[-3:] == (16, 5, Cause.CEILING)


def test_a_waiting_request_keeps_one_node_after_the_window_forgets_it(world):
    world.configure("scaling", backlog_seconds=0)
    world.submit()
    world.skip(45 * MINUTE)
    assert decide(world).target == 1
    world.skip(1)
    assert decide(world).target == 0


def test_a_chunk_that_awaits_a_retry_keeps_one_node(world):
    lease = world.active_lease()
    world.submit_job(1)
    lapse(world, world.claim(lease))
    world.configure("scaling", min_nodes=0)
    assert decide(world).target == 1


def test_a_backlog_is_sized_to_clear_in_the_set_time(world):
    world.configure("scaling", requests_per_node_hour=8, headroom_bps=0)
    submit_many(world, 10)
    world.skip(20 * MINUTE)
    assert decide(world).target == 5
    world.configure("scaling", backlog_seconds=0)
    assert decide(world).target == 1


def test_a_backlog_of_large_requests_counts_by_their_units(world):
    world.configure("scaling", backlog_seconds=MINUTE, headroom_bps=0)
    world.submit(units=100_000)
    assert decide(world).target == 2
    world.submit(units=100_000)
    assert decide(world).target == 3


def test_a_backlog_that_builds_during_a_slow_start_causes_no_overshoot(world):
    world.configure("scaling", requests_per_node_hour=120)
    targets = []
    for _ in range(15):
        submit_many(world, 5)
        targets.append(decide(world).target)
        world.skip(MINUTE)
    assert max(targets) == 3


class TestThresholdPreset:
    @pytest.fixture
    def world(self):
        return deploy(preset="threshold")

    def test_the_window_is_twelve_buckets_of_five_minutes(self, world):
        assert world.read(world.scaler.bucket_count()) == 12
        assert world.read(world.scaler.bucket_seconds()) == 5 * MINUTE

    @pytest.mark.parametrize(
        ("requests", "nodes", "level", "signal", "target"),
        [
            (0, 0, Level.LOW, Signal.UP, 1),
            (0, 1, Level.LOW, Signal.MAINTAIN, 1),
            (9, 4, Level.LOW, Signal.DOWN, 1),
            (10, 4, Level.MEDIUM, Signal.MAINTAIN, 4),
            (50, 4, Level.MEDIUM, Signal.MAINTAIN, 4),
            (50, 1, Level.MEDIUM, Signal.MAINTAIN, 1),
            (51, 4, Level.HIGH, Signal.UP, 7),
            (100, 4, Level.HIGH, Signal.UP, 12),
            (100, 14, Level.HIGH, Signal.MAINTAIN, 14),
        ],
    )
    def test_up_above_fifty_an_hour_and_down_below_ten(self, world, requests, nodes, level, signal, target):
        world.report_demand(requests)
        assert decide(world, nodes) == (requests, requests, level, signal, target, 0, Cause.NONE)

    def test_the_fleet_follows_an_hour_of_traffic_and_falls_back_to_one(self, world):
        world.offer(capacity=16)
        for _ in range(12):
            world.report_demand(5)
            world.settle_fleet()
            peak = len(world.open_leases())
            world.run(5 * MINUTE)
        assert peak == 8
        world.run(HOUR)
        assert len(world.open_leases()) == 1

    def test_spares_stay_on_top_while_the_fleet_is_maintained(self, world):
        world.configure("scaling", spare_nodes=2)
        world.report_demand(30)
        assert [decide(world, nodes).target for nodes in (0, 2, 5)] == [2, 2, 5]


class TestBatchDeadlines:
    """A node serves 3,600 inputs an hour, and a plan leaves 15 minutes for it to start."""

    @pytest.mark.parametrize(("inputs", "target"), [(1, 1), (3600, 1), (3601, 2), (36_000, 10), (36_001, 11)])
    def test_a_job_gets_the_nodes_that_its_deadline_needs(self, world, inputs, target):
        world.submit_job(inputs, lifetime=HOUR + 15 * MINUTE)
        assert decide(world).target == target

    def test_the_smallest_job_on_a_full_fleet_needs_another_node(self, world):
        world.configure("scaling", requests_per_node_hour=20_000_000, headroom_bps=0)
        world.report_demand(1_000_000)
        world.submit_job(1, units=1)
        assert decide(world).target == 2

    def test_a_flood_with_a_distant_deadline_takes_one_node(self, world):
        world.submit_job(100_000, lifetime=7 * DAY)
        assert decide(world).target == 1

    def test_large_inputs_count_by_their_units(self, world):
        for _ in range(2):
            world.submit_job(60, units=100_000, lifetime=HOUR + 15 * MINUTE)
        assert decide(world).target == 3

    def test_batch_first_fills_the_slots_that_interactive_work_leaves_idle(self, world):
        world.report_demand(270)
        world.submit_job(1800, lifetime=HOUR + 15 * MINUTE)
        assert decide(world).target == 2
        world.submit_job(1, lifetime=HOUR + 15 * MINUTE)
        assert decide(world).target == 3

    def test_a_job_must_finish_together_with_those_ahead_of_it(self, world):
        world.submit_job(7200, lifetime=7 * DAY)
        world.submit_job(3600, lifetime=HOUR + 15 * MINUTE)
        world.submit_job(3600, lifetime=7 * DAY)
        assert decide(world).target == 3

    @pytest.mark.parametrize(("inputs", "target"), [(600, 2), (601, 3)])
    def test_a_job_that_is_nearly_due_does_not_ask_for_the_whole_fleet(self, world, inputs, target):
        world.submit_job(inputs, lifetime=HOUR)
        world.skip(HOUR)
        assert decide(world).target == target
        world.skip(1)
        assert decide(world).target == 0


class TestSchedule:
    MONDAY, TUESDAY, SUNDAY = 1, 2, 64

    def targets(self, world, shifts, times):
        world.send(world.scaler.set_schedule(shifts), world.admin)
        found = []
        for time in times:
            world.chain.warp(START_TIME + time)
            found.append(decide(world).target)
        return found

    def test_a_shift_counts_from_one_start_before_it_to_its_end(self, world):
        start, end = DAY + 9 * HOUR - 15 * MINUTE, DAY + 17 * HOUR
        shifts = [(self.TUESDAY, 9 * 60, 8 * 60, 3)]
        assert self.targets(world, shifts, [start - 1, start, end - 1, end]) == [0, 3, 3, 0]

    def test_a_shift_runs_only_on_its_weekdays(self, world):
        noons = [day * DAY + 12 * HOUR for day in range(14)]
        assert self.targets(world, [(0b0100101, 9 * 60, 8 * 60, 1)], noons) == [1, 0, 1, 0, 0, 1, 0] * 2

    def test_a_shift_runs_past_midnight_and_the_end_of_the_week(self, world):
        times = [2 * HOUR - 1, 2 * HOUR, 23 * HOUR, 6 * DAY + 23 * HOUR, 7 * DAY + HOUR]
        assert self.targets(world, [(self.SUNDAY, 22 * 60, 4 * 60, 2)], times) == [2, 0, 0, 2, 2]

    def test_a_whole_day_shift_lasts_to_its_end(self, world):
        times = [0, DAY - 15 * MINUTE, DAY - 1, DAY, 7 * DAY - 15 * MINUTE]
        assert self.targets(world, [(self.MONDAY, 0, 24 * 60, 2)], times) == [2, 2, 2, 0, 2]

    def test_the_largest_shift_counts_and_a_new_schedule_replaces_the_old(self, world):
        shifts = [(self.MONDAY, 0, 60, nodes) for nodes in (2, 5, 3)]
        assert self.targets(world, shifts, [0]) == [5]
        assert self.targets(world, shifts[:1], [0]) == [2]
        assert self.targets(world, [], [0]) == [0]

    def test_a_shift_is_only_a_floor(self, world):
        world.report_demand(600)
        assert self.targets(world, [(self.MONDAY, 0, 60, 2)], [0]) == [4]
