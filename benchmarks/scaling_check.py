"""One trace through a real gateway, keeper, monitor and anvil, and through the simulator: `make bench-scaling-check`.

Writes benchmarks/scaling_check.json. Waits of a second or two decide the result, so a busy machine can fail it.
"""

import asyncio
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import openai

from tests.e2e.support import lease_times, open_leases, until
from tidegate.backtest.control import run_tidegate
from tidegate.backtest.scenario import Conditions, Scenario
from tidegate.backtest.state import Array
from tidegate.backtest.workload import HOUR, MINUTE, Workload, from_rates
from tidegate.cli.running import run
from tidegate.demo.history import History
from tidegate.devnet.presets import LocalProvider
from tidegate.devnet.stack import Stack, local_chain, local_stack
from tidegate.drivers import standin_template
from tidegate.gateway.keys import open_key
from tidegate.settings import Leasing, PoolSettings, Scaling, Settings, Window

# Requests, buckets, probes and the gateway's wait all take a tenth of their time in the scaling benchmark.
SLOTS, SERVICE, TOKEN_SECONDS, START_SECONDS, GATEWAY_WAIT = 4, 2, 0.05, 20, 3
NODES_BY_MINUTE = (0.5, 1, 3.5, 3.5, 1, 0.5)
POOL = PoolSettings(
    model="stand-in",
    window=Window(bucket_seconds=6, bucket_count=10),
    leasing=Leasing(term_seconds=60, drain_seconds=12),
    scaling=Scaling(
        max_nodes=8,
        node_slots=SLOTS,
        requests_per_node_hour=SLOTS * HOUR // SERVICE,
        units_per_node_hour=0,
        headroom_bps=0,
    ),
)
TOLERANCES = {"node_seconds": 0.1, "peak_nodes": 0.25, "turned_away": 0.25, "waited_over_a_second": 0.25}
"""As shares of the real figure."""


def trace() -> Workload:
    """It wakes the pool from zero, and its step overloads the fleet until more nodes have started."""
    drawn = from_rates("check", np.array(NODES_BY_MINUTE) * SLOTS / SERVICE, MINUTE, SERVICE)
    return replace(drawn, seconds=np.ceil(drawn.seconds / TOKEN_SECONDS) * TOKEN_SECONDS, span=drawn.span + 3 * MINUTE)


async def send(stack: Stack, key: str, workload: Workload) -> Array:
    """Each request's time beyond its tokens, or infinity if it was turned away."""
    began, messages = time.monotonic(), [{"role": "user", "content": "When is high tide?"}]

    async def ask(arrival: float, seconds: float) -> float:
        await asyncio.sleep(began + arrival - time.monotonic())
        sent, tokens = time.monotonic(), round(seconds / TOKEN_SECONDS)
        try:
            await client.chat.completions.create(model=POOL.model, messages=messages, max_tokens=tokens)
        except openai.APIStatusError as error:
            if error.code not in ("rate_limit_exceeded", "no_node_ready"):
                raise
            return np.inf
        return time.monotonic() - sent - seconds

    async with openai.AsyncOpenAI(
        base_url=f"{stack.deployment.gateway_urls[0]}/v1", api_key=key, max_retries=0
    ) as client:
        return np.array(await asyncio.gather(*map(ask, workload.arrivals.tolist(), workload.seconds.tolist())))


async def really(folder: Path, workload: Workload) -> tuple[dict[str, float], int, float]:
    """The figures, the chain's time when the trace began, and the mean seconds from a lease's opening to its use."""
    node, providers = standin_template(START_SECONDS, TOKEN_SECONDS), [LocalProvider("provider", "$1", 8, SLOTS)]
    async with local_chain(folder) as local, local_stack(local, Settings(pools=[POOL]), providers, node) as stack:
        await stack.children["gateway"].stop()
        config = json.loads((folder / "gateway.json").read_text()) | {"wait_seconds": GATEWAY_WAIT}
        await (await stack.start("gateway", "gateway", config)).wait_for_port(config["port"])
        payer, gateway = await local.account("client"), await local.account("gateway")
        key = await open_key(payer, stack.deployment, gateway.address, 10**18, 86400)
        origin = (await stack.chain.block()).timestamp
        waits = await send(stack, key.text, workload)

        async def fleet_is_gone() -> bool:
            return not await open_leases(stack)

        await until(fleet_is_gone)
        stack.require_running()
        history = History(stack.chain, stack.deployment)
        await history.update()
        opened, activated, ended = await lease_times(stack)
    figures = {
        "node_seconds": sum(ended[lease] - opened[lease] for lease in opened),
        "peak_nodes": history.peak_nodes,
        "launches": len(opened),
        "turned_away": int(np.isinf(waits).sum()),
        "waited_over_a_second": int((waits > 1).sum()),
    }
    return figures, origin, float(np.mean([activated[lease] - opened[lease] for lease in activated]))


def simulated(workload: Workload, start_seconds: float) -> dict[str, float]:
    """How long a process takes to start depends on the machine, so the simulator is told."""
    conditions = Conditions(block_seconds=1, decide_seconds=1, wait_target=1, gateway_wait=GATEWAY_WAIT)
    conditions = replace(conditions, start_seconds=start_seconds - conditions.lease_overhead)
    result = run_tidegate(Scenario(workload, POOL, conditions, 0, workload.span))
    return {
        "node_seconds": round(result.node_hours * HOUR),
        "peak_nodes": round(result.fleet.max()),
        "launches": result.launches,
        "turned_away": round(result.unserved * result.requests),
        "waited_over_a_second": round(result.misses * result.requests),
    }


def main() -> None:
    workload = trace()
    with tempfile.TemporaryDirectory(prefix="tidegate-check-") as scratch:
        real, origin, start_seconds = run(really(Path(scratch), workload))
    model = simulated(replace(workload, origin=origin), start_seconds)
    apart = [name for name, share in TOLERANCES.items() if abs(model[name] - real[name]) > share * real[name]]
    figures = {"requests": len(workload.arrivals), "real": real, "simulated": model, "out_of_tolerance": apart}
    text = json.dumps(figures | {"load_average": round(os.getloadavg()[1], 1)}, indent=2) + "\n"
    Path(__file__).with_suffix(".json").write_text(text, encoding="utf-8")
    print(text)
    sys.exit(bool(apart))


if __name__ == "__main__":
    main()
