"""What the programs assume of each chain. A settings file can override any of it, under `chain`."""

import math
from decimal import Decimal

from pydantic import Field

from tidegate.files import Section

LOCAL_CHAIN_IDS = (1337, 31337)
BLOCKS_PER_BUCKET = 4
"""With fewer, a bucket's count says more about how many blocks fell into it than about demand."""


class ChainProfile(Section):
    name: str = "unknown"
    coin: str | None = None
    block_seconds: float = Field(default=2, gt=0)
    confirmations: int = Field(default=2, ge=0, le=128)
    """Blocks on top of a transaction before a step that can't be undone relies on it."""
    log_range: int = Field(default=2000, ge=1)
    """Blocks per log query, at first. An endpoint that refuses a range is asked for half of it."""
    max_fee_gwei: Decimal = Field(default=Decimal(100), gt=0)
    """No transaction offers more for its gas."""

    @property
    def poll_seconds(self) -> float:
        """Often enough to act on a block well before the next."""
        return min(max(self.block_seconds / 4, 0.25), 3)

    @property
    def least_bucket_seconds(self) -> int:
        return math.ceil(BLOCKS_PER_BUCKET * self.block_seconds)


def _profile(name: str, coin: str, block_seconds: float, confirmations: int, max_fee_gwei: int) -> ChainProfile:
    return ChainProfile(
        name=name,
        coin=coin,
        block_seconds=block_seconds,
        confirmations=confirmations,
        log_range=2000 if block_seconds >= 2 else 10_000,
        max_fee_gwei=Decimal(max_fee_gwei),
    )


# Each with its test network. A rollup's sequencer does not reorganise in normal operation.
_KNOWN = {
    (1, 11155111): _profile("Ethereum", "ETH", 12, 2, 100),
    (8453, 84532): _profile("Base", "ETH", 2, 0, 2),
    (10, 11155420): _profile("Optimism", "ETH", 2, 0, 2),
    (42161, 421614): _profile("Arbitrum", "ETH", 0.25, 0, 2),
    (137, 80002): _profile("Polygon", "POL", 2, 5, 2000),
    (4689, 4690): _profile("IoTeX", "IOTX", 2.5, 0, 5000),
    LOCAL_CHAIN_IDS: _profile("local", "ETH", 1, 0, 100),
}


def profile_for(chain_id: int, overrides: ChainProfile | None = None) -> ChainProfile:
    known = next((profile for ids, profile in _KNOWN.items() if chain_id in ids), ChainProfile())
    return known.model_copy(update=overrides.model_dump(exclude_unset=True)) if overrides else known
