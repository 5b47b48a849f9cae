"""A whole local deployment with default settings, one node and one funded key."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from tidegate.devnet.presets import LocalProvider
from tidegate.devnet.processes import free_ports
from tidegate.devnet.stack import Stack, local_chain, local_stack
from tidegate.drivers import NodeTemplate
from tidegate.gateway.keys import open_key
from tidegate.settings import PoolSettings, Scaling, Settings

KEEPER = "keeper"
READY_SECONDS = 180


@dataclass(frozen=True)
class OneNode:
    stack: Stack
    port: int
    key: str
    http: aiohttp.ClientSession
    """To the gateway, with the key."""

    async def get(self, path: str) -> Any:
        async with self.http.get(path) as reply:
            return await reply.json()


@asynccontextmanager
async def one_node(folder: Path, model: str, node: NodeTemplate, slots: int) -> AsyncIterator[OneNode]:
    pool = PoolSettings(model=model, scaling=Scaling(min_nodes=1, max_nodes=1, node_slots=slots))
    provider, (port,) = LocalProvider(KEEPER, "$1", capacity=1, slots=slots), free_ports(1)
    async with (
        local_chain(folder) as local,
        local_stack(local, Settings(pools=[pool]), [provider], node, port) as stack,
    ):
        client, gateway, deployment = await local.account("client"), await local.account("gateway"), stack.deployment
        key = await open_key(client, deployment, gateway.address, deployment.currency.parse("$10000"), 86400)
        headers = {"Authorization": f"Bearer {key.text}"}
        async with aiohttp.ClientSession(deployment.gateway_urls[0], headers=headers, raise_for_status=True) as http:
            system = OneNode(stack, port, key.text, http)
            async with asyncio.timeout(READY_SECONDS):
                while not (await system.get(f"/v1/models/{model}"))["ready"]:
                    stack.require_running()
                    await asyncio.sleep(0.5)
            yield system
