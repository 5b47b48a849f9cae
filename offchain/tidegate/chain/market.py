"""Offers, leases and earnings, read from the contracts' state so that a deployment's age makes nothing slower."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from tidegate.chain.abi import Call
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


async def pool_offers(chain: Chain, deployment: Deployment, pool: Pool) -> dict[int, Any]:
    """Those with room, best first, and then those that are full, or withdrawn with leases still open."""
    ranked = await chain.read(deployment.registry.ranked_offers(pool.allocator_address))
    leased = sorted(lease.offer for lease in (await open_leases(chain, pool)).values())
    return await read_each(chain, deployment.registry.get_offer, [*ranked, *leased])


@dataclass(frozen=True)
class Earnings:
    leases: list[int]
    """The provider's open ones."""
    accrued: int
    """Rent that they have earned up to their last attestation, and that is not credited yet."""
    in_allocator: int
    """Credited rent, and shares of fast-lane fees."""
    in_queue: int
    """Shares of fees on chain, together with whatever the same address prepaid as a client."""

    @property
    def total(self) -> int:
        return self.accrued + self.in_allocator + self.in_queue


async def earnings(chain: Chain, deployment: Deployment, pool: Pool, provider: str) -> Earnings:
    leases = await open_leases(chain, pool)
    owners = await read_each(chain, deployment.registry.provider_of, (lease.offer for lease in leases.values()))
    own = {number: lease for number, lease in leases.items() if owners[lease.offer] == provider}
    balances = [await chain.read(contract.balance_of(provider)) for contract in (pool.allocator, pool.queue)]
    return Earnings(list(own), sum(map(_accrued, own.values())), *balances)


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
    newest = await read_each(chain, pool.allocator.get_lease, range(max(1, last - HISTORY_LEASES + 1), last + 1))
    start = max(now - HISTORY_SECONDS, min((lease.opened_at for lease in newest.values()), default=now))
    return History(start, now, list((newest | await open_leases(chain, pool)).values()))
