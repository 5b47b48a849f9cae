import time

import pytest

from tidegate.web.serving import ApiError
from tidegate.web.throttle import Throttle


def test_a_burst_passes_and_then_only_the_rate(monkeypatch):
    now = 0.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    throttle = Throttle(per_second=2, burst=5)
    for now, allowed in ((0.0, 5), (1.0, 2), (1000.0, 5)):  # noqa: B007 - the clock reads it
        for _ in range(allowed):
            throttle.take()
        with pytest.raises(ApiError, match="too many callers"):
            throttle.take()
