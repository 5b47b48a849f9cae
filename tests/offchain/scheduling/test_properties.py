"""Random mixes of work, failure and changes of limits. Times are whole seconds, so events collide."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from hypothesis import given, settings
from hypothesis import strategies as st

from tidegate.scheduling import Displaced, Lane, Limits, QueueFull, SlotScheduler

MAX_RETRIES = 2
seeded = settings(derandomize=True, deadline=None, max_examples=120)


@dataclass(frozen=True, eq=False)
class Item:
    lane: Lane
    client: str
    repeatable: bool
    at: int
    seconds: int
    cleanup: int
    ending: str
    patience: int
    """Seconds until the caller cancels or times out, if that is its ending."""
    ticks: int
    """Further turns of the event loop before a cancellation."""


def items(*endings):
    item = st.builds(
        Item,
        lane=st.sampled_from(Lane),
        client=st.sampled_from("abc"),
        repeatable=st.sampled_from([True, True, False]),
        at=st.integers(0, 6),
        seconds=st.integers(0, 6),
        cleanup=st.integers(0, 1),
        ending=st.sampled_from(endings),
        patience=st.integers(0, 4),
        ticks=st.integers(0, 4),
    )
    return st.lists(item, min_size=8, max_size=20)


@st.composite
def limits(draw):
    slots = draw(st.integers(1, 4))
    return Limits(
        slots,
        reserved=draw(st.integers(0, slots - 1)),
        batch_quota=draw(st.integers(0, slots)),
        batch_weight=draw(st.sampled_from([0, 0, 0, 2])),
        fifo=draw(st.sampled_from([False, False, False, True])),
    )


class Scenario:
    def __init__(self, plan, borrow, max_queue, share_after=None):
        self.plan = plan
        self.scheduler = SlotScheduler(
            plan[0], borrow=borrow, max_queue=max_queue, max_retries=MAX_RETRIES, share_after=share_after
        )
        self.attempts = Counter()
        self.completions = Counter()
        self.active = self.peak = 0

    async def play(self, items):
        """Return each item's result or error. A stuck item ends in the time-out or a deadlock error."""
        async with asyncio.timeout(10_000):
            changes = asyncio.create_task(self._change_limits())
            outcomes = await asyncio.gather(*map(self._submit, items), return_exceptions=True)
            await changes
        return outcomes

    async def _change_limits(self):
        for change in self.plan[1:]:
            await asyncio.sleep(2)
            self.scheduler.set_limits(change)

    async def _submit(self, item):
        await asyncio.sleep(item.at)
        if item.ending == "cancel":
            asyncio.get_running_loop().call_later(item.patience, self._cancel, asyncio.current_task(), item.ticks)
        async with asyncio.timeout(item.patience if item.ending == "timeout" else None):
            return await self.scheduler.run(
                item.lane, lambda: self._work(item), client=item.client, repeatable=item.repeatable
            )

    def _cancel(self, task, ticks):
        if ticks:
            asyncio.get_running_loop().call_soon(self._cancel, task, ticks - 1)
        else:
            task.cancel()

    async def _work(self, item):
        self.attempts[item] += 1
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            await asyncio.sleep(item.seconds)
        except asyncio.CancelledError:
            if item.cleanup:
                await asyncio.sleep(item.cleanup)
            raise
        finally:
            self.active -= 1
        if item.ending == "error":
            raise KeyError(item)
        self.completions[item] += 1
        return item


plans = st.lists(limits(), min_size=1, max_size=3)
borrows = st.sampled_from([True, True, False])
EXPECTED = {"result": (), "error": KeyError, "cancel": asyncio.CancelledError, "timeout": TimeoutError}


@seeded
@given(plans, borrows, st.sampled_from([2, 5, 20]), st.sampled_from([None, 1]), items(*EXPECTED))
def test_no_cancellation_time_out_error_or_refusal_leaks_a_slot(flood, plan, borrow, max_queue, share_after, items):
    scenario = Scenario(plan, borrow, max_queue, share_after)
    outcomes = flood.run_in_virtual_time(scenario.play(items))

    for item, outcome in zip(items, outcomes, strict=True):
        if isinstance(outcome, QueueFull):
            assert scenario.attempts[item] == 0
        elif isinstance(outcome, Displaced):
            assert (item.lane, item.repeatable, share_after) == (Lane.INTERACTIVE, False, 1)
        else:
            assert outcome is item or isinstance(outcome, EXPECTED[item.ending])
    assert scenario.peak <= max(limits.slots for limits in plan)
    for lane, stats in scenario.scheduler.stats().items():
        assert (stats.running, stats.waiting) == (0, 0)
        ended = stats.completed + stats.failed + stats.abandoned + stats.refused
        assert ended == sum(item.lane is lane for item in items)


@seeded
@given(plans, borrows, items("result"))
def test_every_item_finishes_once_and_only_repeatable_batch_is_retried(flood, plan, borrow, items):
    scenario = Scenario(plan, borrow, max_queue=len(items))
    assert flood.run_in_virtual_time(scenario.play(items)) == items
    for item in items:
        may_retry = borrow and item.repeatable and item.lane is Lane.BATCH
        assert scenario.completions[item] == 1
        assert scenario.attempts[item] <= 1 + (MAX_RETRIES if may_retry else 0)
