"""Offers, leases and earnings, read in ways that a deployment's age makes no slower."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tidegate.chain.abi import Call
from tidegate.chain.archive import all_at_once
from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.enums import State
from tidegate.chain.rpc import Chain

READS_AT_ONCE = 16
HISTORY_SECONDS = 7 * 86400
HISTORY_LEASES = 256


async def read_each(chain: Chain, getter: Callable[[int], Call], ids: Iterable[int]) -> dict[int, Any]:
    turn, numbers = asyncio.Semaphore(READS_AT_ONCE), list(dict.fromkeys(ids))

    async def read(number: int) -> Any:
        async with turn:
            return await chain.read(getter(number))

    return dict(zip(numbers, await asyncio.gather(*map(read, numbers)), strict=True))


async def open_leases(chain: Chain, pool: Pool) -> dict[int, Any]:
    opened = await chain.read(pool.allocator.open_leases())
    return dict(zip(opened.ids, opened.leases, strict=True))


async def offer_numbers(chain: Chain, deployment: Deployment, pool: Pool) -> list[int]:
    """Those with room, best first, and then those that are full, or withdrawn with leases still open."""
    ranked = await chain.read(deployment.registry.ranked_offers(pool.allocator_address))
    leased = sorted(lease.offer for lease in (await open_leases(chain, pool)).values())
    return list(dict.fromkeys([*ranked, *leased]))


async def offers_of(chain: Chain, deployment: Deployment, provider: str) -> dict[int, Any]:
    """The provider's offers that are listed or still have a lease, in every pool."""
    registry = deployment.registry
    standing = await chain.read(registry.get_provider(provider))
    if not (standing.offers or standing.leases):
        return {}
    topics = (registry.artifact.topic("OfferSet"), None, bytes.fromhex(provider[2:]).rjust(32, b"\0"))
    listed = await all_at_once(chain, deployment, registry, *topics) or []
    offers = await read_each(chain, registry.get_offer, (event["offer"] for event in listed))
    counts = sum(bool(offer.capacity) for offer in offers.values()), sum(offer.leases for offer in offers.values())
    if counts != (standing.offers, standing.leases):
        for pool in deployment.pools:
            offers |= await read_each(chain, registry.get_offer, await offer_numbers(chain, deployment, pool))
    return {n: offer for n, offer in offers.items() if offer.provider == provider and (offer.capacity or offer.leases)}


@dataclass(frozen=True)
class Earnings:
    pool: Pool
    leases: list[int]
    """The provider's open ones."""
    accrued: int
    """Rent that they have earned up to their last attestation, and that is not credited yet."""
    in_allocator: int
    """Credited rent, and shares of fast-lane fees."""
    in_queue: int
    """Shares of fees on chain, together with whatever the same address prepaid as a client."""


async def earnings(chain: Chain, deployment: Deployment, provider: str) -> list[Earnings]:
    """For each pool."""
    offers = await offers_of(chain, deployment, provider)

    async def of(pool: Pool) -> Earnings:
        own = {number: lease for number, lease in (await open_leases(chain, pool)).items() if lease.offer in offers}
        balances = [await chain.read(contract.balance_of(provider)) for contract in (pool.allocator, pool.queue)]
        return Earnings(pool, list(own), sum(map(_accrued, own.values())), *balances)

    return await asyncio.gather(*map(of, deployment.pools))


def _accrued(lease: Any) -> int:
    seconds = lease.attested_at - lease.billed_from
    return int(max(0, lease.price_per_hour * seconds // 3600 - lease.price_per_hour * lease.paid_seconds // 3600))


@dataclass(frozen=True)
class History:
    """A pool's recent leases."""

    start: int
    end: int
    leases: list[Any]

    def hours_a_day(self, nodes: int, price: int = 0, slots: int = 1) -> float:
        """The time of leases that were dearer per slot than `price`, counting up to `nodes` of them at once."""
        steps = []
        for lease in self.leases:
            is_open = lease.state < State.RELEASED
            until = min(self.end, lease.expiry if is_open else lease.opened_at + lease.reserved_seconds)
            if lease.price_per_hour * slots > price * lease.slots and until > self.start:
                steps += [(max(lease.opened_at, self.start), 1), (until, -1)]
        seconds, running, since = 0, 0, self.start
        for moment, step in sorted(steps):
            seconds += min(running, nodes) * (moment - since)
            running, since = running + step, moment
        return 24 * seconds / max(1, self.end - self.start)


async def recent_history(chain: Chain, pool: Pool) -> History:
    """The last week, or less if the pool is younger or has had more than `HISTORY_LEASES` since."""
    last, now = (await chain.read(pool.allocator.signal()))[1].last_lease, (await chain.block()).timestamp
    leases, newest = await open_leases(chain, pool), range(max(1, last - HISTORY_LEASES + 1), last + 1)
    leases |= await read_each(chain, pool.allocator.get_lease, (number for number in newest if number not in leases))
    start = max(now - HISTORY_SECONDS, leases[newest[0]].opened_at if newest else now)
    return History(start, now, list(leases.values()))
