"""Each rival's answer to an even load, worked out from its published algorithm. A node serves 0.2 requests a second."""

import numpy as np
import pytest

from tests.offchain.backtest.support import by_the_hour, exactly, fleet_at, scenario_for
from tidegate.backtest.rivals import Clairvoyant, FixedFleet, Hpa, Kpa
from tidegate.backtest.tuning import Tuner
from tidegate.backtest.workload import HOUR


def fleets(rival, phases, times, **conditions):
    """`phases` are the nodes' worth of load in each 1,200 s."""
    arrivals = [1200 * n + np.arange(0.01, 1200, 5 / nodes) for n, nodes in enumerate(phases) if nodes]
    workload = exactly(np.concatenate(arrivals), 1200 * len(phases))
    scenario = scenario_for(workload, scaling={"max_nodes": 200}, conditions={"start_seconds": 0} | conditions)
    result = rival.run(scenario)
    return [fleet_at(scenario, result, time) for time in times]


def test_hpa_adds_four_or_doubles_every_fifteen_seconds():
    assert fleets(Hpa(0, metric="rate", window=15), [30], [7, 22, 37, 52, 67]) == [1, 5, 10, 20, 30]


def test_hpa_ignores_a_tenth_either_way():
    assert fleets(Hpa(0, metric="rate", window=15), [20, 21.5, 18.5, 23], [1100, 2300, 3500, 4700]) == [20, 20, 20, 23]


def test_hpa_falls_only_after_its_window():
    assert fleets(Hpa(0, metric="rate", window=15), [20, 5], [1490, 1560]) == [20, 5]


def test_hpa_by_requests_in_flight_keeps_its_headroom():
    assert fleets(Hpa(0.5), [8, 8], [2300]) in ([12], [13])


@pytest.mark.parametrize("kind", [Hpa, Kpa])
def test_with_no_minimum_a_rival_sleeps_and_wakes(kind):
    assert fleets(kind(0.3, min_nodes=0), [0.5, 0, 0.5], [1100, 2300, 3500]) == [1, 0, 1]
    assert fleets(kind(0.3), [0.5, 0, 0.5], [2300]) == [1]


def test_kpa_panics_at_twice_the_ready_nodes_and_otherwise_follows_its_stable_window():
    kpa = Kpa(-0.001, metric="rate", window=600)
    assert fleets(kpa, [10, 25], [1100, 1280]) == [10, 25]
    assert fleets(kpa, [10, 15], [1280, 1850]) == [11, 15]


def test_kpa_holds_for_its_scale_down_delay():
    assert fleets(Kpa(-0.001, metric="rate", hold=600), [10, 5], [1750, 1950]) == [10, 5]


def test_the_clairvoyant_orders_one_cold_start_ahead():
    clairvoyant = Clairvoyant(-0.001, smoothing_minutes=1)
    assert fleets(clairvoyant, [2, 9, 2], [550, 650, 2350, 2500], start_seconds=600) == [2, 9, 9, 2]


def test_a_separate_batch_pool_adds_its_hours_and_none_are_idle():
    workload = by_the_hour(3, 3)
    alone, both = (FixedFleet().run(scenario_for(w)) for w in (workload, workload.with_daily_batch(0.5, 60, HOUR)))
    assert both.node_hours - alone.node_hours == pytest.approx(0.5 * workload.seconds.sum() / 4 / HOUR, rel=0.01)
    assert (both.idle_node_hours, both.late_batch) == (alone.idle_node_hours, 0)


@pytest.mark.parametrize("first_guess", [-0.5, 0.15, 1.5])
def test_a_fit_finds_the_smallest_fleet_that_meets_the_target(first_guess):
    scenario = scenario_for(by_the_hour(*[6] * 8), start=HOUR)
    tuner = Tuner(scenario)
    every_size = [FixedFleet(headroom).run(scenario) for headroom in np.arange(-0.4, 0.4, 0.05)]
    cheapest = min(result.dollars for result in every_size if result.misses <= 0.01)
    assert tuner.fit(FixedFleet(first_guess)).result.dollars == cheapest


def test_tuning_beats_the_defaults_and_an_impossible_target_is_not_claimed():
    scenario = scenario_for(by_the_hour(4, 5, 7, 8, 7, 5, 4, 4), start=HOUR)
    tuner = Tuner(scenario)
    tuned = tuner.tune(Kpa())
    assert tuner.meets_target(tuned)
    assert tuned.result.dollars < 0.9 * tuner.fit(Kpa()).result.dollars

    capped = Tuner(scenario_for(scenario.workload, start=HOUR, scaling={"max_nodes": 3}))
    assert not capped.meets_target(capped.fit(Hpa()))
