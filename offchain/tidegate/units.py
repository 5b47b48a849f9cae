"""Amounts and durations as people write them."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from tidegate.errors import TidegateError

_NUMBER = r"(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})"
_AMOUNT = re.compile(rf"\$\s*(?P<dollars>{_NUMBER})|(?P<number>{_NUMBER})\s*(?P<unit>[^\W\d][\w.]*)?")
_DURATION_PART = re.compile(rf"\s*({_NUMBER})\s*([a-z]+)")
_SECONDS = {
    name: length
    for length, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}


class UnitError(TidegateError, ValueError):
    """An amount or a duration that can't be read."""


def parse_duration(value: object) -> int:
    """Whole seconds from `90`, `"10m"` or `"1 hour 30 min"`."""
    text = str(value).strip().lower()
    if text.isdecimal():
        return int(text)
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        raise UnitError(f"{value!r} is not a duration; write it like 45s, 10m, 2h or 1d")
    seconds = sum(Fraction(number) * _SECONDS[unit] for number, unit in parts)
    if seconds != int(seconds):
        raise UnitError(f"{value!r} is not a whole number of seconds")
    return int(seconds)


Duration = Annotated[int, BeforeValidator(parse_duration)]


class Currency(BaseModel):
    """What a deployment is paid in."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    token: str | None = None
    """The ERC-20's address; None for the chain's native coin."""
    symbol: str = "ETH"
    decimals: int = Field(default=18, ge=0, le=24)
    dollars: Decimal | None = Field(default=Decimal(3000), gt=0)
    """What one coin is taken to be worth when an amount is written in dollars. It is no price feed."""

    def parse(self, amount: str) -> int:
        """The smallest units in `"1.20 USDC"`, `"0.5 ether"`, `"3 gwei"` or `"$2"`."""
        match = _AMOUNT.fullmatch(amount.strip())
        if not match:
            raise UnitError(f"{amount!r} is not an amount; write it like 1.5 {self.symbol}")
        if match["dollars"]:
            if self.dollars is None:
                raise UnitError(f"to read {amount!r}, set currency.dollars to what one {self.symbol} is worth")
            return int(round(Fraction(match["dollars"]) / Fraction(self.dollars) * 10**self.decimals, 0))
        number = Fraction(match["number"])
        scales = {} if self.token else {"ether": 18, "gwei": 9, "wei": 0}
        scales[self.symbol.lower()] = self.decimals
        unit = (match["unit"] or "").lower()
        if unit not in scales and (unit or number):
            raise UnitError(f"{amount!r} needs one of the units {', '.join(scales)}")
        units: Fraction = number * 10 ** scales.get(unit, 0)
        if units.denominator != 1:
            raise UnitError(f"{amount!r} is finer than the smallest unit of {self.symbol}")
        return int(units)

    def in_dollars(self, units: int) -> Decimal | None:
        """To the nearest millionth. None if no rate is set."""
        return None if self.dollars is None else Decimal(round(units * self.dollars.scaleb(6 - self.decimals))) / 10**6

    def format(self, units: int) -> str:
        whole, rest = divmod(units, 10**self.decimals)
        return f"{f'{whole}.{rest:0{self.decimals}}'.rstrip('0').rstrip('.')} {self.symbol}"
