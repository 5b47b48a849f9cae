"""Limits how often strangers can make a server call the chain, since keys are free and RPC quota is not."""

import time

from tidegate.web.serving import ApiError


class Throttle:
    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second, self._burst = per_second, burst
        self._allowance, self._counted_at = float(burst), time.monotonic()

    def take(self) -> None:
        now = time.monotonic()
        self._allowance = min(self._burst, self._allowance + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        if self._allowance < 1:
            raise ApiError(429, "too many callers are being checked against the chain", {"Retry-After": "1"})
        self._allowance -= 1
