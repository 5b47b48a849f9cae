import asyncio

import pytest

from tidegate.scheduling import Lane, Limits, QueueFull

INTERACTIVE, BATCH = Lane
ONE_SLOT = Limits(1, reserved=0)


async def test_a_full_lane_refuses_at_once_and_leaves_the_other_open(make_node):
    node = make_node(ONE_SLOT, max_queue=2)
    for item in range(3):
        node.submit(BATCH, item)
    with pytest.raises(QueueFull, match="bound of 2"):
        await node.submit(BATCH, "extra")
    assert asyncio.get_running_loop().time() == 0
    assert await node.submit(INTERACTIVE, "chat") == "chat"
    assert node.scheduler.stats()[BATCH].refused == 1


async def test_a_client_that_fills_the_queue_loses_its_newest_place(make_node):
    node = make_node(ONE_SLOT, max_queue=3)
    for item in range(4):
        node.submit(BATCH, item, client="heavy")
    node.submit(BATCH, "light", client="light")
    with pytest.raises(QueueFull):
        await node.tasks.pop(3)
    await node.finish()
    assert node.order == [0, 1, "light", 2]


@pytest.mark.parametrize("lane", Lane)
async def test_clients_take_turns(make_node, lane):
    node = make_node(ONE_SLOT)
    for name in ["a0", "a1", "a2", "a3", "b1", "b2", "c1"]:
        node.submit(lane, name, 0.1, client=name[0])
    await node.finish()
    assert node.order == ["a0", "a1", "b1", "c1", "a2", "b2", "a3"]


@pytest.mark.parametrize("timely_client", ["same", "other"])
async def test_a_timely_request_goes_before_a_late_one(make_node, timely_client):
    node = make_node(ONE_SLOT, wait_target=2)
    node.submit(INTERACTIVE, "holder", 5)
    node.submit(INTERACTIVE, "late", client="same")
    node.submit(INTERACTIVE, "timely", at=4, client=timely_client)
    await node.finish()
    assert node.order == ["holder", "timely", "late"]


async def test_a_late_request_is_served_while_the_overload_lasts(make_node):
    node = make_node(ONE_SLOT, wait_target=2)
    node.submit(INTERACTIVE, "holder", 5)
    node.submit(INTERACTIVE, "late")
    for item in range(100):
        node.submit(INTERACTIVE, item, at=4 + item / 2, client=str(item))
    await node.finish()
    assert node.started("late") == [12]


async def test_a_client_that_keeps_sending_does_not_lap_one_that_it_made_late(make_node):
    node = make_node(ONE_SLOT, wait_target=2)
    for item in range(40):
        node.submit(INTERACTIVE, item, 3, at=item * 0.9, client="heavy")
    node.submit(INTERACTIVE, "light", at=3.5, client="light")
    await node.finish()
    assert node.started("light") == [9]


async def test_a_place_cancelled_in_the_same_tick_can_be_taken_over(make_node):
    node = make_node(ONE_SLOT, max_queue=2)
    for item in range(3):
        node.submit(BATCH, item, client="heavy")
    await asyncio.sleep(0.5)
    node.tasks.pop(2).cancel()
    assert await node.scheduler.run(BATCH, lambda: asyncio.sleep(1, "light"), client="light") == "light"
