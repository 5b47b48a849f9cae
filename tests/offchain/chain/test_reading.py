import asyncio

import pytest

from tests.e2e.support import reorganise
from tidegate.chain.follower import UNDO_DEPTH
from tidegate.chain.rpc import RpcUnreachable, connect
from tidegate.chain.view import PoolView
from tidegate.errors import TidegateError


def inputs(view):
    return {ticket.id: ticket.input[0] for ticket in view.book.tickets.values()}


def view_of(chain, deployed):
    return PoolView(chain, deployed.deployment, deployed.deployment.pool())


async def test_another_chain_is_refused(local, deployed):
    with pytest.raises(TidegateError, match="serves chain 31337, but chain 8453 is needed"):
        async with connect(local.url, deployed.deployment.model_copy(update={"chain_id": 8453})):
            pass


async def test_a_missing_contract_is_named(local, deployed):
    await local.chain.request("anvil_setCode", deployed.deployment.pool().queue_address, "0x")
    with pytest.raises(TidegateError, match="has no RequestQueue at"):
        async with connect(local.url, deployed.deployment):
            pass


@pytest.mark.parametrize("status", [401, 429, 503])
async def test_the_next_endpoint_takes_over(relays, deployed, status):
    async with connect(f"{relays[0].url}, {relays[1].url}", deployed.deployment) as chain:
        relays[0].status = status
        assert (await chain.block()).number > 0
        assert relays[1].calls["eth_getBlockByNumber"] == 1


async def test_an_error_in_words_that_we_do_not_know_also_moves_on(relays, deployed):
    relays[0].refused, relays[0].error = ("eth_getBlockByNumber",), "out of credits"
    async with connect(f"{relays[0].url},{relays[1].url}", deployed.deployment) as chain:
        assert (await chain.block()).number > 0


async def test_no_message_shows_the_key_in_an_endpoints_url(relays):
    async with connect(f"{relays[0].url}/v3/SECRET") as chain:
        relays[0].status = 429
        with pytest.raises(RpcUnreachable, match="HTTP 429") as raised:
            await chain.block()
    assert "SECRET" not in str(raised.value)


async def test_calls_cancelled_at_any_point_hold_up_no_later_call(local):
    for turns in list(range(30)) * 10:
        calls = [asyncio.create_task(local.chain.block()) for _ in range(4)]
        for _ in range(turns):
            await asyncio.sleep(0)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        async with asyncio.timeout(60):
            assert (await local.chain.block()).number == 0


async def test_log_ranges_shrink_to_the_endpoints_limit(local, relays, deployed):
    for tag in (1, 2, 3):
        await deployed.submit(tag)
        await local.chain.request("anvil_mine", 15)
    relays[0].max_log_range = 7
    async with connect(relays[0].url, deployed.deployment) as chain:
        view = view_of(chain, deployed)
        await view.refresh()
    assert inputs(view) == {1: 1, 2: 2, 3: 3}


@pytest.mark.parametrize("blocks_on_top", [0, 11, UNDO_DEPTH + 2])
async def test_a_reorganisation_of_any_depth_is_undone(local, deployed, blocks_on_top):
    view = view_of(local.chain, deployed)
    await deployed.submit(1)
    await view.refresh()
    await deployed.submit(2)
    for _ in range(blocks_on_top):
        await view.refresh()
        await local.chain.request("evm_mine")
    await view.refresh()
    assert inputs(view) == {1: 1, 2: 2}

    await reorganise(local.chain, blocks_on_top + 1)
    other = await local.account("other")
    await type(deployed)(deployed.deployment, other).submit(9)
    await view.refresh()
    assert inputs(view) == {1: 1, 2: 9}


async def test_a_lagging_or_failing_endpoint_never_takes_anything_out_of_the_view(relays, deployed):
    async with connect(relays[0].url, deployed.deployment) as chain:
        view = view_of(chain, deployed)
        block = (await deployed.submit(1)).block
        await view.refresh()

        relays[0].stuck_at = block - 1
        await view.refresh()
        relays[0].stuck_at, relays[0].status = None, 500
        with pytest.raises(RpcUnreachable):
            await view.refresh()
    assert (inputs(view), view.head.number) == ({1: 1}, block)


async def test_a_lagging_endpoint_is_left_for_the_next(relays, deployed):
    async with connect(f"{relays[0].url},{relays[1].url}", deployed.deployment) as chain:
        view = view_of(chain, deployed)
        await view.refresh()
        relays[0].stuck_at = view.head.number - 3
        await view.reach((await deployed.submit(1)).block)
    assert inputs(view) == {1: 1}


async def test_following_takes_three_calls_a_block(relays, deployed):
    async with connect(relays[0].url, deployed.deployment) as chain:
        view = view_of(chain, deployed)
        await view.refresh()
        await deployed.submit(1)
        relays[0].calls.clear()
        await view.refresh()
    assert relays[0].calls.total() == 3


async def test_a_new_view_finds_a_job_older_than_any_request(local, deployed):
    queue = deployed.deployment.pool().queue
    fee = await local.chain.read(queue.quote_job(100, 10))
    await deployed.admin.pay(deployed.deployment, queue.submit_job(bytes(32), 100, 10, 6 * 86400, fee), fee)
    await local.chain.request("anvil_mine", 5, 86400)
    view = view_of(local.chain, deployed)
    await view.refresh()
    assert view.book.waiting(view.now()) == (0, 2)
