"""What a keeper relies on from every driver."""

import asyncio
import inspect
from dataclasses import replace

import pytest

from tests.offchain.drivers.platforms import PLATFORMS, REMOTE_PLATFORMS
from tests.offchain.drivers.support import API_KEY, OTHER_SCOPE, SCOPE, answer, listed_as, spec, stop_all
from tidegate.drivers import NodeState


@pytest.fixture(params=PLATFORMS)
def entry(request):
    """Apart from `platform`, since the fixtures that an entry asks for can't be set up inside an event loop."""
    return request.param(*map(request.getfixturevalue, inspect.signature(request.param).parameters))


@pytest.fixture
async def platform(entry):
    async with entry as started:
        yield started


@pytest.fixture
async def new_driver(platform):
    drivers = []

    def tracked():
        drivers.append(platform.load())
        return drivers[-1]

    yield tracked
    await stop_all(tracked())
    for driver in drivers:
        await driver.close()
    assert await platform.held() == []


@pytest.fixture
async def driver(new_driver):
    return new_driver()


async def leases(driver, scope=SCOPE):
    return sorted(node.tag.lease for node in await driver.list(scope))


async def test_a_node_serves_and_outlives_its_driver(platform, new_driver):
    first = new_driver()
    await first.start(spec(1))
    await listed_as(first, spec(1).tag, NodeState.RUNNING)
    await first.close()

    second = new_driver()
    await second.start(spec(1))
    (node,) = await second.list(SCOPE)
    assert await answer(node) == "[stand-in]"
    assert await platform.held() == [str(node.tag)]
    assert API_KEY not in repr(node)
    await second.stop(node.tag)
    assert (await leases(second), await platform.held()) == ([], [])


async def test_starting_twice_gives_one_node(platform, driver):
    await driver.start(spec(1))
    node = await listed_as(driver, spec(1).tag, NodeState.RUNNING)
    await driver.start(spec(1))
    assert [found.url for found in await driver.list(SCOPE)] == [node.url]
    assert await platform.held() == [str(node.tag)]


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


async def test_a_start_that_was_given_up_on_can_be_repeated(platform, driver):
    abandoned = asyncio.create_task(driver.start(spec(1)))
    await asyncio.sleep(0)
    abandoned.cancel()
    await driver.start(spec(1))
    assert await leases(driver) == [1]
    assert await platform.held() == [str(spec(1).tag)]


@pytest.mark.parametrize("entry", REMOTE_PLATFORMS, indirect=True)
async def test_a_lost_reply_leaks_nothing(platform, driver):
    platform.link.lose_reply_to(*platform.starting_call)
    await driver.start(spec(1))
    assert (platform.link.lost, await platform.held()) == (1, [str(spec(1).tag)])
    assert await answer(await listed_as(driver, spec(1).tag, NodeState.RUNNING)) == "[stand-in]"

    platform.link.lose_reply_to(*platform.stopping_call)
    await driver.stop(spec(1).tag)
    assert (platform.link.lost, await platform.held(), await leases(driver)) == (2, [], [])


async def test_every_page_is_listed_and_strangers_are_never_touched(platform, new_driver):
    strangers = {"web", "tidegate-ab", "tidegate-ab-01", "my-tidegate-ab-1"}
    for name in strangers:
        await platform.add(name)
    first, second = new_driver(), new_driver()
    for lease in (1, 2, 3):
        await first.start(spec(lease))
    assert await leases(second) == [1, 2, 3]
    await stop_all(second)
    assert set(await platform.names()) == strangers


async def test_a_preview_and_a_check_start_nothing_and_show_no_key(platform, driver):
    assert API_KEY not in driver.preview(spec(1)) + await driver.check()
    assert await platform.held() == []
