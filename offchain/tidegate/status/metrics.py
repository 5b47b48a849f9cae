"""`/health` and `/metrics` for a long-running program."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, Gauge, generate_latest

from tidegate.chain.deployment import Deployment
from tidegate.chain.rpc import Chain
from tidegate.errors import TidegateError
from tidegate.retrying import LOOPS
from tidegate.status.snapshot import Snapshot, take_snapshot
from tidegate.web.serving import create_app, listening

CHAIN_SECONDS = 8
"""Under Prometheus's default limit on a scrape, so that the program's own figures still arrive."""
_COUNTS = {
    "requests_per_hour": "Interactive demand.",
    "target": "Nodes that the policy wants.",
    "shortfall": "Nodes that demand asks for and can't have.",
    "starting": "Leases that are starting.",
    "active": "Leases that are active.",
    "draining": "Leases that are draining.",
    "failed_leases_last_hour": "Leases that failed in the last hour.",
    "waiting": "Interactive requests that no lease holds.",
    "batch_inputs_waiting": "Batch inputs that no lease has claimed.",
}
_MONEY = {
    "treasury": "Unreserved money, in whole coins.",
    "rent_per_hour": "Rent of the open leases, in whole coins.",
    "budget_per_day": "The operator's budget, in whole coins.",
}


@asynccontextmanager
async def serving_metrics(
    host: str, port: int, source: tuple[Chain, Deployment] | None, account: str | None
) -> AsyncIterator[None]:
    """`source` is None for a program that reads no chain."""

    async def health(_: web.Request) -> web.Response:
        ailing = sorted({loop.name for loop in LOOPS if not loop.is_healthy()})
        return web.json_response({"ailing": ailing}, status=200 if LOOPS and not ailing else 503)

    async def metrics(_: web.Request) -> web.Response:
        registry = CollectorRegistry()
        healthy = Gauge("tidegate_loop_healthy", "0 while a loop fails or hangs.", ["loop"], registry=registry)
        for loop in sorted(LOOPS, key=lambda loop: not loop.is_healthy()):
            healthy.labels(loop.name).set(loop.is_healthy())
        if source:
            await _add_chain(registry, *source, account)
        body = generate_latest(REGISTRY) + generate_latest(registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = create_app(1024)
    app.add_routes([web.get("/health", health), web.get("/metrics", metrics)])
    async with listening(app, host, port):
        yield


async def _add_chain(registry: CollectorRegistry, chain: Chain, deployment: Deployment, account: str | None) -> None:
    reachable = Gauge("tidegate_chain_readable", "Whether this scrape read the chain.", registry=registry)
    try:
        async with asyncio.timeout(CHAIN_SECONDS):
            snapshots = await asyncio.gather(*(take_snapshot(chain, deployment, p) for p in deployment.pools))
            if account:
                gas = await chain.balance(account) / 1e18
                Gauge("tidegate_gas_balance", "The program's key's coin.", registry=registry).set(gas)
        _add_pools(registry, snapshots, 10**deployment.currency.decimals)
        reachable.set(1)
    except (TidegateError, TimeoutError):
        reachable.set(0)


def _add_pools(registry: CollectorRegistry, snapshots: list[Snapshot], units_per_coin: int) -> None:
    for name, meaning in (_COUNTS | _MONEY).items():
        gauge = Gauge(f"tidegate_pool_{name}", meaning, ["model"], registry=registry)
        for snapshot in snapshots:
            gauge.labels(snapshot.model).set(getattr(snapshot, name) / (units_per_coin if name in _MONEY else 1))
