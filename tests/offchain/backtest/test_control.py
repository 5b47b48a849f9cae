"""The compiled policy in the simulator: that it is fed as on a real chain, and what it then does."""

import numpy as np
import pytest

from tests.harness import START_TIME, RevmChain, World
from tests.offchain.backtest.support import by_the_hour, exactly, fleet_at, outlasting_their_claims, scenario_for
from tidegate.backtest import control
from tidegate.backtest.control import run_tidegate
from tidegate.backtest.scaler import Scaler
from tidegate.backtest.workload import DAY, HOUR, JOB, MINUTE, Workload, from_rates
from tidegate.chain.abi import Reverted


def test_each_target_is_what_the_whole_deployment_gives_for_the_same_requests(monkeypatch):
    """No node starts, so that the real queue's backlog and jobs are the simulated ones without any keeper."""
    random = np.random.default_rng(0)
    arrivals = np.sort(np.concatenate([random.uniform(0, 400, 150), random.uniform(800, 900, 100)]))
    units, jobs = random.integers(1, 90_000, 250), np.array([(500, 502 + HOUR, 20_000, 700, 1)], JOB)
    workload = Workload("test", 1500, arrivals, np.ones(250, "f4"), units, jobs, START_TIME)
    scaling = {"requests_per_node_hour": 900, "units_per_node_hour": 10**7, "max_nodes": 64}
    scenario = scenario_for(workload, scaling=scaling, conditions={"lane": "chain", "failed_starts": 1})
    asked, target = [], Scaler.target
    monkeypatch.setattr(Scaler, "target", lambda *args: asked.append((*args[1:3], target(*args))) or asked[-1][2])
    run_tidegate(scenario)

    world = World(RevmChain(), scaling=dict(scenario.pool.scaling), window=dict(scenario.pool.window))
    submissions = [(int(time // 2 * 2 + 2), int(size)) for time, size in zip(arrivals, units, strict=True)]
    pending = sorted([*submissions, (502, 0)], key=lambda submission: submission[0])
    asked = [question for question in asked if question[0] < START_TIME + 2500]
    for time, nodes, simulated in asked:
        while pending and START_TIME + pending[0][0] <= time:
            landed, size = pending.pop(0)
            world.chain.warp(START_TIME + landed)
            world.submit(units=size) if size else world.submit_job(20_000, units=700, lifetime=HOUR)
        world.chain.warp(time)
        assert world.read(world.scaler.decide((4 * nodes, 4 * bool(nodes))))[0].target == simulated
    assert len({simulated for *_, simulated in asked}) > 10


def test_settings_that_the_contract_refuses_are_named():
    with pytest.raises(Reverted, match="rate_buckets is 200, but must be from 1 to"):
        run_tidegate(scenario_for(exactly([0], HOUR), scaling={"rate_buckets": 200}))


def test_the_fast_lanes_demand_reaches_the_window_late_and_whole():
    scenario = scenario_for(exactly(np.arange(100, 200), HOUR))
    landed, requests, units = control._demand_on_chain(scenario)
    assert landed.tolist() == [102, 132, 162, 192, 222]
    assert (requests[-1], units[-1]) == (100, 100_000)


@pytest.mark.parametrize("lane", ["fast", "chain"])
def test_one_request_wakes_the_pool_and_it_returns_to_zero(lane):
    scenario = scenario_for(exactly([HOUR], 3 * HOUR), conditions={"lane": lane, "patience": 900, "gateway_wait": 900})
    result = run_tidegate(scenario)
    assert result.launches == 1
    assert 600 < result.wait["p50"] < 630
    assert [fleet_at(scenario, result, time) for time in (HOUR - 60, HOUR + 60, 2 * HOUR)] == [0, 1, 0]


def test_a_node_that_never_starts_is_replaced():
    def wait(seed):
        conditions = {"lane": "chain", "failed_starts": 0.5, "seed": seed}
        result = run_tidegate(scenario_for(exactly([0], 2 * HOUR), conditions=conditions))
        return result.failures, round(result.wait["p50"] / MINUTE)

    assert {(0, 10), (1, 30)} <= set(map(wait, range(8)))


def test_the_backlog_of_a_slow_start_causes_no_overshoot():
    scenario = scenario_for(by_the_hour(0, 10, 10, 10), conditions={"lane": "chain", "start_seconds": 900})
    result = run_tidegate(scenario)
    assert result.fleet.max() <= 1.15 * result.fleet[750:].max()
    assert result.unserved == outlasting_their_claims(scenario)


@pytest.mark.parametrize("nodes", [0.4, 1.8, 8])
def test_nodes_are_ready_for_a_load_that_comes_at_the_same_hour_each_day(nodes):
    day = [0] * 9 + [nodes, nodes] + [0] * 13
    first, fourth = (scenario_for(by_the_hour(*day * days), start=(days - 1) * DAY) for days in (1, 4))
    assert run_tidegate(first).misses > 0.04
    assert run_tidegate(fourth).misses < 0.005


def test_a_shift_has_nodes_ready_for_a_known_event():
    airdrop = from_rates("test", np.array([0] * 18 + [2.0] + [0] * 5), HOUR, 20)
    assert run_tidegate(scenario_for(airdrop)).misses > 0.1
    assert run_tidegate(scenario_for(airdrop, schedule=[(1, 18 * 60, 60, 13)])).misses == 0


def test_batch_work_fills_idle_slots_and_meets_its_deadline():
    workload = by_the_hour(*[4] * 9)
    alone = run_tidegate(scenario_for(workload, start=HOUR))
    both = run_tidegate(scenario_for(workload.with_daily_batch(0.3, 60, 8 * HOUR), start=HOUR))
    assert both.batch_inputs > 0
    assert both.worst_share <= 0.03
    assert both.idle_node_hours < 0.7 * alone.idle_node_hours
