"""The simulated pool against queueing theory, and against the real scheduler and gateway."""

import asyncio
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.flood import VirtualTimeLoop
from tests.offchain.backtest.support import by_the_hour, exactly, outlasting_their_claims, scenario_for
from tidegate.backtest import state
from tidegate.backtest.control import report_times, run_tidegate
from tidegate.backtest.engine import step
from tidegate.backtest.results import measure
from tidegate.backtest.rivals import FixedFleet
from tidegate.backtest.scenario import Conditions
from tidegate.backtest.state import NEVER
from tidegate.backtest.workload import DAY, HOUR, JOB, Workload
from tidegate.backtest.world import PROBE_SECONDS, build_world
from tidegate.gateway.demand import Demand
from tidegate.keeper.node import limits_for
from tidegate.scheduling import Lane, SlotScheduler
from tidegate.settings import Window


def with_fleet(scenario, nodes, route, monitored=False):
    world = build_world(scenario, route, scenario.jobs, monitored)
    step(world, nodes, float(scenario.end + HOUR))
    return world


def waiting(seconds):
    return {"patience": seconds, "gateway_wait": seconds}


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
    chance, spare_rate = erlang_c(nodes * slots, load), (nodes * slots - load) / service
    assert (waits > 0).mean() == pytest.approx(chance, rel=0.03)
    assert waits.mean() == pytest.approx(chance / spare_rate, rel=0.07)
    assert result.misses == pytest.approx(chance * math.exp(-spare_rate * target), rel=0.06)
    assert result.wait["p95"] == pytest.approx(math.log(chance / 0.05) / spare_rate, rel=0.07)
    assert result.node_hours == pytest.approx(nodes * workload.span / HOUR)
    assert result.idle_node_hours / result.node_hours == pytest.approx(1 - load / nodes / slots, abs=0.005)


@pytest.mark.parametrize("programs", [{}, {"keeper_wait_target": 30} | waiting(1e6)], ids=["defaults", "patient"])
@pytest.mark.parametrize(
    ("serving", "load", "monitored"),
    [
        ({}, 0.3, False),
        ({}, 0.3, True),
        ({}, 1.05, False),
        ({"reserved_slots": 2}, 0.6, True),
        ({"batch_quota": 2}, 0.6, True),
        ({"reserved_slots": 0, "interactive_weight": 70, "batch_weight": 30}, 0.8, False),
        ({"reserved_slots": 1, "interactive_weight": 70, "batch_weight": 30}, 0.5, True),
    ],
)
def test_a_node_starts_everything_when_the_real_scheduler_does(serving, load, monitored, programs):
    # Inputs differ in length, since the order of things that end at the same instant is arbitrary.
    workload, input_seconds = with_job(by_the_hour(load, load), 100, 60), 60 + np.arange(100, dtype="f4") / 7
    scenario = scenario_for(workload, serving=serving, intake={"chunk_size": 100}, conditions=programs)
    conditions, limits = scenario.conditions, limits_for(4, scenario.pool.serving)
    world = build_world(scenario, state.FAST_LANE, scenario.jobs, monitored)
    world.pool["start_seconds"], world.work["seconds"][-100:], world.chunks["time_limit"] = 0, input_seconds, 10 * DAY
    step(world, 1, float(DAY))

    async def really():
        scheduler = SlotScheduler(limits, borrow=True, wait_target=conditions.keeper_wait_target)
        started, clock = np.full(len(world.work), NEVER), asyncio.get_running_loop().time

        async def submit(index, lane, time, wait=None):
            async def work():
                limit.reschedule(None)
                started[index] = clock()
                await asyncio.sleep(float(world.work["seconds"][index]))

            await asyncio.sleep(time)
            with suppress(TimeoutError):
                async with asyncio.timeout(wait) as limit:
                    await scheduler.run(lane, work)

        async def chunk():
            await asyncio.sleep(conditions.block_seconds)
            await asyncio.gather(*(submit(i, Lane.BATCH, 0) for i in range(len(started) - 100, len(started))))

        async def probe(time):
            await asyncio.sleep(time)
            await scheduler.run(Lane.INTERACTIVE, lambda: asyncio.sleep(PROBE_SECONDS), client="monitor")

        rounds = np.arange(1, 150 if monitored else 0) * scenario.probe_every
        wait = conditions.fast_lane_patience
        requests = (submit(index, Lane.INTERACTIVE, time, wait) for index, time in enumerate(workload.arrivals))
        await asyncio.gather(chunk(), *map(probe, rounds), *requests)
        return started

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        np.testing.assert_allclose(world.work["started"], runner.run(really()), atol=1e-4)
    assert (world.work["started"] > world.work["arrival"])[:-100].any()


def test_demand_is_reported_when_the_gateway_reports_it():
    arrivals = np.concatenate([np.arange(0.5, 600, 0.7), [2000.5], np.arange(4000.5, 4100, 9)])
    seconds = np.where(arrivals == 2000.5, 500, 0.1)
    demand, real, counted = Demand(10**6), [], 0
    for now in np.arange(0, 4200, 0.5):
        while counted < len(arrivals) and arrivals[counted] <= now:
            demand.count(1, 1, 10**9, arrivals[counted])
            counted += 1
        if (arrivals + seconds)[:counted].max(initial=0) > now:
            demand.want_a_node()
        if demand.take(60, 1200, now):
            real.append(now)
    simulated, wakes = report_times(arrivals, seconds, Window(), 0.5)
    assert simulated[wakes] == pytest.approx([time for time in real if 2010 < time < 4000], abs=1)
    assert wakes.sum() == 2
    assert abs(len(simulated) - len(real)) <= 1
    for time in (0, 2000, 4000):
        assert min(t for t in simulated if t > time) == pytest.approx(min(t for t in real if t > time), abs=1)


def test_a_request_on_chain_waits_for_its_block_and_its_claim():
    scenario = scenario_for(exactly([100.5], 200), conditions={"start_seconds": 0, "block_seconds": 12})
    assert with_fleet(scenario, 1, state.ON_CHAIN).work["started"].tolist() == [120]
    assert with_fleet(scenario, 1, state.FAST_LANE).work["started"].tolist() == [100.5]


def test_the_chain_serves_in_order_and_the_fast_lane_serves_the_timely_first():
    workload = exactly(np.arange(100, 200, 10.0), 1000, seconds=24)
    scenario = scenario_for(
        workload, slots=1, serving={"hold_multiple": 1}, conditions={"start_seconds": 0} | waiting(300)
    )
    assert (np.diff(with_fleet(scenario, 1, state.ON_CHAIN).work["started"]) > 0).all()
    assert (np.diff(with_fleet(scenario, 1, state.FAST_LANE).work["started"]) < 0).any()


def test_clients_give_up_and_count_as_misses():
    scenario = scenario_for(exactly([0, 400, 590], HOUR), conditions={"gateway_wait": HOUR})
    result = measure(scenario, with_fleet(scenario, 1, state.FAST_LANE))
    assert (result.unserved, result.misses) == pytest.approx((1 / 3, 2 / 3))
    assert (result.wait["p50"], result.late_wait["p95"]) == (200, 300)


def test_by_default_the_gateway_turns_away_what_a_rivals_queue_keeps():
    scenario = scenario_for(exactly([400, 590, 700, 701], HOUR, seconds=40), slots=1)
    assert with_fleet(scenario, 1, state.FAST_LANE).work["started"].tolist() == [NEVER, 600, 700, NEVER]
    assert with_fleet(scenario, 1, state.SHARED_QUEUE).work["started"].tolist() == [600, 640, 700, 740]
    assert FixedFleet().run(replace(scenario, start=650)).unserved == 0
    assert FixedFleet(turns_away=True).run(replace(scenario, start=650)).unserved == 0.5


def test_of_equally_loaded_nodes_the_gateway_takes_the_oldest():
    scenario = scenario_for(exactly(np.arange(700, 1100, 30), HOUR), scaling={"max_nodes": 4})
    world = with_fleet(scenario, 4, state.FAST_LANE)
    assert (world.nodes["mean_run"] > 0).tolist() == [True, False, False, False]


def test_probes_cancel_batch_work_and_their_time_is_idle():
    scenario = scenario_for(with_job(exactly([0], DAY), 64, 100, units=10_000), conditions={"start_seconds": 0})
    alone, probed = (with_fleet(scenario, 1, state.FAST_LANE, monitored) for monitored in (False, True))
    assert alone.work["setbacks"].sum() == 0
    assert probed.work["setbacks"].sum() == probed.work["started"].max() // scenario.probe_every > 0
    result = measure(scenario, probed)
    assert result.node_hours - result.idle_node_hours == pytest.approx((20 + 64 * 100) / 4 / HOUR)


@pytest.mark.parametrize(("seconds", "failures"), [(400, 0), (500, 1)])
def test_a_node_fails_if_three_probes_in_a_row_get_no_slot(seconds, failures):
    scenario = scenario_for(exactly([10], HOUR, seconds), slots=1, conditions={"start_seconds": 0})
    assert measure(scenario, with_fleet(scenario, 1, state.FAST_LANE, monitored=True)).failures == failures


def test_a_request_that_outlasts_its_claim_is_retried_and_then_abandoned():
    def attempts(units):
        workload = replace(exactly([700], HOUR, seconds=400), units=np.array([units]))
        [work] = with_fleet(scenario_for(workload), 1, state.ON_CHAIN).work
        return work["setbacks"], work["started"]

    assert (attempts(4096), attempts(4097)) == ((3, NEVER), (0, 702))


@pytest.mark.parametrize(("monitored", "fleets"), [(False, [1, 1]), (True, [3, 1])])
def test_only_a_rival_cancels_a_start_that_is_no_longer_needed(monitored, fleets):
    scenario = scenario_for(exactly([10], HOUR))
    world = build_world(scenario, state.FAST_LANE, scenario.jobs, monitored)
    step(world, 3, 100.0)
    assert [step(world, 1, until)[0] for until in (700.0, 800.0)] == fleets


def test_a_draining_node_finishes_its_work_is_billed_and_takes_no_more():
    scenario = scenario_for(exactly([700, 900], HOUR, seconds=1100))
    world = build_world(scenario, state.FAST_LANE, scenario.jobs)
    step(world, 1, 800.0)
    step(world, 0, float(HOUR))
    result = measure(scenario, world)
    assert (result.node_hours, result.unserved) == (0.5, 0.5)
    assert result.idle_node_hours == pytest.approx(0.5 - 1100 / 4 / HOUR)


def test_a_failed_nodes_work_is_done_again_and_its_lost_time_is_idle():
    scenario = scenario_for(with_job(exactly([990], DAY, seconds=100), 8, 500, units=10_000), conditions=waiting(1000))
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
    assert (result.unserved == outlasting_their_claims(scenario)) == (lane == "chain")
