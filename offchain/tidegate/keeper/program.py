"""Puts a keeper's parts together."""

import asyncio
import logging
from contextlib import AsyncExitStack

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
from tidegate.keeper.serving import LeaseServer
from tidegate.keeper.work import Worker
from tidegate.payloads.remote import PayloadClient
from tidegate.retrying import repeat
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
        driver = load_driver(config.driver, config.options, config.node)
        stack.push_async_callback(driver.close)
        # Claims and clients set the time limits, and the schedulers limit the connections.
        timeout = aiohttp.ClientTimeout(sock_connect=10)
        to_nodes = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)
        fleet = Fleet(view, sender, driver, provider, await stack.enter_async_context(to_nodes), config.wait_target)
        to_gateways = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(60)))
        payloads = PayloadClient(to_gateways, deployment.gateway_urls, TokenIssuer(sender.signer), pool)
        worker = Worker(pool.model, payloads, config.max_answer_tokens)
        await stack.enter_async_context(listening(Front(fleet).app, config.host, config.port))
        if config.stop_nodes_on_exit:
            stack.push_async_callback(fleet.stop_all)
        log.info("keeping %s's leases for %s, on %s:%d", provider, pool.model, config.host, config.port)

        servers: dict[int, tuple[LeaseServer, asyncio.Task[None]]] = {}
        new_block = asyncio.Event()
        group = await stack.enter_async_context(asyncio.TaskGroup())

        def wake_all(_: object) -> None:
            new_block.set()
            for server, _ in servers.values():
                server.wake.set()

        async def reconcile() -> None:
            await fleet.reconcile()
            for lease_id in [i for i, (server, _) in servers.items() if fleet.nodes.get(i) is not server.node]:
                servers.pop(lease_id)[1].cancel()
            for lease_id in fleet.nodes.keys() - servers.keys():
                server = LeaseServer(lease_id, fleet.nodes[lease_id], view, sender, worker)
                servers[lease_id] = (server, group.create_task(server.run(0.25)))

        view.listeners.append(wake_all)
        group.create_task(repeat("reading the chain", view.refresh, 0.25))
        group.create_task(repeat("reconciling", reconcile, 0.25, new_block))
        group.create_task(repeat("changing leases", fleet.send_lease_changes, 0.25))
        group.create_task(repeat("upkeep", lambda: upkeep(view, sender), config.upkeep_seconds))
