"""A team that is its own only provider: one file, one key and one process for the keeper, monitor and gateway."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.enums import Role
from tidegate.chain.market import offers_of
from tidegate.chain.operations import (
    add_stake,
    change_offer,
    fund_treasury,
    list_offer,
    may_list,
    missing_stake,
    require_acceptable,
)
from tidegate.chain.roles import holds_role
from tidegate.chain.sender import Sender
from tidegate.drivers import load_driver
from tidegate.errors import TidegateError
from tidegate.files import Section, read_file
from tidegate.gateway.config import GatewayConfig
from tidegate.gateway.program import run_gateway
from tidegate.keeper.config import KeeperConfig
from tidegate.keeper.program import run_keeper
from tidegate.monitor.program import MonitorConfig, run_monitor
from tidegate.settings import Amount
from tidegate.web.outbound import UnsafeUrl


class SoloOffer(Section):
    price: Amount
    nodes: int | None = Field(default=None, ge=1, le=1024)
    slots: int | None = Field(default=None, ge=1, le=1024)
    gpu: str = ""
    region: str = ""
    url: str | None = None


class Solo(Section):
    offer: SoloOffer
    treasury: Amount = "$50"
    keeper: KeeperConfig
    monitor: MonitorConfig = MonitorConfig()
    gateway: GatewayConfig = GatewayConfig()


class _SoloFile(BaseModel):
    solo: Solo | None = None


def read_solo(path: Path) -> Solo:
    if solo := read_file(path, _SoloFile).solo:
        return solo
    raise TidegateError(f"{path} has no `solo` section; `tidegate init --solo` writes a file with one")


@dataclass(frozen=True)
class Setup:
    """What the chain lacks before the programs can start. After a first run, that is usually nothing."""

    sender: Sender
    deployment: Deployment
    pool: Pool
    listing: dict[str, Any]
    offer: int | None
    is_current: bool
    stake: int
    funding: int

    @classmethod
    async def find(cls, sender: Sender, deployment: Deployment, solo: Solo) -> Self:
        """Sends nothing, and fails now on what would otherwise fail after money has moved."""
        chain, pool = sender.chain, deployment.pool(solo.keeper.model)
        if solo.keeper.provider not in (None, sender.address):
            raise TidegateError("solo.keeper.provider must be left out, since one key does everything")
        needed = [Role.MONITOR, Role.GATEWAY]
        for role in needed if await may_list(chain, deployment, sender.address) else [*needed, Role.CURATOR]:
            if not await holds_role(chain, deployment, role, sender.address):
                remedy = f"use the key that deployed, or run `tidegate role grant {role.name.lower()} {sender.address}`"
                raise TidegateError(f"{sender.address} is no {role.name.lower()}; {remedy}")
        listing = await _listing(sender, deployment, pool, solo)
        await require_acceptable(chain, deployment, pool, listing)
        await load_driver(solo.keeper.driver, solo.keeper.options, solo.keeper.node, sender.signer).close()

        offers = await offers_of(chain, deployment, sender.address)
        number = min((n for n, o in offers.items() if o.capacity and o.pool == pool.allocator_address), default=None)
        old = offers[number] if number else None
        is_current = old is not None and old._asdict() | listing == old._asdict()
        more_nodes = listing["capacity"] - (old.capacity if old else 0)
        purse, _ = await chain.read(pool.allocator.treasury())
        funding = max(0, deployment.currency.parse(solo.treasury) - purse.deposit - purse.fees)
        stake = await missing_stake(sender, deployment, more_nodes)
        return cls(sender, deployment, pool, listing, number, is_current, stake, funding)

    async def carry_out(self) -> None:
        sender, deployment = self.sender, self.deployment
        if not await may_list(sender.chain, deployment, sender.address):
            await sender.send(deployment.registry.set_approval(sender.address, True))
        if self.offer is None:
            await list_offer(sender, deployment, self.pool, self.listing)
        elif self.is_current:
            await add_stake(sender, deployment, self.stake)
        else:
            await change_offer(sender, deployment, self.offer, self.listing)
        if self.funding:
            await fund_treasury(sender, deployment, self.pool, self.funding)


async def _listing(sender: Sender, deployment: Deployment, pool: Pool, solo: Solo) -> dict[str, Any]:
    offer = solo.offer
    url = offer.url or f"http://127.0.0.1:{solo.keeper.port}"
    for name, config in (("monitor", solo.monitor), ("gateway", solo.gateway)):
        try:
            config.url_policy(sender.chain.is_local).check(url)
        except UnsafeUrl as error:
            raise TidegateError(f"{error}; set allow_http and allow_private_addresses in solo.{name}") from None
    scaling = (await sender.chain.read(pool.scaler.get_settings())).scaling
    return {
        "price_per_hour": deployment.currency.parse(offer.price),
        "slots": offer.slots or scaling.node_slots,
        "capacity": offer.nodes or scaling.max_nodes,
        "latency_ms": 100,
        "min_seconds": 0,
        "platform": solo.keeper.driver,
        "gpu": offer.gpu,
        "region": offer.region,
        "url": url,
    }


async def run_solo(sender: Sender, deployment: Deployment, solo: Solo) -> None:
    """Runs until it is cancelled, or one of the three fails. They share the sender, and so its nonces."""
    keeper = asyncio.create_task(run_keeper(sender, deployment, solo.keeper))
    gateway = asyncio.create_task(run_gateway(sender, deployment, solo.gateway))
    monitor = asyncio.create_task(run_monitor(sender, deployment, solo.monitor))
    async with AsyncExitStack() as exits:
        # They end in reverse, so that the gateway still takes answers while the keeper finishes its requests.
        for task in (gateway, monitor, keeper):
            exits.push_async_callback(_end, task)
        await asyncio.wait([keeper, gateway, monitor], return_when=asyncio.FIRST_COMPLETED)


async def _end(program: asyncio.Task[None]) -> None:
    """Raises what it failed with, even while stopping: that may be a node which still bills."""
    program.cancel()
    await asyncio.wait([program])
    if not program.cancelled():
        program.result()
