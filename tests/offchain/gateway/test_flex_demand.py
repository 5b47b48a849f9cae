"""When flex requests ask for more nodes, through a real gateway and keeper."""

import time

import pytest

from tests.e2e.shop import refusal
from tests.e2e.support import until
from tests.offchain.gateway.support import KEY
from tidegate.gateway.demand import FLEX_PAUSE_SECONDS
from tidegate.scheduling import Lane

pytestmark = pytest.mark.parametrize("gateway", [{"flex_wait_seconds": 0}], indirect=True)


def counted(gateway):
    """Since the last call. A report that only keeps the pool awake has one unit."""
    requests, units = gateway.pool.demand.take(0, 0, time.monotonic())
    return requests if units > 1 else 0


async def test_a_keys_flex_requests_count_from_the_first_that_runs_out_of_time_until_it_pauses(chat, keeper, gateway):
    keeper.node.finish["quick"].set()
    await chat("quick", service_tier="flex")
    assert counted(gateway) == 0

    async with await keeper.post("hold", stream=True), await keeper.post("hold", stream=True):
        for _ in range(2):
            await refusal(chat("quick", service_tier="flex"), 429)
            assert counted(gateway) == 1
    await until(lambda: not keeper.scheduler.running(Lane.INTERACTIVE))
    last_sent = time.monotonic()
    await chat("quick", service_tier="flex")
    assert counted(gateway) == 1

    demand = gateway.pool.demand
    assert demand.counts_flex(KEY.channel, last_sent + FLEX_PAUSE_SECONDS)
    assert not demand.counts_flex(KEY.channel, time.monotonic() + FLEX_PAUSE_SECONDS)
    assert not demand.counts_flex(KEY.channel + 1, last_sent)


async def test_flex_requests_that_wait_out_a_cold_start_ask_for_one_node_only(chat, gateway):
    gateway.pool.routes.clear()
    gateway.pool.view.leases = {}
    await refusal(chat("quick", service_tier="flex"), 503)
    assert counted(gateway) == 0
