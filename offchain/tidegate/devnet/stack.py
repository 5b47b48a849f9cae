"""Starts anvil, deploys, and runs a gateway, a monitor and a keeper for each provider, as real processes."""

import json
import secrets
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tidegate.chain.deploy import deploy
from tidegate.chain.deployment import Deployment
from tidegate.chain.operations import fund_treasury, list_offer
from tidegate.chain.rpc import Chain, connect
from tidegate.chain.sender import Sender
from tidegate.chain.signer import KeySigner
from tidegate.client import AsyncClient
from tidegate.devnet.anvil import find_anvil
from tidegate.devnet.presets import LocalProvider
from tidegate.devnet.processes import HOST, Child, free_ports, running
from tidegate.drivers import NodeTag, NodeTemplate
from tidegate.drivers.local import LocalDriver, LocalOptions
from tidegate.keeper.fleet import scope_of
from tidegate.retrying import gather_all
from tidegate.settings import Roles, Settings

_GAS_PRICE = 5_000_000
"""Wei; about what a rollup charges."""
_DRAIN_SECONDS = 10


@dataclass
class LocalChain:
    chain: Chain
    url: str
    folder: Path
    keys: dict[str, str] = field(default_factory=dict)
    """Private keys by name. They are random, and worth nothing outside this chain."""

    async def account(self, name: str) -> Sender:
        """A funded account. The same name gives the same key."""
        is_new = name not in self.keys
        signer = KeySigner(self.keys.setdefault(name, "0x" + secrets.token_hex(32)))
        if is_new:
            await self.chain.request("anvil_setBalance", signer.address, hex(1000 * 10**18))
        return Sender(self.chain, signer)


@asynccontextmanager
async def local_chain(folder: Path) -> AsyncIterator[LocalChain]:
    """A new anvil chain that mines each transaction at once."""
    (port,) = free_ports(1)
    options = [f"--host={HOST}", f"--port={port}", "--silent", f"--base-fee={_GAS_PRICE}"]
    # Without pruning, anvil keeps the state of every block, and writes the older ones to the home folder.
    options += ["--disable-min-priority-fee", "--prune-history=256"]
    async with running("anvil", [find_anvil(), *options], folder) as anvil:
        await anvil.wait_for_port(port)
        url = f"http://{HOST}:{port}"
        async with connect(url) as chain:
            yield LocalChain(chain, url, folder)


class Stack:
    """A deployment on a local chain, and the programs around its first pool."""

    def __init__(self, local: LocalChain, deployment: Deployment, node: NodeTemplate, exits: AsyncExitStack) -> None:
        self.local, self.chain, self.deployment, self.pool = (
            local,
            local.chain,
            deployment,
            deployment.pools[0],
        )
        self.deployment_file = local.folder / "deployment.json"
        self.children: dict[str, Child] = {}
        self.providers: dict[int, LocalProvider] = {}
        """By offer."""
        self._node, self._exits = node, exits
        self._state_dir = local.folder / "nodes"
        self._driver = LocalDriver(LocalOptions(state_dir=self._state_dir), node)
        self._scopes: dict[int, str] = {}
        deployment.save(self.deployment_file)
        # These run after the programs have stopped, since a keeper would replace its nodes.
        for step in (self._driver.close, self.stop_nodes):
            exits.push_async_callback(step)

    def client(self, name: str) -> AbstractAsyncContextManager[AsyncClient]:
        """For an account that `local.account` has made."""
        return AsyncClient.connect(self.deployment, self.local.url, self.local.keys[name], self.pool.model)

    def environment(self, account: str) -> dict[str, str]:
        """What the `tidegate` command needs to act as `account`."""
        return {
            "TIDEGATE_DEPLOYMENT": str(self.deployment_file),
            "TIDEGATE_RPC_URL": self.local.url,
            "TIDEGATE_PRIVATE_KEY": self.local.keys[account],
        }

    async def start(
        self, program: str, account: str, config: Mapping[str, object] | None = None, options: Sequence[str] = ()
    ) -> Child:
        """Run `tidegate <program>`. Without `config`, with the one that the account last used."""
        path = self.local.folder / f"{account}.json"
        if config is not None:
            path.write_text(json.dumps(config), encoding="utf-8")
        command = [sys.executable, "-P", "-m", "tidegate", program, "--config", str(path), *options]
        child = running(account, command, self.local.folder, self.environment(account))
        self.children[account] = await self._exits.enter_async_context(child)
        return self.children[account]

    async def add_provider(self, provider: LocalProvider, port: int, **keeper: object) -> Child:
        """Approve it, stake and list its offer, and start its keeper. `keeper` overrides the keeper's settings."""
        admin, sender = await self.local.account("admin"), await self.local.account(provider.name)
        await admin.send(self.deployment.registry.set_approval(sender.address, True))
        listing = {
            "price_per_hour": self.deployment.currency.parse(provider.price_per_hour),
            "slots": provider.slots,
            "capacity": provider.capacity,
            "latency_ms": 50,
            "min_seconds": 0,
            "platform": keeper.get("driver", "local"),
            "gpu": "none",
            "region": "local",
            "url": f"http://{HOST}:{port}",
        }
        offer = await list_offer(sender, self.deployment, self.pool, listing)
        self.providers[offer], self._scopes[offer] = (
            provider,
            scope_of(self.deployment, self.pool, sender.address),
        )
        config = {
            "model": self.pool.model,
            "port": port,
            "drain_seconds": _DRAIN_SECONDS,
            "options": {"state_dir": str(self._state_dir)},
            "node": self._node.model_dump(),
        }
        return await self.start("keeper", provider.name, config | keeper)

    def node_pid(self, offer: int, lease: int) -> int | None:
        return self._driver.pid(NodeTag(self._scopes[offer], lease))

    def require_running(self) -> None:
        for child in self.children.values():
            child.require_running()

    async def stop_programs(self) -> None:
        await gather_all(child.stop() for child in self.children.values())

    async def stop_nodes(self) -> None:
        nodes = [node for scope in self._scopes.values() for node in await self._driver.list(scope)]
        await gather_all(self._driver.stop(node.tag) for node in nodes)


@asynccontextmanager
async def local_stack(
    local: LocalChain,
    settings: Settings,
    providers: Sequence[LocalProvider],
    node: NodeTemplate,
    gateway_port: int | None = None,
) -> AsyncIterator[Stack]:
    """Everything is listening once this yields, and a block is then mined each second."""
    admin, monitor, gateway = [await local.account(name) for name in ("admin", "monitor", "gateway")]
    spare_port, *keeper_ports = free_ports(1 + len(providers))
    gateway_port = gateway_port or spare_port
    roles = Roles(admin_delay=0, monitors=[monitor.address], gateways=[gateway.address])
    overrides = {"roles": roles, "gateway_urls": [f"http://{HOST}:{gateway_port}"]}
    deployment = await deploy(admin, settings.model_copy(update=overrides))
    for pool in deployment.pools:
        await fund_treasury(admin, deployment, pool, deployment.currency.parse("$1000"))

    async with AsyncExitStack() as exits:
        stack = Stack(local, deployment, node, exits)
        database = str(local.folder / "gateway.sqlite")
        config = {"port": gateway_port, "database": database, "drain_seconds": _DRAIN_SECONDS}
        servers = {gateway_port: await stack.start("gateway", "gateway", config)}
        await stack.start("monitor", "monitor", {})
        for provider, port in zip(providers, keeper_ports, strict=True):
            servers[port] = await stack.add_provider(provider, port)
        for port, child in servers.items():
            await child.wait_for_port(port)
        await local.chain.request("evm_setAutomine", False)
        await local.chain.request("evm_setIntervalMining", 1)
        try:
            yield stack
        finally:
            await stack.stop_programs()
