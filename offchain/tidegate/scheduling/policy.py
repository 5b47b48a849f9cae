"""Which lane the next free slot goes to."""

from dataclasses import dataclass
from enum import IntEnum


class Lane(IntEnum):
    INTERACTIVE = 0
    BATCH = 1


def require_count(name: str, value: int, minimum: int) -> None:
    if not isinstance(value, int) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}")


@dataclass(frozen=True, slots=True)
class Limits:
    """How many items run at once, and how the lanes share them."""

    slots: int
    reserved: int = 1
    """Batch work starts only while more than this many slots are free."""
    batch_quota: int = 0
    """The most batch items that run at once; 0 means no quota."""
    interactive_weight: int = 1
    batch_weight: int = 0
    """The weights share slots that both lanes could take; a batch weight of 0 is strict priority."""
    fifo: bool = False
    """Run everything in order of arrival, ignoring every limit but `slots`."""

    def __post_init__(self) -> None:
        require_count("slots", self.slots, 1)
        require_count("reserved", self.reserved, 0)
        require_count("batch_quota", self.batch_quota, 0)
        require_count("interactive_weight", self.interactive_weight, 1)
        require_count("batch_weight", self.batch_weight, 0)
        if self.reserved >= self.slots and not self.fifo:
            raise ValueError(
                f"reserved ({self.reserved}) must be less than slots ({self.slots}), or batch work never runs"
            )


def choose_lane(
    limits: Limits,
    running_interactive: int,
    running_batch: int,
    interactive_waits: bool,
    batch_waits: bool,
    credit: int,
) -> tuple[Lane | None, int]:
    """Return the lane to start from, if any, and the credit to pass to the next call.

    Mirrors `SlotPolicy.choose` in Solidity. The batch lane earns its weight in credit at each
    contended choice and spends the sum of the weights on a turn, which spreads its turns evenly.
    """
    free = limits.slots - running_interactive - running_batch
    if free <= 0:
        return None, credit
    within_quota = limits.batch_quota == 0 or running_batch < limits.batch_quota
    if not (batch_waits and free > limits.reserved and within_quota):
        return (Lane.INTERACTIVE if interactive_waits else None), credit
    if not interactive_waits:
        return Lane.BATCH, credit
    total = limits.interactive_weight + limits.batch_weight
    credit = credit % total + limits.batch_weight
    if credit >= total:
        return Lane.BATCH, credit - total
    return Lane.INTERACTIVE, credit
