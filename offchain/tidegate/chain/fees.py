"""What a transaction offers for its gas, never above the chain's ceiling."""

from collections.abc import Mapping
from typing import Any

from tidegate.chain.rpc import Chain
from tidegate.errors import TidegateError


class GasTooDear(TidegateError):
    """Nothing was sent."""


async def market_fees(chain: Chain) -> dict[str, int]:
    """EIP-1559 fields with room for the base fee to double, or a legacy price on a chain without a base fee."""
    ceiling, base_fee = _ceiling(chain), (await chain.block()).base_fee
    if base_fee is None:
        price = int(await chain.request("eth_gasPrice"), 16)
        fees = {"gasPrice": price}
    else:
        tip = int(await chain.request("eth_maxPriorityFeePerGas"), 16)
        price, fees = base_fee, {"maxFeePerGas": 2 * base_fee + tip, "maxPriorityFeePerGas": tip}
    if price > ceiling:
        limit = f"the ceiling of {chain.profile.max_fee_gwei} (chain.max_fee_gwei in the deployment file)"
        raise GasTooDear(f"gas costs {price / 1e9:g} gwei, above {limit}")
    return {name: min(fee, ceiling) for name, fee in fees.items()}


async def raised_fees(chain: Chain, transaction: Mapping[str, Any]) -> dict[str, int]:
    """Fees for a replacement. Nodes take one only if every fee rises by a tenth."""
    names = [name for name in ("gasPrice", "maxFeePerGas", "maxPriorityFeePerGas") if name in transaction]
    try:
        market = await market_fees(chain)
    except GasTooDear:
        return {name: transaction[name] for name in names}
    return {name: min(max(transaction[name] * 9 // 8 + 1, market.get(name, 0)), _ceiling(chain)) for name in names}


def _ceiling(chain: Chain) -> int:
    return int(chain.profile.max_fee_gwei * 10**9)
