"""`tidegate keeper --dry-run`: what the keeper would send for a lease of each of its offers."""

import time
from typing import Any

from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.market import offers_of
from tidegate.chain.rpc import Chain
from tidegate.chain.signer import Signer
from tidegate.drivers import Driver, NodeSpec, NodeTag, load_driver
from tidegate.drivers.credentials import MASK
from tidegate.errors import TidegateError
from tidegate.keeper.config import KeeperConfig
from tidegate.keeper.fleet import scope_of


class NoOffers(TidegateError):
    pass


async def describe_starts(chain: Chain, signer: Signer, deployment: Deployment, config: KeeperConfig) -> str:
    """Reads the chain, and neither writes to it nor calls the platform."""
    driver = load_driver(config.driver, config.options, config.node, signer)
    try:
        found = await previews(
            chain, deployment, deployment.pool(config.model), config.provider or signer.address, driver
        )
    finally:
        await driver.close()
    return "\n\n".join(f"# For a lease of offer {number}\n{text}" for number, text in found.items())


async def open_offers(chain: Chain, deployment: Deployment, pool: Pool, provider: str) -> dict[int, Any]:
    offers = sorted((await offers_of(chain, deployment, provider)).items())
    if found := {number: offer for number, offer in offers if offer.capacity and offer.pool == pool.allocator_address}:
        return found
    raise NoOffers(f"{provider} offers no node for {pool.model}; list one with `tidegate offer add`")


async def previews(chain: Chain, deployment: Deployment, pool: Pool, provider: str, driver: Driver) -> dict[int, str]:
    tag = NodeTag(scope_of(deployment, pool, provider), (await chain.read(pool.allocator.signal()))[1].last_lease + 1)
    expires_at = time.time() + (await chain.read(pool.allocator.get_settings())).leasing.start_seconds

    def spec(offer: Any) -> NodeSpec:
        rent = deployment.currency.in_dollars(offer.price_per_hour)
        return NodeSpec(tag, pool.model, offer.slots, offer.gpu, offer.region, MASK, expires_at, rent)

    offers = await open_offers(chain, deployment, pool, provider)
    return {number: driver.preview(spec(offer)) for number, offer in offers.items()}
