"""The simulated pool against queueing theory, and against the real scheduler and gateway."""

import asyncio
import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.flood import VirtualTimeLoop
from tests.offchain.backtest.support import by_the_hour, exactly, scenario_for
from tidegate.backtest import state
from tidegate.backtest.control import report_times, run_tidegate
from tidegate.backtest.engine import step
from tidegate.backtest.results import measure
from tidegate.backtest.scenario import Conditions
from tidegate.backtest.workload import DAY, HOUR, JOB, Workload
from tidegate.backtest.world import build_world
from tidegate.gateway.demand import Demand
from tidegate.keeper.node import limits_for
from tidegate.scheduling import Lane, SlotScheduler


def with_fleet(scenario, nodes, route):
    world = build_world(scenario, route, scenario.jobs)
    step(world, nodes, float(scenario.end + HOUR))
    return world


def with_job(workload, inputs, seconds, deadline=DAY, units=1000):
    return replace(workload, jobs=np.array([(0, deadline, inputs, units, seconds)], JOB))


def erlang_c(servers, load):
    blocked = 1.0
    for count in range(1, servers + 1):
        blocked = load * blocked / (count + load * blocked)
    return blocked / (1 - load / servers * (1 - blocked))


@pytest.mark.parametrize(("nodes", "slots", "load"), [(1, 1, 0.6), (2, 4, 6.4), (8, 4, 27.0)])
def test_a_shared_queue_waits_as_erlang_c_says(nodes, slots, load):
    random, count, service, target = np.random.default_rng(1), 600_000, 10, 2
    arrivals = np.cumsum(random.exponential(service / load, count))
    workload = Workload("M/M/c", arrivals[-1] + 1, arrivals, random.exponential(service, count), np.ones(count, "i4"))
    conditions = {"start_seconds": 0, "wait_target": target, "patience": 3600}
    scenario = scenario_for(workload, slots=slots, conditions=conditions)
    world = with_fleet(scenario, nodes, state.SHARED_QUEUE)
    result, waits = measure(scenario, world), world.work["started"] - arrivals

    # The formula is steep near full load, so it gets the load that was drawn.
    load = workload.seconds.sum() / workload.span
    waiting, spare_rate = erlang_c(nodes * slots, load), (nodes * slots - load) / service
    assert (waits > 0).mean() == pytest.approx(waiting, rel=0.03)
    assert waits.mean() == pytest.approx(waiting / spare_rate, rel=0.07)
    assert result.misses == pytest.approx(waiting * math.exp(-spare_rate * target), rel=0.06)
    assert result.wait["p95"] == pytest.approx(math.log(waiting / 0.05) / spare_rate, rel=0.07)
    assert result.node_hours == pytest.approx(nodes * workload.span / HOUR)
    assert result.idle_node_hours / result.node_hours == pytest.approx(1 - load / nodes / slots, abs=0.005)


@pytest.mark.parametrize(
    ("serving", "load"),
    [
        ({}, 0.3),
        ({}, 1.05),
        ({"reserved_slots": 2}, 0.6),
        ({"batch_quota": 2}, 0.6),
        ({"reserved_slots": 0, "interactive_weight": 70, "batch_weight": 30}, 0.8),
        ({"reserved_slots": 1, "interactive_weight": 70, "batch_weight": 30}, 0.5),
    ],
)
def test_a_node_starts_everything_when_the_real_scheduler_does(serving, load):
    # Inputs differ in length, since the order of things that end at the same instant is arbitrary.
    workload, input_seconds = with_job(by_the_hour(load, load), 100, 60), 60 + np.arange(100, dtype="f4") / 7
    scenario = scenario_for(
        workload, serving=serving, intake={"chunk_size": 100}, conditions={"start_seconds": 0, "patience": 1e6}
    )
    world = build_world(scenario, state.FAST_LANE, scenario.jobs)
    world.work["seconds"][-100:], world.chunks["time_limit"] = input_seconds, 10 * DAY
    step(world, 1, float(DAY))

    async def really():
        scheduler = SlotScheduler(limits_for(4, scenario.pool.serving), borrow=True, wait_target=30)
        started = np.zeros(len(world.work))

        async def submit(index, lane):
            async def work():
                started[index] = asyncio.get_running_loop().time()
                await asyncio.sleep(float(world.work["seconds"][index]))

            await scheduler.run(lane, work)

        async def request(index):
            await asyncio.sleep(workload.arrivals[index])
            await submit(index, Lane.INTERACTIVE)

        async def chunk():
            await asyncio.sleep(scenario.conditions.block_seconds)
            await asyncio.gather(*(submit(index, Lane.BATCH) for index in range(len(started) - 100, len(started))))

        await asyncio.gather(chunk(), *map(request, range(len(workload.arrivals))))
        return started

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        np.testing.assert_allclose(world.work["started"], runner.run(really()), atol=1e-4)
    assert (world.work["started"] > world.work["arrival"])[:-100].any()


def test_demand_is_reported_when_the_gateway_reports_it():
    arrivals = np.concatenate([np.arange(0.5, 600, 0.7), [2000.5], np.arange(4000.5, 4100, 9)])
    demand, real, counted = Demand(10**6), [], 0
    for now in np.arange(0, 4200, 0.5):
        while counted < len(arrivals) and arrivals[counted] <= now:
            demand.count(1, 1, 10**9, arrivals[counted])
            counted += 1
        if demand.take(60, 1200, now):
            real.append(now)
    simulated = report_times(arrivals, 60, 0.5)
    assert abs(len(simulated) - len(real)) <= 1
    for time in (0, 2000, 4000):
        assert min(t for t in simulated if t > time) == pytest.approx(min(t for t in real if t > time), abs=1)


def test_a_request_on_chain_waits_for_its_block_and_its_claim():
    scenario = scenario_for(exactly([100.5], 200), conditions={"start_seconds": 0, "block_seconds": 12})
    assert with_fleet(scenario, 1, state.ON_CHAIN).work["started"].tolist() == [120]
    assert with_fleet(scenario, 1, state.FAST_LANE).work["started"].tolist() == [100.5]


def test_the_chain_serves_in_order_and_the_fast_lane_serves_the_timely_first():
    workload = exactly(np.arange(100, 200, 10.0), 1000, seconds=24)
    scenario = scenario_for(workload, slots=1, serving={"hold_multiple": 1}, conditions={"start_seconds": 0})
    assert (np.diff(with_fleet(scenario, 1, state.ON_CHAIN).work["started"]) > 0).all()
    assert (np.diff(with_fleet(scenario, 1, state.FAST_LANE).work["started"]) < 0).any()


def test_clients_give_up_and_count_as_misses():
    scenario = scenario_for(exactly([0, 400, 590], HOUR))
    result = measure(scenario, with_fleet(scenario, 1, state.FAST_LANE))
    assert (result.unserved, result.misses) == pytest.approx((1 / 3, 2 / 3))
    assert (result.wait["p50"], result.late_wait["p95"]) == (200, 300)


def test_a_draining_node_finishes_its_work_is_billed_and_takes_no_more():
    scenario = scenario_for(exactly([700, 900], HOUR, seconds=1100))
    world = build_world(scenario, state.FAST_LANE, scenario.jobs)
    step(world, 1, 800.0)
    step(world, 0, float(HOUR))
    result = measure(scenario, world)
    assert (result.node_hours, result.unserved) == (0.5, 0.5)
    assert result.idle_node_hours == pytest.approx(0.5 - 1100 / 4 / HOUR)


def test_a_failed_nodes_work_is_done_again_and_its_lost_time_is_idle():
    scenario = scenario_for(
        with_job(exactly([990], DAY, seconds=100), 8, 500, units=10_000), conditions={"patience": 1000}
    )
    world = build_world(scenario, state.FAST_LANE, scenario.jobs)
    world.lifetimes[0] = 400
    step(world, 1, 1000.0)
    step(world, 1, 1010.0)
    assert world.pool["retry_chunks"] == 1
    step(world, 1, float(DAY))
    result = measure(scenario, world)
    assert (result.failures, result.launches, result.unserved, result.late_batch) == (1, 2, 0, 0)
    assert world.work["started"].min() == 1600
    assert result.node_hours - result.idle_node_hours == pytest.approx((100 + 8 * 500) / 4 / HOUR)


def test_a_chunk_that_outlasts_its_claim_is_retried_and_then_abandoned():
    scenario = scenario_for(with_job(exactly([0], DAY), 64, 600, units=1))
    world = with_fleet(scenario, 1, state.FAST_LANE)
    assert world.chunks["attempts"].tolist() == [1 + scenario.pool.serving.max_retries]
    assert measure(scenario, world).late_batch == 1


def test_inputs_that_end_after_their_deadline_are_late():
    scenario = scenario_for(with_job(exactly([0], DAY), 16, 100, deadline=810))
    assert measure(scenario, with_fleet(scenario, 1, state.FAST_LANE)).late_batch == 0.5


@pytest.mark.parametrize("lane", ["fast", "chain"])
def test_a_troubled_run_loses_track_of_nothing_and_repeats_exactly(lane):
    conditions = {"lane": lane, "node_life": 2 * HOUR, "failed_starts": 0.2}
    workload = by_the_hour(2, 6, 0, 3, 1, 0).with_daily_batch(0.3, 60, 5 * HOUR)
    scenario = scenario_for(workload, conditions=conditions)
    result = run_tidegate(scenario)
    assert result == run_tidegate(scenario)
    assert result != run_tidegate(replace(scenario, conditions=Conditions(**conditions, seed=1)))
    assert result.failures > 5
    assert (result.requests, result.batch_inputs) == (len(workload.arrivals), workload.jobs["inputs"].sum())
    assert result.fleet.mean() * 6 == pytest.approx(result.node_hours)
    assert result.dollars == pytest.approx(2 * result.node_hours + result.gas * 0.03 / 1e6)
    assert (result.unserved == 0) == (lane == "chain")
