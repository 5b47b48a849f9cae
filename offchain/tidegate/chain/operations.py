"""What pool operators and providers do on chain."""

from collections.abc import Mapping
from typing import Any

from tidegate.chain.abi import Contract, Reverted
from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.market import offers_of
from tidegate.chain.rpc import Chain
from tidegate.chain.sender import Sender
from tidegate.errors import TidegateError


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
    await add_stake(sender, deployment, await missing_stake(sender, deployment, listing["capacity"]))
    return int((await sender.send(call)).events(registry, "OfferSet")[0]["offer"])


async def missing_stake(sender: Sender, deployment: Deployment, more_nodes: int) -> int:
    """What the sender must add to its stake for all the nodes that it offers, and `more_nodes`, to be leased."""
    return await stake_shortfall(sender.chain, deployment, sender.address, more_nodes)


async def stake_shortfall(chain: Chain, deployment: Deployment, provider: str, more_nodes: int = 0) -> int:
    staked = (await chain.read(deployment.registry.get_provider(provider))).stake
    return int(max(0, await stake_needed(chain, deployment, provider, more_nodes) - staked))


async def stake_needed(chain: Chain, deployment: Deployment, provider: str, more_nodes: int = 0) -> int:
    offers = await offers_of(chain, deployment, provider)
    nodes = more_nodes + sum(max(offer.capacity, offer.leases) for offer in offers.values())
    return int((await chain.read(deployment.registry.get_settings())).stake_per_node * nodes)


async def require_acceptable(chain: Chain, deployment: Deployment, pool: Pool, listing: Mapping[str, Any]) -> None:
    """The registry lists any offer, even one that the pool would never lease."""
    leasing = (await chain.read(pool.allocator.get_settings())).leasing
    reserved = (await chain.read(pool.queue.get_serving())).reserved_slots
    if listing["price_per_hour"] > leasing.max_price_per_hour:
        most = deployment.currency.format(leasing.max_price_per_hour)
        raise TidegateError(f"the pool pays at most {most} an hour; lower the price")
    if listing["slots"] <= reserved:
        raise TidegateError(f"the pool leases only nodes with at least {reserved + 1} slots; offer more")
    if listing["min_seconds"] > leasing.max_min_seconds:
        raise TidegateError(f"the pool accepts a minimum term of at most {leasing.max_min_seconds} s; shorten it")


async def change_offer(sender: Sender, deployment: Deployment, number: int, listing: Mapping[str, Any]) -> None:
    """Change an offer, and then stake what its nodes lack."""
    await sender.send(deployment.registry.update_offer(number, listing))
    await add_stake(sender, deployment, await missing_stake(sender, deployment, 0))


async def add_stake(sender: Sender, deployment: Deployment, amount: int) -> None:
    if amount:
        await sender.pay(deployment, deployment.registry.stake(amount), amount)


async def withdraw_balance(sender: Sender, contract: Contract, to: str) -> int:
    """Send all that `contract` owes the sender to `to`, and return the amount."""
    if balance := await sender.chain.read(contract.balance_of(sender.address)):
        await sender.send(contract.withdraw(to, balance))
    return int(balance)


async def may_list(chain: Chain, deployment: Deployment, provider: str) -> bool:
    standing = await chain.read(deployment.registry.get_provider(provider))
    is_open = (await chain.read(deployment.registry.get_settings())).open_listing
    return bool(standing.approved or (is_open and not standing.banned))
