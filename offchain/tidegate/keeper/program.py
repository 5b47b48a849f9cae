"""Puts a keeper's parts together."""

import asyncio
import logging
from contextlib import AsyncExitStack, closing

import aiohttp

from tidegate.chain.deployment import Deployment
from tidegate.chain.sender import Sender
from tidegate.chain.upkeep import upkeep
from tidegate.chain.view import PoolView
from tidegate.drivers import load_driver
from tidegate.errors import TidegateError
from tidegate.keeper.config import KeeperConfig
from tidegate.keeper.fleet import Fleet
from tidegate.keeper.front import Front
from tidegate.keeper.serving import Server
from tidegate.keeper.work import Worker
from tidegate.payloads.remote import PayloadClient
from tidegate.retrying import in_background, repeat
from tidegate.web.outbound import Connector
from tidegate.web.serving import listening
from tidegate.web.tokens import TokenIssuer

log = logging.getLogger(__name__)


async def run_keeper(sender: Sender, deployment: Deployment, config: KeeperConfig) -> None:
    """Runs until it is cancelled."""
    pool, provider = deployment.pool(config.model), config.provider or sender.address
    if not await sender.chain.read(deployment.registry.acts_for(sender.address, provider)):
        raise TidegateError(f"{provider} has not named {sender.address} as its keeper in the registry")
    view = PoolView(sender.chain, deployment, pool)
    await view.refresh()

    async with AsyncExitStack() as stack:
        driver = load_driver(config.driver, config.options, config.node, sender.signer)
        stack.push_async_callback(driver.close)
        # Claims and clients set the time limits, and the schedulers limit the connections.
        timeout = aiohttp.ClientTimeout(sock_connect=10)
        to_nodes = aiohttp.ClientSession(connector=Connector(limit=0), timeout=timeout)
        fleet = Fleet(view, sender, driver, provider, await stack.enter_async_context(to_nodes), config.wait_target)
        to_gateways = aiohttp.ClientSession(connector=Connector(), timeout=aiohttp.ClientTimeout(60))
        await stack.enter_async_context(to_gateways)
        payloads = PayloadClient(to_gateways, deployment.gateway_urls, TokenIssuer(sender.signer), pool)
        worker = Worker(view, payloads, config.max_answer_tokens)
        front = Front(fleet)
        await stack.enter_async_context(listening(front.app, config.host, config.port))
        if config.stop_nodes_on_exit:
            stack.push_async_callback(fleet.stop_all)
        log.info("keeping %s's leases for %s, on %s:%d", provider, pool.model, config.host, config.port)

        server, new_block = stack.enter_context(closing(Server(fleet, worker))), asyncio.Event()

        def on_block(_: object) -> None:
            new_block.set()
            server.follow_chain()
            server.wake.set()

        view.listeners.append(on_block)
        poll_seconds = view.chain.profile.poll_seconds
        async with in_background(
            repeat("reading the chain", view.refresh, poll_seconds),
            repeat("reconciling", fleet.reconcile, 2 * poll_seconds, new_block),
            repeat("changing leases", fleet.send_lease_changes, poll_seconds),
            repeat("serving", server.step, poll_seconds, server.wake),
            repeat("upkeep", lambda: upkeep(view, sender), config.upkeep_seconds),
        ):
            try:
                await asyncio.Event().wait()
            finally:
                server.claiming, front.draining = False, True
                await _drain(server, config.drain_seconds)


async def _drain(server: Server, seconds: float) -> None:
    for tick in range(int(seconds * 10)):
        if not server.is_busy():
            return
        if tick == 0:
            log.info("finishing the requests in hand, for up to %d s", seconds)
        await asyncio.sleep(0.1)
