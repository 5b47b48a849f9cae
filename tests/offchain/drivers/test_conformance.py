"""What a keeper relies on from every driver."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import aiohttp
import pytest

from tests.offchain.drivers.platforms import (
    API_KEY,
    OTHER_SCOPE,
    PLATFORMS,
    SCOPE,
    eventually,
    listed_as,
    spec,
    stop_all,
)
from tidegate.drivers import NodeState


@pytest.fixture(params=PLATFORMS, ids=lambda platform: platform.__name__)
async def new_driver(request, tmp_path):
    async with request.param(tmp_path) as load:
        drivers = []

        def tracked():
            drivers.append(load())
            return drivers[-1]

        yield tracked
        await stop_all(tracked())
        for driver in drivers:
            await driver.close()


@pytest.fixture
async def driver(new_driver):
    return new_driver()


async def leases(driver, scope=SCOPE):
    return sorted(node.tag.lease for node in await driver.list(scope))


async def answer(node):
    async def ask():
        url, headers = f"{node.url}/v1/chat/completions", {"Authorization": f"Bearer {API_KEY}"}
        body = {"model": "stand-in", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("POST", url, json=body, headers=headers) as reply:
                return reply.status != 503 and await reply.json()

    return (await eventually(ask))["choices"][0]["message"]["content"]


async def test_a_node_serves_and_outlives_its_driver(new_driver):
    first = new_driver()
    await first.start(spec(1))
    node = await listed_as(first, spec(1).tag, NodeState.RUNNING)
    await first.close()

    second = new_driver()
    await second.start(spec(1))
    assert [(found.tag, found.url) for found in await second.list(SCOPE)] == [(node.tag, node.url)]
    assert await answer(node) == "[stand-in]"
    assert API_KEY not in repr(node)
    await second.stop(node.tag)
    assert await leases(second) == []


async def test_starting_twice_gives_one_node(driver):
    await driver.start(spec(1))
    node = await listed_as(driver, spec(1).tag, NodeState.RUNNING)
    await driver.start(spec(1))
    assert [found.url for found in await driver.list(SCOPE)] == [node.url]


async def test_nodes_started_together_get_their_own_addresses(driver):
    await asyncio.gather(*(driver.start(spec(lease)) for lease in (1, 2, 3)))
    nodes = [await listed_as(driver, spec(lease).tag, NodeState.RUNNING) for lease in (1, 2, 3)]
    assert len({node.url for node in nodes}) == 3


async def test_stopping_twice_or_an_unknown_tag_is_fine(driver):
    await driver.start(spec(1))
    await driver.stop(spec(2).tag)
    assert await leases(driver) == [1]
    await driver.stop(spec(1).tag)
    await driver.stop(spec(1).tag)
    assert await leases(driver) == []


async def test_other_leases_and_scopes_are_left_alone(driver):
    for node in (spec(1), spec(11), spec(1, OTHER_SCOPE)):
        await driver.start(node)
    await driver.stop(spec(1).tag)
    assert (await leases(driver), await leases(driver, OTHER_SCOPE)) == ([11], [1])


async def test_renewing_keeps_a_node_and_never_starts_one(driver):
    await driver.start(spec(1))
    node = await listed_as(driver, spec(1).tag, NodeState.RUNNING)
    await driver.renew(replace(spec(1), expires_at=spec(1).expires_at + 3600))
    await driver.renew(spec(2))
    assert [(found.tag, found.url) for found in await driver.list(SCOPE)] == [(node.tag, node.url)]


async def test_a_start_that_was_given_up_on_can_be_repeated(driver):
    abandoned = asyncio.create_task(driver.start(spec(1)))
    await asyncio.sleep(0)
    abandoned.cancel()
    await driver.start(spec(1))
    assert await leases(driver) == [1]
