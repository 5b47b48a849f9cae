import asyncio
import logging
from functools import partial

import pytest

from tidegate.scheduling import Lane, Limits, Percentiles, QueueFull, SlotScheduler
from tidegate.scheduling.stats import RECENT_ITEMS

INTERACTIVE, BATCH = Lane
ONE_SLOT = Limits(1, reserved=0)


@pytest.mark.parametrize("error", [KeyError("k"), TimeoutError(), QueueFull()])
@pytest.mark.parametrize("borrow", [False, True])
async def test_the_caller_gets_the_error_and_the_slot_is_freed(error, borrow):
    scheduler = SlotScheduler(ONE_SLOT, borrow=borrow)

    async def fail():
        raise error

    with pytest.raises(type(error)) as raised:
        await scheduler.run(BATCH, fail)
    assert raised.value is error
    assert scheduler.stats()[BATCH].failed == 1
    assert await scheduler.run(BATCH, partial(asyncio.sleep, 1, "answer")) == "answer"


async def test_an_unknown_lane_is_refused():
    with pytest.raises(ValueError, match="not a valid Lane"):
        await SlotScheduler(ONE_SLOT).run("flex", partial(asyncio.sleep, 1))


@pytest.mark.parametrize(
    ("limits", "order"),
    [(ONE_SLOT, ["b1", "i1", "i2", "b2"]), (Limits(1, fifo=True), ["b1", "i1", "b2", "i2"])],
)
async def test_priority_and_fifo_orders(make_node, limits, order):
    node = make_node(limits)
    for lane, name in [(BATCH, "b1"), (INTERACTIVE, "i1"), (BATCH, "b2"), (INTERACTIVE, "i2")]:
        node.submit(lane, name)
    await node.finish()
    assert node.order == order


@pytest.mark.parametrize(
    ("limits", "borrow", "admitted"),
    [
        (Limits(8), False, 7),
        (Limits(8, reserved=3), False, 5),
        (Limits(8, batch_quota=4), False, 4),
        (Limits(8, reserved=3), True, 8),
        (Limits(8, batch_quota=4), True, 4),
    ],
)
async def test_a_flood_stops_at_its_limit_and_a_request_starts_at_once(make_node, limits, borrow, admitted):
    node = make_node(limits, borrow=borrow)
    for item in range(20):
        node.submit(BATCH, item, 10)
    node.submit(INTERACTIVE, "chat", at=5)
    await asyncio.sleep(1)
    assert (node.scheduler.running(BATCH), node.scheduler.waiting(BATCH)) == (admitted, 20 - admitted)
    await node.finish()
    assert node.started("chat") == [5]


@pytest.mark.parametrize("borrow", [False, True])
async def test_weights_share_contended_slots(make_node, borrow):
    node = make_node(Limits(4, reserved=0, interactive_weight=70, batch_weight=30), borrow=borrow)
    for item in range(200):
        for lane in Lane:
            node.submit(lane, (lane, item))
    await node.finish()
    assert [lane for lane, _ in node.order[4:104]].count(BATCH) == 30
    assert node.scheduler.stats()[BATCH].retried == 0


async def test_raised_limits_apply_at_once_and_lowered_ones_let_work_finish(make_node):
    node = make_node(ONE_SLOT)
    for item in range(5):
        node.submit(BATCH, item, 10)
    await asyncio.sleep(1)
    node.scheduler.set_limits(Limits(3, reserved=0))
    await asyncio.sleep(1)
    node.scheduler.set_limits(ONE_SLOT)
    await node.finish()
    assert node.starts == [(0, 0), (1, 1), (2, 1), (3, 11), (4, 21)]


@pytest.mark.parametrize("cancel_first", [False, True])
async def test_a_cancellation_in_the_same_tick_as_the_grant_passes_the_slot_on(make_node, cancel_first):
    node = make_node(ONE_SLOT)
    node.submit(INTERACTIVE, "holder", 10)
    leaver = node.submit(INTERACTIVE, "leaver")
    follower = node.submit(INTERACTIVE, "follower")
    await asyncio.sleep(1)
    steps = [partial(node.scheduler.set_limits, Limits(2)), leaver.cancel]
    for step in reversed(steps) if cancel_first else steps:
        step()
    await follower
    assert node.starts == [("holder", 0), ("follower", 1)]
    await node.tasks["holder"]
    assert node.scheduler.running(INTERACTIVE) == 0


async def test_stats_give_percentiles_per_lane(make_node):
    node = make_node(ONE_SLOT)
    for item in range(100):
        node.submit(BATCH, item, 2)
    await node.finish()
    stats = node.scheduler.stats()
    assert (stats[BATCH].wait, stats[BATCH].run) == (Percentiles(98, 188, 196), Percentiles(2, 2, 2))
    assert (stats[BATCH].completed, stats[INTERACTIVE].completed) == (100, 0)


async def test_stats_forget_old_timings():
    scheduler = SlotScheduler(ONE_SLOT)
    for seconds in [9] * 500 + [0] * RECENT_ITEMS:
        await scheduler.run(INTERACTIVE, partial(asyncio.sleep, seconds))
    stats = scheduler.stats()[INTERACTIVE]
    assert (stats.run.p99, stats.completed) == (0, 500 + RECENT_ITEMS)


async def test_each_task_is_logged(make_node, caplog):
    node = make_node(ONE_SLOT)
    node.submit(BATCH, "first", 3)
    node.submit(INTERACTIVE, "second", 2)
    with caplog.at_level(logging.DEBUG, "tidegate.scheduling"):
        await node.finish()
    assert caplog.messages[-1] == "task 'second' lane=interactive completed wait=3.000s duration=2.000s retries=0"
