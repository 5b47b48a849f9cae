"""What operators do on chain to set a pool going."""

from collections.abc import Mapping
from typing import Any

from tidegate.chain.abi import Reverted
from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.rpc import Chain
from tidegate.chain.sender import Sender


async def fund_treasury(sender: Sender, deployment: Deployment, pool: Pool, amount: int) -> None:
    await sender.pay(deployment, pool.allocator.fund(amount), amount)


async def list_offer(sender: Sender, deployment: Deployment, pool: Pool, listing: Mapping[str, Any]) -> int:
    """List an `IProviderRegistry.Listing`, first staking what `missing_stake` says."""
    registry = deployment.registry
    call = registry.list_offer(pool.allocator_address, listing)
    try:
        await sender.simulate(call)
    except Reverted as error:
        # Stake takes days to get back, so none is put up for a listing that would fail anyway.
        if error.name != "StakeTooLow":
            raise
    if amount := await missing_stake(sender, deployment, listing["capacity"]):
        await sender.pay(deployment, registry.stake(amount), amount)
    return int((await sender.send(call)).events(registry, "OfferSet")[0]["offer"])


async def missing_stake(sender: Sender, deployment: Deployment, more_nodes: int) -> int:
    """What the sender must add to its stake for all the nodes that it offers, and `more_nodes`, to be leased."""
    return await stake_shortfall(sender.chain, deployment, sender.address, more_nodes)


async def stake_shortfall(chain: Chain, deployment: Deployment, provider: str, more_nodes: int = 0) -> int:
    registry = deployment.registry
    offers = await offers_of(chain, deployment, provider)
    nodes = more_nodes + sum(max(offer.capacity, offer.leases) for offer in offers.values())
    needed = (await chain.read(registry.get_settings())).stake_per_node * nodes
    return int(max(0, needed - (await chain.read(registry.get_provider(provider))).stake))


async def offers_of(chain: Chain, deployment: Deployment, provider: str) -> dict[int, Any]:
    """Every offer that the provider has listed, withdrawn or not."""
    registry = deployment.registry
    if not (await chain.read(registry.get_provider(provider))).offers:
        return {}
    topics = [registry.artifact.topic("OfferSet"), None, bytes.fromhex(provider[2:]).rjust(32, b"\0")]
    listed = await chain.events(registry, topics, deployment.first_block, (await chain.block()).number)
    return {number: await chain.read(registry.get_offer(number)) for number in {event["offer"] for event in listed}}
