"""Deploys the contracts."""

from collections.abc import Callable
from decimal import Decimal

from tidegate.chain.abi import Call, Contract, Reverted, artifact
from tidegate.chain.deployment import Deployment
from tidegate.chain.plan import plan_deployment
from tidegate.chain.rpc import Chain
from tidegate.chain.sender import Receipt, Sender
from tidegate.errors import TidegateError
from tidegate.settings import CurrencySettings, Settings
from tidegate.units import Currency

_DOLLARS = {"ETH": Decimal(3000), "USDC": Decimal(1), "USDT": Decimal(1), "DAI": Decimal(1)}


async def deploy(
    sender: Sender, settings: Settings, report: Callable[[Call, Receipt], None] = lambda *_: None
) -> Deployment:
    """Deploy everything in `settings`, calling `report` after each transaction."""
    chain = sender.chain
    currency = await _resolve_currency(chain, settings.currency)
    nonce = await chain.nonce(sender.address)
    plan = plan_deployment(settings, currency, sender.address, nonce, chain.id, (await chain.block()).number)
    for offset, call in enumerate(plan.calls):
        if await chain.nonce(sender.address) != nonce + offset:
            raise TidegateError(f"{sender.address} sent another transaction during the deployment; start again")
        try:
            report(call, await sender.send(call))
        except Reverted as error:
            raise TidegateError(f"can't {call.label}: {error}") from None
    return plan.deployment


async def _resolve_currency(chain: Chain, settings: CurrencySettings) -> Currency:
    if settings.token:
        token = Contract(artifact("IToken"), settings.token)
        symbol, decimals = await chain.read(token.symbol()), await chain.read(token.decimals())
    elif coin := settings.symbol or chain.profile.coin:
        symbol, decimals = coin, 18
    else:
        raise TidegateError(f"set currency.symbol to the name of chain {chain.id}'s coin, or currency.token")
    dollars = settings.dollars or _DOLLARS.get(symbol)
    return Currency(token=settings.token, symbol=symbol, decimals=decimals, dollars=dollars)
