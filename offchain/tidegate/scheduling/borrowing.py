"""The measurements behind borrowing: how many slots to lend, and when to take one back."""

import asyncio
import math

# Time constant of the interactive load average, in seconds.
LOAD_WINDOW = 30.0

# An interactive request waits this share of a batch item's age before cancelling it. Slots often
# free up within a short wait, and the more work would be lost, the longer that is worth waiting for.
PATIENCE = 0.25


class LoadAverage:
    """The exponentially weighted mean, over time, of a count that changes in steps."""

    def __init__(self) -> None:
        self._mean = 0.0
        self._updated = -math.inf

    def advance(self, now: float, count: int) -> float:
        """Account for `count` having held since the last call, and return the mean."""
        self._mean = count + (self._mean - count) * math.exp((self._updated - now) / LOAD_WINDOW)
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

    def recall_time(self, arrived: float, longest_wait: float) -> float:
        """When a request that has waited since `arrived` may cancel the youngest attempt."""
        age = arrived - next(reversed(self._started.values()))
        return arrived + min(PATIENCE * age, longest_wait)

    def recall_youngest(self, now: float) -> None:
        scope, _ = self._started.popitem()
        self._recalled.add(scope)
        scope.reschedule(now)
