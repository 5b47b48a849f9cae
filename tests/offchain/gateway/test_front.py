"""The keeper's front over real sockets, before a node that does as each request's body says."""

import asyncio

import aiohttp
import pytest

from tests.e2e.support import until
from tests.offchain.gateway.support import FLOOD_BYTES, STRANGER
from tidegate.scheduling import Lane
from tidegate.web.handoff import FROM_NODE


async def test_only_a_holder_of_the_role_is_answered(keeper):
    assert (await keeper.post("a", STRANGER)).status == 403
    assert (await keeper.post("b", wait_seconds=float("nan"))).status == 400
    assert await (await keeper.post("c")).text() == "c"
    assert keeper.node.started == ["c"]


async def test_a_keeper_that_is_stopping_finishes_its_streams_and_takes_only_probes(keeper):
    stream = await keeper.post("hold", client=1, stream=True)
    keeper.front.draining = True
    assert [(await keeper.post("a", client=1)).status, (await keeper.post("probe")).status] == [503, 200]
    keeper.node.finish["hold"].set()
    assert await stream.text() == "hold"


async def test_a_stream_arrives_as_it_is_made_and_a_crash_is_not_taken_for_its_end(keeper):
    stream = await keeper.post("hold, then crash", stream=True)
    assert await stream.content.readany() == b"hold, then crash"
    keeper.node.finish["hold, then crash"].set()
    with pytest.raises(aiohttp.ClientPayloadError):
        await stream.read()


async def test_a_caller_that_stops_reading_holds_back_the_node_and_then_loses_its_slot(keeper):
    async with await keeper.post("flood", stream=True, silence_seconds=0.5):
        await until(lambda: not keeper.scheduler.running(Lane.INTERACTIVE))
        assert 0 < keeper.node.written < FLOOD_BYTES / 4


async def test_hanging_up_and_running_out_of_time_free_the_place_and_the_slot(keeper):
    streams = [await keeper.post("hold", stream=True) for _ in range(2)]
    assert (await keeper.post("late", wait_seconds=0.05)).status == 429
    waiting = asyncio.create_task(keeper.post("gone"))
    await until(lambda: keeper.scheduler.waiting(Lane.INTERACTIVE))
    waiting.cancel()
    await until(lambda: not keeper.scheduler.waiting(Lane.INTERACTIVE))
    for stream in streams:
        stream.close()
    assert (await keeper.post("hold silent", silence_seconds=0.3)).status == 504
    assert (await keeper.post("at once", wait_seconds=0)).status == 200
    assert keeper.node.started == ["hold", "hold", "hold silent", "at once"]


async def test_clients_of_one_gateway_take_turns(keeper):
    streams = [await keeper.post(f"hold {n}", stream=True) for n in range(2)]
    waiting = []
    for name, client in [("many", 1)] * 4 + [("few", 2)]:
        waiting.append(asyncio.create_task(keeper.post(name, client=client)))
        await until(lambda: keeper.scheduler.waiting(Lane.INTERACTIVE) == len(waiting))
    keeper.node.finish["hold 0"].set()
    await asyncio.gather(*waiting)
    assert keeper.node.started[2:] == ["many", "few", "many", "many", "many"]
    streams[1].close()


async def test_whole_batch_answers_borrow_the_reserve_and_are_run_again(keeper):
    batch = [asyncio.create_task(keeper.post("hold", lane=Lane.BATCH)) for _ in range(2)]
    await until(lambda: len(keeper.node.started) == 2)
    assert (await keeper.post("urgent")).status == 200
    await until(lambda: len(keeper.node.started) == 4)
    keeper.node.finish["hold"].set()
    assert [await reply.text() for reply in await asyncio.gather(*batch)] == ["hold", "hold"]


async def test_batch_work_that_lost_its_slot_and_gets_no_other_is_busy_and_not_silent(keeper):
    urgent = [await keeper.post("hold urgent", stream=True)]
    batch = asyncio.create_task(keeper.post("hold", lane=Lane.BATCH, wait_seconds=0.2, silence_seconds=20))
    await until(lambda: len(keeper.node.started) == 2)
    urgent.append(await keeper.post("hold urgent", stream=True))
    assert (await batch).status == 429
    for stream in urgent:
        stream.close()


async def test_an_answer_that_is_too_large_is_the_requests_fault(keeper):
    reply = await keeper.post("flood")
    assert (reply.status, FROM_NODE in reply.headers) == (413, True)


async def test_streamed_batch_work_never_borrows_and_is_never_run_again(keeper):
    stream = await keeper.post("hold", lane=Lane.BATCH, stream=True)
    assert (await keeper.post("more", lane=Lane.BATCH, stream=True, wait_seconds=0.1)).status == 429
    urgent = await keeper.post("hold urgent", stream=True)
    assert (await keeper.post("also urgent", wait_seconds=0.3)).status == 429
    keeper.node.finish["hold"].set()
    assert await stream.text() == "hold"
    urgent.close()
