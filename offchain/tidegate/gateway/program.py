"""Puts a gateway's parts together."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import AsyncExitStack, aclosing, closing, contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from tidegate.chain.deployment import Deployment
from tidegate.chain.enums import Role
from tidegate.chain.roles import holds_role
from tidegate.chain.sender import Sender
from tidegate.chain.view import PoolView
from tidegate.errors import TidegateError
from tidegate.gateway.api import FastLane, count_reply
from tidegate.gateway.attempt import Relay
from tidegate.gateway.channels import Channels
from tidegate.gateway.config import GatewayConfig
from tidegate.gateway.database import open_database
from tidegate.gateway.demand import Demand
from tidegate.gateway.ledger import Ledger
from tidegate.gateway.payloads import PayloadRoutes
from tidegate.gateway.pools import ServedPool
from tidegate.gateway.settlement import Settlement
from tidegate.gateway.store import PayloadStore
from tidegate.payloads.remote import MAX_TRANSFER_BYTES
from tidegate.retrying import in_background, repeat
from tidegate.web.outbound import KeeperCaller
from tidegate.web.serving import allow_origins, create_app, listening
from tidegate.web.tokens import TokenIssuer, gateway_audience

log = logging.getLogger(__name__)

LAST_SETTLEMENT_SECONDS = 5


async def run_gateway(sender: Sender, deployment: Deployment, config: GatewayConfig) -> None:
    """Serves every pool of the deployment until it is cancelled."""
    chain, poll_seconds = sender.chain, sender.chain.profile.poll_seconds
    if not deployment.gateway_urls:
        raise TidegateError("add this gateway's public URL to gateway_urls in the deployment file")
    if not await holds_role(chain, deployment, Role.GATEWAY, sender.address):
        raise TidegateError(f"{sender.address} does not hold this deployment's gateway role")
    audiences = [gateway_audience(url) for url in deployment.gateway_urls]
    views = [PoolView(chain, deployment, pool) for pool in deployment.pools]
    pools = {view.pool.model: ServedPool(view, Demand(config.demand_per_key_minute)) for view in views}
    _link_fallbacks(pools, config.fallbacks)

    async with AsyncExitStack() as stack:
        database = stack.enter_context(closing(open_database(config.database)))
        stack.enter_context(_sole_user_of(config.database))
        store, ledger = PayloadStore(database), Ledger(database, deployment.channels_address)
        channels = Channels(views[0], ledger, sender.address, await chain.read(deployment.channels.notice_seconds()))
        settlement = Settlement(sender, deployment, channels, ledger, config.settle_seconds)
        keepers = KeeperCaller(deployment, TokenIssuer(sender.signer), config.url_policy(chain.is_local))
        await stack.enter_async_context(aclosing(keepers))

        app, relay = create_app(MAX_TRANSFER_BYTES), Relay(keepers, ledger, channels, config.silence_seconds)
        for view in views:
            app.add_routes(PayloadRoutes(view, store, audiences, config.answer_seconds).routes())
        fast_lane = FastLane(relay, pools, config, sender.address)
        app.add_routes(fast_lane.routes())
        app.on_response_prepare.append(count_reply)
        if config.cors_origins:
            allow_origins(app, config.cors_origins)

        async def follow() -> None:
            # In this order, so that an upload is never deleted as unpaid while its transaction is unread.
            await asyncio.gather(*(pool.refresh() for pool in pools.values()))
            store.purge()
            await channels.follow()

        await follow()
        await channels.read(ledger.channels())
        stack.push_async_callback(_settle_before_leaving, settlement)
        await stack.enter_async_context(listening(app, config.host, config.port))
        log.info("serving on %s:%d", config.host, config.port)
        async with in_background(
            repeat("reading the chain", follow, poll_seconds),
            repeat("settling", settlement.step, poll_seconds),
            *(repeat("reporting demand", partial(pool.report_demand, sender), poll_seconds) for pool in pools.values()),
        ):
            try:
                await asyncio.Event().wait()
            finally:
                await fast_lane.drain()


def _link_fallbacks(pools: dict[str, ServedPool], fallbacks: dict[str, str]) -> None:
    for model, smaller in fallbacks.items():
        if unknown := {model, smaller} - pools.keys():
            raise TidegateError(f"fallbacks: no pool serves {min(unknown)!r}; this deployment has {', '.join(pools)}")
        if model == smaller or "embeddings" in (pools[model].api, pools[smaller].api):
            raise TidegateError(f"fallbacks: {smaller} can't stand in for {model}")
        pools[model].fallback = pools[smaller]


@contextmanager
def _sole_user_of(database: Path) -> Iterator[None]:
    """Running totals are kept in memory too, so two gateways on one file would overwrite each other's."""
    lock = FileLock(f"{database}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise TidegateError(f"another gateway is using {database}") from None
    try:
        yield
    finally:
        lock.release()


async def _settle_before_leaving(settlement: Settlement) -> None:
    try:
        async with asyncio.timeout(LAST_SETTLEMENT_SECONDS):
            await settlement.settle_all()
    except (TidegateError, TimeoutError):
        log.warning("some charges may be unsettled; run the gateway again before their channels close")
