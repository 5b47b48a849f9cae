"""What a client pays when it leaves early, through a real gateway and keeper. A unit costs 1."""

from dataclasses import replace

import pytest

from tests.e2e.support import PATIENCE, until
from tests.offchain.gateway.support import MAX_TOKENS, USAGE, stream_prompt_units
from tidegate.scheduling import Lane


async def hang_up(request, keeper):
    """Returns once the keeper has heard of it."""
    await until(lambda: keeper.node.started)
    request.cancel()
    await until(lambda: ("abandon", 200) in keeper.replies)


async def spent(gateway):
    await until(lambda: not gateway.pool.open_requests)
    return gateway.account.spent


@pytest.mark.parametrize("tier", ["default", "flex"])
async def test_a_whole_answer_that_the_node_has_begun_is_paid_for(chat, keeper, gateway, tier):
    await hang_up(chat("slow", service_tier=tier), keeper)
    assert (gateway.account.spent, gateway.account.held > 0) == (0, True)
    keeper.node.finish["slow"].set()
    assert await spent(gateway) == sum(USAGE.values())


async def test_a_stream_that_is_left_before_any_output_pays_for_its_prompt_and_stops(chat, keeper, gateway):
    await (await chat("slow", stream=True)).close()
    await until(lambda: ("abandon", 200) in keeper.replies)
    keeper.node.finish["prompt of slow"].set()
    assert await spent(gateway) == stream_prompt_units("slow") + 1


async def test_a_client_that_stops_reading_and_leaves_pays_for_what_piled_up(chat, keeper, gateway, monkeypatch):
    monkeypatch.setattr("tidegate.gateway.attempt.BACKLOG_SECONDS", PATIENCE)
    written = []

    def is_stuck():
        written.append(keeper.node.written)
        return gateway.connection.writing_paused and written[-3:] == [written[-1]] * 3

    async with await chat("verbose", stream=True):
        await until(is_stuck)
    assert await spent(gateway) == stream_prompt_units("verbose") + MAX_TOKENS


async def test_a_request_that_was_only_queued_is_free_and_never_runs(chat, keeper, gateway):
    async with await keeper.post("hold", stream=True), await keeper.post("hold", stream=True):
        request = chat("queued")
        await until(lambda: keeper.scheduler.waiting(Lane.INTERACTIVE))
        request.cancel()
        assert await spent(gateway) == 0
        await until(lambda: not keeper.scheduler.waiting(Lane.INTERACTIVE))
    assert "queued" not in keeper.node.started


async def test_a_request_that_the_node_then_fails_is_free_and_goes_to_no_other(chat, keeper, gateway):
    await hang_up(chat("fail"), keeper)
    gateway.pool.routes[2] = replace(gateway.pool.routes[1])
    keeper.node.finish["fail"].set()
    assert (await spent(gateway), keeper.node.started) == (0, ["fail"])


async def test_flex_work_that_then_loses_its_slot_is_free_and_is_not_run_again(chat, keeper, gateway):
    await hang_up(chat("slow", service_tier="flex"), keeper)
    async with await keeper.post("hold", stream=True), await keeper.post("hold", stream=True):
        assert await spent(gateway) == 0
    assert keeper.node.started.count("slow") == 1


async def test_a_request_that_a_stopping_gateway_cuts_off_is_free(chat, keeper, gateway):
    request = chat("slow")
    await until(lambda: keeper.node.started)
    await gateway.lane.drain()
    request.cancel()
    assert await spent(gateway) == 0
