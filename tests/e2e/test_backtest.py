"""The simulator against the real stack on anvil, for one short trace."""

import asyncio
import json
from dataclasses import replace

import numpy as np
import pytest

from tests.e2e.support import lease_times, open_leases, tidegate, until
from tidegate.backtest.control import run_tidegate
from tidegate.backtest.events import read_demand, read_settings
from tidegate.backtest.scenario import Conditions, Scenario
from tidegate.backtest.traces import Reading
from tidegate.demo.history import History
from tidegate.devnet.presets import LocalProvider, quick_pool
from tidegate.devnet.stack import local_stack
from tidegate.drivers import standin_template
from tidegate.settings import Settings

WAVE = (2, 4, 4, 4, 4, 4, 2)
"""Requests in each second."""
TOKENS, SERVICE = 10, 1.0


async def test_a_replay_of_a_pools_own_events_gives_what_the_pool_did(local):
    node = standin_template(seconds_per_token=SERVICE / TOKENS)
    pool = quick_pool()
    async with local_stack(local, Settings(pools=[pool]), [LocalProvider("provider", "$1", 6)], node) as stack:
        await local.account("client")
        async with stack.client("client") as client, asyncio.TaskGroup() as group:
            for count in WAVE:
                for _ in range(count):
                    group.create_task(client.ask("When is high tide?", TOKENS))
                    await asyncio.sleep(1 / count)

        async def fleet_is_gone():
            return not await open_leases(stack)

        await until(fleet_is_gone)
        await stack.stop_programs()
        history = History(stack.chain, stack.deployment)
        await history.update()
        opened, activated, ended = await lease_times(stack)
        settings, _ = await read_settings(stack.chain, stack.pool)
        workload = await read_demand(stack.chain, stack.deployment, stack.pool, 3600, Reading())
        options = ["--pool", "1h", "--cold-start", "2s", "--service", "1s", "--warm-up", "0", "--json"]
        status, output, errors = await tidegate("backtest", *options, env=stack.environment("client"))

    assert status == 0, errors
    assert json.loads(output)["policies"]["tidegate"]["requests"] == len(workload.arrivals) == sum(WAVE)
    assert (settings.window, settings.scaling, settings.serving) == (pool.window, pool.scaling, pool.serving)

    # How long a process takes to start depends on the machine, so the simulator is told.
    start = np.mean([activated[lease] - opened[lease] for lease in activated])
    conditions = Conditions("chain", block_seconds=1, decide_seconds=1)
    conditions = replace(conditions, start_seconds=max(start - conditions.lease_overhead, 0))
    # Each request was sent during the second before its block.
    arrivals, seconds = workload.arrivals + 0.5, np.full(sum(WAVE), SERVICE, "f4")
    workload = replace(workload, arrivals=arrivals, seconds=seconds, span=300)
    simulated = run_tidegate(Scenario(workload, settings, conditions, 0, workload.span))

    real = {
        "peak nodes": history.peak_nodes,
        "node-seconds": sum(ended[lease] - opened[lease] for lease in opened),
        "wait p95": history.summary()["interactive_wait_p95_s"],
    }
    assert simulated.unserved == history.refunded == 0
    assert simulated.fleet.max() == pytest.approx(real["peak nodes"], abs=1)
    assert simulated.node_hours * 3600 == pytest.approx(real["node-seconds"], rel=0.35)
    assert simulated.wait["p95"] == pytest.approx(real["wait p95"], rel=0.35, abs=3)
