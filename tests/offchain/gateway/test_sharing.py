"""Who gives up a slot to whom, through a real gateway and a keeper with two slots, one of them reserved."""

import asyncio

import openai
import pytest

from tests.e2e.support import until
from tests.offchain.gateway.support import USAGE, stream_prompt_units
from tidegate.scheduling import Lane


async def test_flex_streams_give_up_their_slots_and_still_arrive_once_and_whole(chat, keeper, gateway):
    flood = [chat("eager flex", stream=True, service_tier="flex") for _ in range(3)]
    await until(lambda: keeper.node.started)
    async with await chat("eager", stream=True), await chat("eager", stream=True):
        assert keeper.scheduler.running(Lane.BATCH) == 0
    await until(lambda: gateway.pool.open_requests == len(flood))
    spent = gateway.account.spent
    keeper.node.finish["eager flex"].set()
    for stream in await asyncio.gather(*flood):
        assert [chunk.choices[0].delta.content async for chunk in stream] == [None, "a", " b", " c"]
    assert gateway.account.spent - spent == len(flood) * sum(USAGE.values())


@pytest.mark.parametrize("keeper", [0.05], indirect=True)
async def test_a_key_that_fills_the_node_with_streams_loses_its_newest_to_another(chat, keeper, gateway):
    older, newer = await chat("eager", stream=True), await chat("eager", stream=True)
    assert [(await anext(newer)).choices[0].delta.content for _ in range(2)] == [None, "a"]
    assert await (await keeper.post("another key", client=2)).text() == "another key"
    with pytest.raises(openai.APIError, match="needed for another key") as raised:
        await anext(newer)
    assert (raised.value.code, gateway.account.spent) == ("stream_interrupted", stream_prompt_units("eager") + 1)
    keeper.node.finish["eager"].set()
    assert len([chunk async for chunk in older]) == 4
    assert gateway.pool.routes[1].failed_at < 0


@pytest.mark.parametrize("keeper", [0.05], indirect=True)
async def test_a_whole_answer_that_loses_its_slot_to_another_key_is_run_again_and_paid_once(chat, keeper, gateway):
    requests = [chat("slow") for _ in range(2)]
    await until(lambda: len(keeper.node.started) == 2)
    assert (await keeper.post("another key", client=2)).status == 200
    keeper.node.finish["slow"].set()
    await asyncio.gather(*requests)
    assert (keeper.node.started.count("slow"), gateway.account.spent) == (3, 2 * sum(USAGE.values()))


@pytest.mark.parametrize("keeper", [0.05], indirect=True)
@pytest.mark.parametrize("clients", [(1, 1), (1, 2)])
async def test_a_probe_takes_a_slot_only_to_save_a_busy_lease_from_its_last_strike(keeper, clients):
    streams = [await keeper.post("hold", client=client, stream=True) for client in clients]
    for keeper.lease.strikes in (0, 1):
        assert (await keeper.post("probe", wait_seconds=0.3)).status == 429
    keeper.lease.strikes = 2
    assert (await keeper.post("probe", wait_seconds=60)).status == 200
    keeper.node.finish["hold"].set()
    assert ["stream_interrupted" in await stream.text() for stream in streams] == [False, True]
