"""Per-lane counts and timings, in bounded memory."""

import math
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

RECENT_ITEMS = 4096

Outcome = Literal["completed", "failed", "abandoned", "refused"]


@dataclass(frozen=True, slots=True)
class Percentiles:
    """Seconds, by nearest rank."""

    p50: float
    p95: float
    p99: float

    @classmethod
    def of(cls, samples: Iterable[float]) -> Self:
        """All zero when there are no samples."""
        ordered = sorted(samples) or [0.0]
        return cls(*(ordered[math.ceil(len(ordered) * percent / 100) - 1] for percent in (50, 95, 99)))


@dataclass(frozen=True, slots=True)
class LaneStats:
    """Counts run from the scheduler's creation; timings cover the most recently completed items."""

    running: int
    waiting: int
    wait: Percentiles
    """From submission to the start of the attempt that completed."""
    run: Percentiles
    completed: int = 0
    failed: int = 0
    abandoned: int = 0
    """Cancelled by the caller, whether waiting or running."""
    refused: int = 0
    retried: int = 0
    """Attempts cancelled for an interactive request, and queued again."""


class LaneRecorder:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._waits: deque[float] = deque(maxlen=RECENT_ITEMS)
        self._runs: deque[float] = deque(maxlen=RECENT_ITEMS)

    def record(self, outcome: Outcome, wait: float, run: float) -> None:
        self.counts[outcome] += 1
        if outcome == "completed":
            self._waits.append(wait)
            self._runs.append(run)

    def summary(self, running: int, waiting: int) -> LaneStats:
        return LaneStats(running, waiting, Percentiles.of(self._waits), Percentiles.of(self._runs), **self.counts)
