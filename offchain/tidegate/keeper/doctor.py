"""`tidegate doctor`: checks, without changing anything, all that a keeper needs."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.operations import may_list, stake_shortfall
from tidegate.chain.rpc import Chain
from tidegate.chain.signer import Signer
from tidegate.drivers import load_driver
from tidegate.errors import TidegateError
from tidegate.files import read_file
from tidegate.keeper.config import KeeperConfig
from tidegate.keeper.dry_run import NoOffers, open_offers, previews
from tidegate.units import Currency

GAS_PER_TRANSACTION = 250_000
FEWEST_TRANSACTIONS = 100


@dataclass(frozen=True)
class Finding:
    subject: str
    passed: bool
    detail: str
    """For a fault, it says how to fix it."""


async def examine(
    chain: Chain, deployment: Deployment, config_file: Path, load_signer: Callable[[], Signer]
) -> AsyncIterator[Finding]:
    """Goes on after a fault, unless the configuration or the key is missing, on which all the rest depends."""
    config = signer = None
    try:
        config = read_file(config_file, KeeperConfig)
        pool = deployment.pool(config.model)
        yield Finding("configuration", True, f"driver {config.driver!r} for {pool.model}")
    except TidegateError as error:
        config = None
        yield Finding("configuration", False, f"{error}; correct the file, or name another with --config")
    try:
        signer = load_signer()
    except TidegateError as error:
        yield Finding("key", False, str(error))
    if config is None or signer is None:
        return

    checks = _Checks(chain, deployment, pool, config, signer)
    for check in (checks.key, checks.gas, checks.approval, checks.offers, checks.stake, checks.platform):
        try:
            yield Finding(check.__name__, True, await check())
        except TidegateError as error:
            yield Finding(check.__name__, False, str(error))


class _Checks:
    """Each returns what it found, or raises an error that says what to do."""

    def __init__(self, chain: Chain, deployment: Deployment, pool: Pool, config: KeeperConfig, signer: Signer) -> None:
        self._chain, self._deployment, self._registry, self._pool = chain, deployment, deployment.registry, pool
        self._config, self._signer, self._provider = config, signer, config.provider or signer.address

    async def key(self) -> str:
        address = self._signer.address
        if not await self._chain.read(self._registry.acts_for(address, self._provider)):
            raise TidegateError(f"as {self._provider}, run `tidegate provider set-keeper {address}`")
        return f"{address} acts for {'itself' if address == self._provider else self._provider}"

    async def gas(self) -> str:
        coin = Currency(symbol=self._chain.profile.coin or "ETH")
        balance = await self._chain.balance(self._signer.address)
        cost = GAS_PER_TRANSACTION * max(1, int(await self._chain.request("eth_gasPrice"), 16))
        if balance < cost * FEWEST_TRANSACTIONS:
            lacking = coin.format(cost * FEWEST_TRANSACTIONS - balance)
            raise TidegateError(f"the key holds {coin.format(balance)}; send {self._signer.address} at least {lacking}")
        return f"{coin.format(balance)} pays for about {balance // cost:,} transactions"

    async def approval(self) -> str:
        if not await may_list(self._chain, self._deployment, self._provider):
            raise TidegateError(f"ask the pool's curator to run `tidegate provider approve {self._provider}`")
        return "the provider may list offers"

    async def offers(self) -> str:
        offers = await open_offers(self._chain, self._deployment, self._pool, self._provider)
        most = (await self._chain.read(self._pool.allocator.get_settings())).leasing.max_price_per_hour
        if all(offer.price_per_hour > most for offer in offers.values()):
            limit = self._deployment.currency.format(most)
            raise TidegateError(
                f"the pool pays at most {limit} an hour, which is less than any offer; list a cheaper one"
            )
        return ", ".join(f"offer {number} has {offer.capacity} nodes" for number, offer in offers.items())

    async def stake(self) -> str:
        currency = self._deployment.currency
        staked = (await self._chain.read(self._registry.get_provider(self._provider))).stake
        if lacking := await stake_shortfall(self._chain, self._deployment, self._provider):
            raise TidegateError(
                f"{currency.format(staked)} is too little for every offered node to be leased; "
                f"as {self._provider}, run `tidegate stake add '{currency.format(lacking)}'`"
            )
        return f"{currency.format(staked)} covers every offered node"

    async def platform(self) -> str:
        config = self._config
        driver = load_driver(config.driver, config.options, config.node, self._signer)
        try:
            # Shows an offer that the driver would decline, such as one whose GPU the platform does not know.
            with suppress(NoOffers):
                await previews(self._chain, self._deployment, self._pool, self._provider, driver)
            return await driver.check()
        finally:
            await driver.close()
