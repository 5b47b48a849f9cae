"""`make bench-load`: one keeper under a usual load and ten times it. Writes benchmarks/fleet_load.json.

The keeper, gateway and monitor are the real processes. Every node is a path on one server that answers at once, so
the figures are Tidegate's own. Blocks are a second apart.
"""

import asyncio
import json
import os
import re
import statistics
import tempfile
import time
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path
from typing import Any

import aiohttp
import psutil
from aiohttp import web

from benchmarks.chaos.relay import Relay, relay_to
from tidegate.chain.enums import State
from tidegate.chain.rpc import as_request
from tidegate.chain.view import PoolView
from tidegate.cli.running import run
from tidegate.devnet.presets import LocalProvider
from tidegate.devnet.processes import HOST, free_ports
from tidegate.devnet.stack import Stack, local_chain, local_stack
from tidegate.drivers import standin_template
from tidegate.inference import Inference
from tidegate.payloads.commitments import Sealed
from tidegate.payloads.remote import PayloadClient
from tidegate.retrying import in_background, repeat
from tidegate.settings import Budget, Leasing, PoolSettings, Scaling, Settings
from tidegate.web.serving import listening
from tidegate.web.tokens import TokenIssuer

SIZES = {"usual": (20, 1000), "tenfold": (200, 10_000)}
SOAK_WAVES, SOAK_REQUESTS = 16, 1000
IDLE_BLOCKS = 10
ANSWER = {"choices": [{"message": {"role": "assistant", "content": "canned"}}]}


class Load:
    def __init__(self, stack: Stack, relay: Relay, http: aiohttp.ClientSession) -> None:
        self.stack, self.relay, self.http = stack, relay, http
        self.view = PoolView(stack.chain, stack.deployment, stack.pool)
        self.mined_at: dict[int, float] = {}

    @property
    def keeper(self) -> psutil.Process:
        return psutil.Process(self.stack.children["keeper"].process.pid)

    async def mine(self) -> None:
        """Mined from here, so that each block's time is known to the millisecond."""
        await self.stack.chain.request("evm_mine")
        mined_at = time.time()
        self.mined_at[(await self.stack.chain.block()).number] = mined_at

    async def queue_up(self, count: int) -> None:
        """Private requests that share one body. The keeper still fetches and checks it for each."""
        stack, request = self.stack, Inference.chat("Hello", 5)
        client, item = await stack.local.account("client"), Sealed.seal(0, {"url": request.path, "body": request.body})
        payloads = PayloadClient(self.http, stack.deployment.gateway_urls, TokenIssuer(client.signer), stack.pool)
        await payloads.store_inputs(item.commitment(), [item])
        fee = await stack.chain.read(stack.pool.queue.quote(request.units()))
        call = stack.pool.queue.submit(item.commitment(), request.units(), fee).paying(fee)
        await stack.chain.request("anvil_impersonateAccount", client.address)
        first, fixed = await stack.chain.nonce(client.address), {"gas": hex(250_000), "gasPrice": hex(10**9)}
        for nonce in range(first, first + count):
            transaction = as_request(call, client.address) | fixed | {"nonce": hex(nonce)}
            await stack.chain.request("eth_sendTransaction", transaction)
            if nonce % 100 == 0:
                await stack.chain.request("evm_mine")
        while await stack.chain.nonce(client.address, "latest") < first + count:
            await stack.chain.request("evm_mine")

    async def until_served(self) -> None:
        await self.view.refresh()
        while self.view.book.tickets:
            self.stack.require_running()
            await asyncio.sleep(0.25)
            await self.view.refresh()

    async def start_delays(self) -> list[float]:
        """From each lease's block to the keeper's call to its driver, which it logs just before."""
        allocator, last = self.stack.pool.allocator, (await self.stack.chain.block()).number
        opened = await self.stack.chain.events(allocator, [allocator.artifact.topic("LeaseOpened")], 0, last)
        lines = re.findall(r"(.*) INFO lease (\d+): starting a node", self.stack.children["keeper"].log.read_text())
        called = {int(lease): datetime.fromisoformat(at).timestamp() for at, lease in reversed(lines)}
        return [called[event["lease"]] - self.mined_at[event.block] for event in opened]

    async def measure(self, leases: int, requests: int) -> dict[str, Any]:
        stack, chain = self.stack, self.stack.chain
        while sum(lease.state == State.ACTIVE for lease in self.view.leases.values()) < leases:
            await asyncio.sleep(0.5)
            await self.view.refresh()
        delays = await self.start_delays()

        self.relay.calls.clear()
        idle_from, idle_cpu = (await chain.block()).number, _cpu(self.keeper)
        await asyncio.sleep(IDLE_BLOCKS)
        idle_blocks = (await chain.block()).number - idle_from
        idle_calls, idle_cpu = self.relay.calls.total(), _cpu(self.keeper) - idle_cpu

        self.keeper.suspend()
        await self.queue_up(requests)
        self.relay.calls.clear()
        first, cpu, started = (await chain.block()).number, _cpu(self.keeper), time.monotonic()
        self.keeper.resume()
        await self.until_served()
        seconds, last = time.monotonic() - started, (await chain.block()).number
        ended = await chain.events(stack.pool.queue, [stack.pool.queue.artifact.topic("Ended")], first, last)
        return {
            "leases": leases,
            "queued": requests,
            "delivered": (delivered := sum(event["outcome"] == 0 for event in ended)),
            "served_per_second": round(delivered / seconds, 1),
            "rpc_calls_per_idle_block": round(idle_calls / idle_blocks, 1),
            "rpc_calls_per_busy_block": round(self.relay.calls.total() / (last - first), 1),
            "keeper_idle_cpu_share": round(idle_cpu / IDLE_BLOCKS, 3),
            "keeper_cpu_ms_per_request": round((_cpu(self.keeper) - cpu) * 1000 / requests, 2),
            "keeper_megabytes": _megabytes(self.keeper),
            "block_to_driver_call_s": {"median": round(statistics.median(delays), 2), "max": round(max(delays), 2)},
        }

    async def soak(self) -> list[int]:
        sizes = []
        for _ in range(SOAK_WAVES):
            await self.queue_up(SOAK_REQUESTS)
            await self.until_served()
            sizes.append(_megabytes(self.keeper))
        return sizes


async def run_size(leases: int, requests: int, soak: bool) -> dict[str, Any]:
    async def answer(_: web.Request) -> web.Response:
        return web.json_response(ANSWER)

    pool = PoolSettings(
        model="canned",
        budget=Budget(cap="$1000"),
        leasing=Leasing(term_seconds=3600),
        scaling=Scaling(min_nodes=leases, max_nodes=leases),
    )
    nodes, (node_port, keeper_port) = web.Application(), free_ports(2)
    nodes.router.add_route("*", "/{path:.*}", answer)
    async with AsyncExitStack() as exits:
        folder = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="tidegate-load-")))
        await exits.enter_async_context(listening(nodes, HOST, node_port))
        local = await exits.enter_async_context(local_chain(folder))
        stack = await exits.enter_async_context(local_stack(local, Settings(pools=[pool]), [], standin_template()))
        relay = await exits.enter_async_context(relay_to(local.url))
        load = Load(stack, relay, await exits.enter_async_context(aiohttp.ClientSession()))
        await local.chain.request("evm_setIntervalMining", 0)
        await exits.enter_async_context(in_background(repeat("mining", load.mine, 1)))

        # No lease may open before the keeper runs, and only the keeper's calls are to be counted.
        admin = await local.account("admin")
        await admin.send(stack.pool.allocator.set_paused(True))
        local.url = relay.url
        options = {
            "state_dir": str(folder / "nodes"),
            "attach": [f"http://{HOST}:{node_port}/{n}" for n in range(leases)],
        }
        keeper = await stack.add_provider(LocalProvider("keeper", "$1", leases, slots=8), keeper_port, options=options)
        await keeper.wait_for_port(keeper_port)
        await admin.send(stack.pool.allocator.set_paused(False))
        figures = await load.measure(leases, requests)
        if soak:
            figures["keeper_megabytes_after_each_further_thousand"] = await load.soak()
    return figures | {"load_average": round(os.getloadavg()[0], 1)}


def _cpu(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def _megabytes(process: psutil.Process) -> int:
    return round(process.memory_info().rss / 1e6)


if __name__ == "__main__":
    result = {name: run(run_size(*size, soak=name == "usual")) for name, size in SIZES.items()}
    print(text := json.dumps({"cores": os.cpu_count()} | result, indent=2))
    Path(__file__).with_suffix(".json").write_text(text + "\n")
