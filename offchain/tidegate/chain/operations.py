"""What operators do on chain to set a pool going."""

from collections.abc import Mapping
from typing import Any

from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.sender import Sender


async def fund_treasury(sender: Sender, deployment: Deployment, pool: Pool, amount: int) -> None:
    await sender.pay(deployment, pool.allocator.fund(amount), amount)


async def list_offer(sender: Sender, deployment: Deployment, pool: Pool, listing: Mapping[str, Any]) -> int:
    """List an `IProviderRegistry.Listing`, first staking what its nodes need on top of the present stake."""
    registry = deployment.registry
    amount = await stake_for(sender, deployment, listing["capacity"])
    await sender.pay(deployment, registry.stake(amount), amount)
    receipt = await sender.send(registry.list_offer(pool.allocator_address, listing))
    return int(receipt.events(registry, "OfferSet")[0]["offer"])


async def stake_for(sender: Sender, deployment: Deployment, nodes: int) -> int:
    return int((await sender.chain.read(deployment.registry.get_settings())).stake_per_node) * nodes
