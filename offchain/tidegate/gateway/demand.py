"""Counts a pool's fast-lane demand between reports to the chain. Does no I/O."""

import math
from collections import Counter

_CAP_SECONDS = 60
FLEX_PAUSE_SECONDS = 300
_MAX_REQUESTS, _MAX_UNITS = 2**24 - 1, 2**40 - 1


class Demand:
    """A request counts when it arrives, served or not. Since that costs its key nothing, each key is capped: in a
    minute, at a number of requests and at the units that its balance could buy.

    Flex requests count only once one of their key's has run out of waiting time, and then until the key pauses. The
    pool is sized to what is reported, so counting just those that are turned away would size it to the overflow.
    """

    def __init__(self, requests_per_key_minute: int) -> None:
        self._cap = requests_per_key_minute
        self._requests = self._units = 0
        self._wants_a_node = False
        self._reported_at = self._minute_began = -math.inf
        self._requests_by_key: Counter[int] = Counter()
        self._units_by_key: Counter[int] = Counter()
        self._flex_counts_until: dict[int, float] = {}

    def count(self, channel: int, units: int, affordable_units: int, now: float) -> None:
        if now >= self._minute_began + _CAP_SECONDS:
            self._minute_began = now
            self._requests_by_key.clear()
            self._units_by_key.clear()
            self._flex_counts_until = {key: until for key, until in self._flex_counts_until.items() if until > now}
        units = min(units, affordable_units - self._units_by_key[channel])
        if units > 0 and self._requests_by_key[channel] < self._cap:
            self._requests_by_key[channel] += 1
            self._units_by_key[channel] += units
            self._requests += 1
            self._units += units

    def counts_flex(self, channel: int, now: float) -> bool:
        return now < self._flex_counts_until.get(channel, -math.inf)

    def keep_counting_flex(self, channel: int, now: float) -> None:
        self._flex_counts_until[channel] = now + FLEX_PAUSE_SECONDS

    def want_a_node(self) -> None:
        """For work that needs the pool awake but should not grow it: most flex, and what is already counted."""
        self._wants_a_node = True

    def take(self, bucket_seconds: float, window_seconds: float, now: float) -> tuple[int, int] | None:
        """The requests and units to report, if a report is due. The first after a quiet spell is due at once."""
        if self._requests and now >= self._reported_at + bucket_seconds / 2:
            report = min(self._requests, _MAX_REQUESTS), min(self._units, _MAX_UNITS)
        elif self._wants_a_node and now >= self._reported_at + window_seconds / 3:
            report = 1, 1
        else:
            return None
        self._requests = self._units = 0
        self._wants_a_node, self._reported_at = False, now
        return report

    def report_failed(self) -> None:
        """Its counts are dropped, or an outage would end in a false spike. The pool is still woken."""
        self._wants_a_node, self._reported_at = True, -math.inf
