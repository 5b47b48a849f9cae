import asyncio
from contextlib import suppress

import pytest

from tidegate.scheduling import Lane, Limits, QueueFull

INTERACTIVE, BATCH = Lane
ONE_SLOT = Limits(1, reserved=0)


async def test_the_youngest_item_is_cancelled_and_retried_first_even_in_a_full_queue(make_node):
    node = make_node(Limits(2), borrow=True, max_queue=1)
    node.submit(BATCH, "old", 20)
    young = node.submit(BATCH, "young", 10, at=1)
    node.submit(BATCH, "next", at=1.5)
    node.submit(INTERACTIVE, "chat", at=2)
    await node.finish()
    assert node.starts == [("old", 0), ("young", 1), ("chat", 2), ("young", 3), ("next", 13)]
    assert young.result() == "young"
    assert node.scheduler.stats()[BATCH].retried == 1


async def test_work_that_is_not_repeatable_neither_borrows_nor_is_cancelled(make_node):
    node = make_node(Limits(2), borrow=True)
    node.submit(BATCH, "first", 10, repeatable=False)
    node.submit(BATCH, "second", repeatable=False)
    node.submit(INTERACTIVE, "chat 1", at=1)
    node.submit(INTERACTIVE, "chat 2", at=1.5)
    await node.finish()
    assert node.starts == [("first", 0), ("chat 1", 1), ("chat 2", 2), ("second", 10)]


@pytest.mark.parametrize(("age", "wait"), [(1, 0.25), (4, 1), (600, 2)])
async def test_outside_the_reserve_a_request_waits_by_age_up_to_the_target(make_node, age, wait):
    node = make_node(ONE_SLOT, borrow=True, wait_target=2)
    node.submit(BATCH, "item", 1000)
    node.submit(INTERACTIVE, "chat", at=age)
    await node.finish()
    assert node.started("chat") == [age + wait]


@pytest.mark.parametrize(("target", "request_seconds", "wait"), [(None, 1, 2), (None, 4, 6), (None, 99, 15), (3, 9, 3)])
async def test_the_target_follows_the_request_time_unless_it_is_given(make_node, target, request_seconds, wait):
    node = make_node(ONE_SLOT, borrow=True, wait_target=target)
    for _ in range(300):
        await node.scheduler.run(INTERACTIVE, lambda: asyncio.sleep(request_seconds))
    node.submit(BATCH, "item", 1000)
    node.submit(INTERACTIVE, "chat", at=600)
    await node.finish()
    assert node.started("chat") == [pytest.approx(300 * request_seconds + 600 + wait, abs=0.01)]


async def test_nothing_is_cancelled_for_a_request_that_left(make_node):
    node = make_node(ONE_SLOT, borrow=True)
    item = node.submit(BATCH, "item", 10)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(node.submit(INTERACTIVE, "chat", at=4), 4.5)
    await item
    assert node.order == ["item"]


async def test_an_item_finishes_though_requests_keep_coming(make_node):
    node = make_node(ONE_SLOT, borrow=True, max_retries=3)
    item = node.submit(BATCH, "item", 10)
    for request in range(1, 50):
        node.submit(INTERACTIVE, request, 0.1, at=request)
    await item
    assert len(node.started("item")) == 4
    assert asyncio.get_running_loop().time() < 15
    await node.finish()


async def test_batch_leaves_room_for_the_recent_interactive_load_until_it_fades(make_node):
    node = make_node(Limits(8), borrow=True)
    await asyncio.gather(*(node.submit(INTERACTIVE, f"chat {n}", 300) for n in range(3)))
    for item in range(8):
        node.submit(BATCH, item, 1000)
    await asyncio.sleep(1)
    assert node.scheduler.running(BATCH) == 5
    await asyncio.sleep(90)
    assert node.scheduler.running(BATCH) == 8
    await node.finish()


def slow_to_stop(attempts, error=None):
    """Work that takes 3 seconds to clean up after a cancellation, and may report it as `error`."""

    async def work():
        attempts.append(asyncio.get_running_loop().time())
        try:
            return await asyncio.sleep(10, "done")
        except asyncio.CancelledError:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(3)
            if error:
                raise error from None
            raise

    return work


@pytest.mark.parametrize("error", [None, ConnectionError()])
async def test_a_cancelled_attempt_keeps_its_slot_until_it_has_stopped(make_node, error):
    node = make_node(Limits(2), borrow=True)
    attempts = []
    node.submit(BATCH, "old", 100)
    node.submit(BATCH, "next", at=2)  # Arrives during the clean-up, and must not cause a second recall.
    node.submit(INTERACTIVE, "chat", at=1)
    await asyncio.sleep(0.5)
    assert await node.scheduler.run(BATCH, slow_to_stop(attempts, error)) == "done"
    await node.finish()
    assert (attempts, node.started("chat"), node.started("old")) == ([0.5, 5], [4], [0])


@pytest.mark.parametrize("error", [None, ConnectionError()])
async def test_a_caller_cancelled_during_a_recall_is_not_retried(make_node, error):
    node = make_node(ONE_SLOT, borrow=True)
    attempts = []
    item = asyncio.create_task(node.scheduler.run(BATCH, slow_to_stop(attempts, error)))
    node.submit(INTERACTIVE, "chat", at=1)
    await asyncio.sleep(2)
    item.cancel()
    with pytest.raises(ConnectionError if error else asyncio.CancelledError):
        await item
    await node.finish()
    assert (attempts, node.started("chat")) == ([0], [2])


async def test_a_request_that_arrives_between_a_grant_and_its_start_gets_the_slot(make_node):
    node = make_node(ONE_SLOT, borrow=True)
    node.submit(BATCH, "item", 10, at=0.5)
    for _ in range(2):
        await node.scheduler.run(INTERACTIVE, lambda: asyncio.sleep(1))
    assert asyncio.get_running_loop().time() == 2
    await node.finish()


async def test_a_retry_keeps_its_place_when_another_client_needs_room(make_node):
    node = make_node(Limits(3, reserved=2), borrow=True, max_queue=2)
    for item in range(3):
        node.submit(BATCH, item, 10, client="heavy")
    for chat in ("chat 1", "chat 2"):
        node.submit(INTERACTIVE, chat, 5, at=1)
    await asyncio.sleep(2)
    with pytest.raises(QueueFull):
        await node.scheduler.run(BATCH, lambda: asyncio.sleep(1), client="light")
    await node.finish()
