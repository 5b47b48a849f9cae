"""The scheduler's decisions on lateness and borrowing, as plain functions of numbers.

The backtest compiles these, so they keep to arithmetic and call only each other and `choose_lane`.
"""

import math

from .policy import Lane, Limits, choose_lane

# The oldest late item gets one turn in this many, so a lasting overload cannot hold it forever.
LATE_TURN = 8

# Unless it is given, the wait target is this many mean request times, within these seconds. The upper bound keeps
# one client's very long requests from making the others time out.
TARGET_REQUEST_TIMES = 1.5
SHORTEST_TARGET, LONGEST_TARGET = 2.0, 15.0
MEAN_OVER_REQUESTS = 32

# Time constant of the interactive load average, in seconds.
LOAD_WINDOW = 30.0
# The average falls with the clock alone, so batch work that it holds back is looked at again this often.
RECHECK_SECONDS = LOAD_WINDOW / 10

# An interactive request waits this share of a batch item's age before cancelling it. Slots often
# free up within a short wait, and the more work would be lost, the longer that is worth waiting for.
PATIENCE = 0.25


def mean_run_after(mean_run: float, seconds: float) -> float:
    return mean_run + (seconds - mean_run) / MEAN_OVER_REQUESTS


def adapted_wait_target(mean_run: float) -> float:
    return min(max(TARGET_REQUEST_TIMES * mean_run, SHORTEST_TARGET), LONGEST_TARGET)


def is_late(arrived: float, now: float, wait_target: float) -> bool:
    return now - arrived > wait_target


def late_turn_is_due(passed_over: int) -> bool:
    """Whether the oldest late item goes next, after `passed_over` others went ahead of it."""
    return passed_over >= LATE_TURN - 1


def load_after(load: float, running: int, seconds: float) -> float:
    """The interactive load average, once `running` requests have run for `seconds` more."""
    return running + (load - running) * math.exp(-seconds / LOAD_WINDOW)


def holds_batch_back(limits: Limits, running_batch: int, load: float) -> bool:
    """Whether one more batch item would take a slot that interactive work fills on average."""
    return limits.batch_weight == 0 and running_batch >= max(1, limits.slots - round(load))


def choose_or_lend(
    limits: Limits,
    lending: Limits,
    running_interactive: int,
    running_batch: int,
    interactive_waits: bool,
    batch_waits: bool,
    cancellable: bool,
    credit: int,
) -> tuple[Lane | None, bool, int]:
    """`choose_lane`, but a `cancellable` batch item may borrow within `lending`, the same limits with no reserve.

    Returns the lane, whether its item starts on loan, and the credit.
    """
    lane, credit = choose_lane(limits, running_interactive, running_batch, interactive_waits, batch_waits, credit)
    if lane is not None:
        # Cancelling a slot won by weight would undo the weights.
        return lane, cancellable and lane == Lane.BATCH and limits.batch_weight == 0, credit
    lane, _ = choose_lane(lending, running_interactive, running_batch, interactive_waits, cancellable, credit)
    return lane, lane is not None, credit


def recall_time(limits: Limits, running_batch: int, arrived: float, loan_began: float, wait_target: float) -> float:
    """When a request that has waited since `arrived` may cancel the youngest loan."""
    if running_batch > limits.slots - limits.reserved:
        return -math.inf
    return arrived + min(PATIENCE * (arrived - loan_began), wait_target)
