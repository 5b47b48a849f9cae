"""One chaos run, from a new chain to its figures."""

import asyncio
import json
import logging
import os
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import aiohttp

from benchmarks.chaos.faults import DEEPEST_REORG, Faults
from benchmarks.chaos.outcome import judge
from benchmarks.chaos.relay import relay_to
from benchmarks.chaos.traffic import Traffic
from tidegate.chain.profiles import ChainProfile
from tidegate.chain.sender import Sender
from tidegate.chain.view import PoolView
from tidegate.devnet.presets import LocalProvider
from tidegate.devnet.stack import Stack, local_chain, local_stack
from tidegate.drivers import NodeTemplate
from tidegate.errors import TidegateError
from tidegate.gateway.keys import open_key
from tidegate.retrying import in_background, repeat
from tidegate.settings import (
    Budget,
    Intake,
    Leasing,
    PoolSettings,
    RegistrySettings,
    Scaling,
    Serving,
    Settings,
    Window,
)

log = logging.getLogger(__name__)

CLIENTS = 4
FAULT_SECONDS = 90
SETTLE_SECONDS = 400
OVERTIME_SECONDS = 900
"""A run that takes this much longer than its traffic has hung, and fails."""
PROVIDERS = [LocalProvider(f"keeper-{n}", f"${n}", capacity=3, slots=16) for n in (1, 2, 3)]
# Production's proportions at about a twentieth of its times. A claim outlasts the wait for confirmations.
SETTINGS = Settings(
    chain=ChainProfile(confirmations=DEEPEST_REORG),
    registry=RegistrySettings(cool_down_seconds=2, max_cool_down_seconds=8),
    pools=[
        PoolSettings(
            model="stand-in",
            intake=Intake(request_lifetime=240, chunk_size=25, min_job_lifetime=60, max_job_lifetime=300),
            serving=Serving(hold_multiple=4, claim_seconds=45, max_retries=4, seconds_per_thousand_units=5),
            budget=Budget(per_day="$10000", cap="$100"),
            leasing=Leasing(start_seconds=30, paid_start_seconds=5, term_seconds=40, drain_seconds=5, max_strikes=2),
            window=Window(bucket_seconds=2, bucket_count=10),
            scaling=Scaling(
                max_nodes=9, node_slots=16, requests_per_node_hour=14_400, backlog_seconds=30, lead_seconds=5
            ),
        )
    ],
)


@dataclass(frozen=True)
class Size:
    seconds: int
    rounds: int
    """Each round has one fault of every kind."""
    on_chain: int
    fast: int
    jobs: int


FULL = Size(seconds=900, rounds=13, on_chain=4500, fast=4500, jobs=20)
SHORT = Size(seconds=70, rounds=1, on_chain=250, fast=250, jobs=2)


async def run_chaos(folder: Path, size: Size, seed: int) -> dict[str, Any]:
    token, started = folder / "never-start", time.monotonic()
    command = [
        sys.executable,
        "-P",
        str(Path(__file__).with_name("node.py")),
        str(token),
        "{port}",
        "{model}",
        "{slots}",
    ]
    node = NodeTemplate(command=command, api_key_env="STANDIN_API_KEY")
    async with AsyncExitStack() as exits, asyncio.timeout(size.seconds + OVERTIME_SECONDS):
        direct = await exits.enter_async_context(local_chain(folder))
        relays = [await exits.enter_async_context(relay_to(direct.url)) for _ in range(2)]
        # Programs and clients go through the relays. Only the run's own checks see anvil as it is.
        local = replace(direct, url=",".join(relay.url for relay in relays))
        stack = await exits.enter_async_context(local_stack(local, SETTINGS, PROVIDERS, node))
        await _settle_often(stack)
        payer, gateway = await local.account("fast"), await local.account("gateway")
        key = await open_key(payer, stack.deployment, gateway.address, 10**18, 86400)
        for number in range(CLIENTS):
            await local.account(f"client-{number}")
        # Past the reach of any reorganisation.
        await stack.chain.request("anvil_mine", DEEPEST_REORG + 1, 0)

        clients = [await exits.enter_async_context(stack.client(f"client-{n}")) for n in range(CLIENTS)]
        http = aiohttp.ClientSession(
            stack.deployment.gateway_urls[0],
            headers={"Authorization": f"Bearer {key.text}"},
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
        )
        traffic = Traffic(clients, await exits.enter_async_context(http), stack.pool.model)
        view = PoolView(stack.chain, stack.deployment, stack.pool)
        admin = Sender(stack.chain, (await local.account("admin")).signer, unattended=True)
        faults = Faults(stack, view, relays, admin, token)
        injected: Counter[str] = Counter()
        hits: Counter[str] = Counter()

        async def inject(kind: str, random: Random, delay: float) -> None:
            await asyncio.sleep(delay)
            try:
                async with asyncio.timeout(FAULT_SECONDS):
                    hit = await faults.kinds[kind](random)
                hits[kind] += hit
                injected[kind] += 1
            except (TidegateError, TimeoutError) as error:
                log.warning("%s was not injected, and is not counted: %r", kind, error)

        loops = repeat("watching", view.refresh, 0.5), repeat("repairing", faults.keep_repaired, 0.5)
        await exits.enter_async_context(in_background(*loops))
        random = Random(seed)
        plan = [kind for _ in range(size.rounds) for kind in random.sample(sorted(faults.kinds), len(faults.kinds))]
        # The first fleet gets ten seconds to come up.
        step = (size.seconds - 10) / len(plan)
        injections = [inject(kind, Random(random.random()), 10 + step * n) for n, kind in enumerate(plan)]
        await asyncio.gather(traffic.run(size.seconds, size.on_chain, size.fast, size.jobs), *injections)
        token.unlink(missing_ok=True)
        await _wait_for_quiet(view)
        figures = await judge(stack, traffic, key.channel, token)
    return {
        "seed": seed,
        "faults": injected.total(),
        "fewest_hits_of_a_kind": min(hits[kind] for kind in faults.kinds),
        **figures,
        "by_kind": {kind: {"injected": injected[kind], "hit_work": hits[kind]} for kind in faults.kinds},
        "seconds": round(time.monotonic() - started),
        "load_average": round(os.getloadavg()[2], 1),
    }


async def _settle_often(stack: Stack) -> None:
    """Restart the gateway with times that suit the run, so that its settlements meet the faults too."""
    config = json.loads((stack.local.folder / "gateway.json").read_bytes())
    await stack.children["gateway"].stop()
    gateway = await stack.start("gateway", "gateway", config | {"settle_seconds": 15, "silence_seconds": 15})
    await gateway.wait_for_port(config["port"])


async def _wait_for_quiet(view: PoolView) -> None:
    """Until nothing has been open for long enough for nodes to stop and keys to be settled. If that never comes,
    the figures show what is left."""
    with suppress(TimeoutError):
        async with asyncio.timeout(SETTLE_SECONDS):
            quiet_since = time.monotonic()
            while time.monotonic() < quiet_since + DEEPEST_REORG + 8:
                await asyncio.sleep(0.5)
                if view.leases or view.book.tickets or view.book.jobs:
                    quiet_since = time.monotonic()
