"""Who gives up a slot to whom, through a real gateway and a keeper with two slots, one of them reserved."""

import asyncio

from tests.e2e.support import until
from tests.offchain.gateway.support import USAGE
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
