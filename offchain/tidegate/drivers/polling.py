"""A keeper reconciles several times a second, which is more often than a platform should be asked."""

import math
import time
from collections import defaultdict


class PollTimer:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._polled_at: dict[str, float] = defaultdict(lambda: -math.inf)

    def is_due(self, scope: str) -> bool:
        return time.monotonic() >= self._polled_at[scope] + self._seconds

    def polled(self, scope: str) -> None:
        self._polled_at[scope] = time.monotonic()

    def expire(self, scope: str) -> None:
        """After a change, which the next list must show."""
        self._polled_at.pop(scope, None)
