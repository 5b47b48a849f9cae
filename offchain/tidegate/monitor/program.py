"""Puts a monitor's parts together."""

import asyncio
import logging
from contextlib import aclosing, closing

import aiohttp
from pydantic import Field

from tidegate.chain.deployment import Deployment
from tidegate.chain.enums import Role
from tidegate.chain.roles import holds_role
from tidegate.chain.sender import Sender
from tidegate.chain.upkeep import upkeep
from tidegate.chain.view import PoolView
from tidegate.client import AsyncClient
from tidegate.errors import TidegateError
from tidegate.monitor.health import PoolMonitor
from tidegate.retrying import in_background, repeat
from tidegate.units import Duration
from tidegate.web.outbound import KeeperCaller, KeeperUrlSettings
from tidegate.web.tokens import TokenIssuer

log = logging.getLogger(__name__)


class MonitorConfig(KeeperUrlSettings):
    probe_seconds: Duration = Field(default=60, gt=0)
    """How long a probe may take, waiting for a slot included."""
    idle_seconds: Duration = Field(default=120, gt=0)
    """How long a lease may hold nothing while work waits."""


async def run_monitor(sender: Sender, deployment: Deployment, config: MonitorConfig) -> None:
    """Watches every pool of the deployment until it is cancelled."""
    chain = sender.chain
    if not await holds_role(chain, deployment, Role.MONITOR, sender.address):
        raise TidegateError(f"{sender.address} does not hold this deployment's monitor role")
    keepers = KeeperCaller(deployment, TokenIssuer(sender.signer), config.url_policy(chain.is_local))
    poll_seconds = chain.profile.poll_seconds

    async def watch(view: PoolView) -> None:
        client = AsyncClient(sender, deployment, http, view.pool.model)
        with closing(PoolMonitor(view, sender, keepers, client, config.probe_seconds, config.idle_seconds)) as monitor:
            await view.refresh()
            log.info("monitoring the pool for %s", view.pool.model)
            async with in_background(
                repeat("reading the chain", view.refresh, poll_seconds),
                repeat("attesting", monitor.step, poll_seconds),
                repeat("upkeep", lambda: upkeep(view, sender), 2 * poll_seconds),
            ):
                await asyncio.Event().wait()

    async with aclosing(keepers), aiohttp.ClientSession() as http, asyncio.TaskGroup() as pools:
        for pool in deployment.pools:
            pools.create_task(watch(PoolView(chain, deployment, pool)))
