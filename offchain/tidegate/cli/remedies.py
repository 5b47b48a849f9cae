"""Turns a contract's refusal into a sentence that says what to do."""

from collections.abc import Iterator
from contextlib import contextmanager

from tidegate.chain.abi import Reverted
from tidegate.chain.rpc import RpcError
from tidegate.chain.sender import TransactionFailed
from tidegate.cli.output import format_moment, format_money
from tidegate.errors import TidegateError
from tidegate.units import Currency

REMEDIES = {
    "NotApproved": "{provider} may not list offers; ask a curator to run `tidegate provider approve {provider}`",
    "StakeTooLow": "that needs a stake of {needed}, and there is {stake}; add stake, or withdraw offers first",
    "StillUnbonding": "the stake is unbonding until {until}; run this again then",
    "UnknownPool": "the pool is not open yet; its admin must run `tidegate settings apply`",
    "TooManyOffers": "the pool has its limit of {limit} offers; ask a curator to remove one",
    "NotYourOffer": "offer {offer} is withdrawn, someone else's or unknown; see `tidegate offer list`",
    "SlashedRecently": "this provider can next be slashed at {next_at}",
    "InsufficientFunds": "that needs {needed}, but only {available} is there; ask for less",
    "Paused": "the pool is paused; try again once its guardian has resumed it",
    "LaneFull": "the lane is at its limit of {limit}; try again later",
    "FeeAboveLimit": "the fee has just risen to {fee}; run this again to pay that",
    "ERC20InsufficientBalance": "{sender} holds {balance}, but needs {needed}; send it more",
    "AccessManagerNotReady": "the delay has not passed on chain; try again in a block or two",
}
_AMOUNTS = ("needed", "stake", "available", "fee", "balance")
_MOMENTS = ("until", "next_at")


@contextmanager
def with_remedies(currency: Currency) -> Iterator[None]:
    try:
        yield
    except Reverted as error:
        if error.name not in REMEDIES:
            raise
        values = dict(error.values)
        values |= {name: format_money(values[name], currency) for name in _AMOUNTS if name in values}
        values |= {name: format_moment(values[name]) for name in _MOMENTS if name in values}
        raise TidegateError(REMEDIES[error.name].format(**values)) from None
    except (RpcError, TransactionFailed) as error:
        if not any(words in str(error).lower() for words in ("insufficient funds", "outoffunds", "exceeds allowance")):
            raise
        raise TidegateError(f"the account can't pay for this and its gas; send it more coin ({error})") from None
