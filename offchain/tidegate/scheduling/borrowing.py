"""The measurements behind borrowing: how many slots to lend, and when to take one back."""

import asyncio
import math

from .rules import load_after


class LoadAverage:
    """The exponentially weighted mean, over time, of a count that changes in steps."""

    def __init__(self) -> None:
        self._mean = 0.0
        self._updated = -math.inf

    def advance(self, now: float, count: int) -> float:
        """Account for `count` having held since the last call, and return the mean."""
        self._mean = load_after(self._mean, count, now - self._updated)
        self._updated = now
        return self._mean


class Loans:
    """Running batch attempts that may be cancelled, each through the time-out scope it runs in."""

    def __init__(self) -> None:
        self._started: dict[asyncio.Timeout, float] = {}
        self._recalled: set[asyncio.Timeout] = set()

    def __bool__(self) -> bool:
        return bool(self._started)

    @property
    def returning(self) -> int:
        """Attempts that were cancelled and still hold their slots while they clean up."""
        return len(self._recalled)

    def open(self, scope: asyncio.Timeout, now: float) -> None:
        self._started[scope] = now

    def close(self, scope: asyncio.Timeout) -> None:
        self._started.pop(scope, None)
        self._recalled.discard(scope)

    def youngest_began(self) -> float:
        return next(reversed(self._started.values()))

    def recall_youngest(self, now: float) -> None:
        scope, _ = self._started.popitem()
        self._recalled.add(scope)
        scope.reschedule(now)
