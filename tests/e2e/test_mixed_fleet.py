"""One pool on four platforms. The keepers, the agent and Kubernetes are real; Akash, Dispersed and ioID stand-ins."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from tests.e2e.support import events, open_leases, until
from tests.offchain.drivers.fakes.akash import KEY, akash_console, akash_options
from tests.offchain.drivers.fakes.containers import container_template
from tests.offchain.drivers.fakes.devices import Ioid
from tests.offchain.drivers.fakes.dispersed import KEYS, dispersed_api, render_options
from tests.platforms.cluster import new_namespace, plane  # noqa: F401
from tests.platforms.specs import check_console
from tidegate.chain.enums import Reason
from tidegate.devnet.presets import LocalProvider, quick_pool
from tidegate.devnet.processes import free_ports
from tidegate.devnet.stack import local_stack
from tidegate.drivers import standin_template
from tidegate.settings import Settings

pytestmark = pytest.mark.platforms

PRICES = {"kubernetes": "$2.00", "akash": "$0.90", "iotex": "$1.20", "render": "$1.60"}


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    for name, value in {"AKASH_API_KEY": KEY, **KEYS}.items():
        monkeypatch.setenv(name, value)


async def add_provider(stack, name, price, driver, options):
    (port,) = free_ports(1)
    provider, options = LocalProvider(name, price, capacity=1), options | {"poll_seconds": 0.5}
    keeper = await stack.add_provider(provider, port, driver=driver, options=options)
    await keeper.wait_for_port(port)


async def leased_from(stack):
    opened = await events(stack, stack.pool.allocator, "LeaseOpened")
    return {event["lease"]: stack.providers[event["offer"]].name for event in opened}


async def test_a_pool_grows_over_four_platforms_in_price_order_and_leaves_nothing(local, plane, tmp_path):  # noqa: F811
    pool = quick_pool()
    scaling = pool.scaling.model_copy(update={"max_nodes": 4, "requests_per_node_hour": 1800})
    settings = Settings(pools=[pool.model_copy(update={"scaling": scaling})])
    ioid = await Ioid.deploy(local)
    device = await ioid.new_device(tmp_path)
    await local.account("client")

    async with AsyncExitStack() as exits:
        enter = exits.enter_async_context
        console, dispersed = await enter(akash_console()), await enter(dispersed_api())
        space = await enter(new_namespace(plane))
        models = {"stand-in": standin_template(seconds_per_token=0.1).model_dump()}
        await enter(device.process((await local.account("iotex")).address, models=models))
        node = container_template(command=models["stand-in"]["command"])
        stack = await enter(local_stack(local, settings, [], node))
        options = {
            "akash": akash_options(console.url),
            "render": render_options(dispersed.url),
            "iotex": ioid.options(device),
            "kubernetes": space.options(tmp_path),
        }
        for name, price in PRICES.items():
            await add_provider(stack, name, price, name, options[name])
        client = await enter(stack.client("client"))

        async def served_by():
            names = await leased_from(stack)
            return Counter(names[event["lease"]] for event in await events(stack, stack.pool.queue, "Ended"))

        async def running():
            return [*console.live(), *dispersed.live(), *device.held(), *await space.leftovers()]

        asked = []
        async with asyncio.timeout(90):
            while (await served_by()).keys() != PRICES.keys():
                asked += [asyncio.create_task(client.ask("When is high tide?", 10)) for _ in range(4)]
                await asyncio.sleep(1)
            assert all([console.live(), dispersed.live(), device.held(), await space.leftovers()])
            answers = await asyncio.gather(*asked)

        assert all(answer.text.startswith("[stand-in]") for answer in answers)
        assert list((await leased_from(stack)).values()) == ["akash", "iotex", "render", "kubernetes"]

        async def all_has_ended():
            return not await open_leases(stack) and not await running()

        await until(all_has_ended)
        stack.require_running()
        assert {event["reason"] for event in await events(stack, stack.pool.allocator, "LeaseEnded")} == {
            Reason.DRAINED
        }
        assert (await served_by()).total() == len(answers)

    (deployed,) = console.deployments.values()
    assert deployed.sdl["profiles"]["placement"]["offer"]["pricing"]["node"]["amount"] == 1500  # $0.90 an hour
    check_console(console)
    node_keys = [
        deployed.sdl["services"]["node"]["env"][-1].partition("=")[2],
        *(job["parameters"]["parameters"]["env"]["STANDIN_API_KEY"] for job in dispersed.jobs.values()),
    ]
    logs = "".join(path.read_text() for path in tmp_path.glob("*.log"))
    assert len(set(node_keys)) == 2
    assert not any(secret in logs for secret in (KEY, *KEYS.values(), space.token, device.key, *node_keys))


async def test_leases_that_cannot_be_delivered_go_to_the_next_offer(local):
    await local.account("client")
    async with (
        akash_console() as broke,
        dispersed_api() as locked_out,
        local_stack(
            local, Settings(pools=[quick_pool()]), [LocalProvider("local", "$3")], container_template()
        ) as stack,
        stack.client("client") as client,
    ):
        broke.balance, locked_out.faults = 0, [403] * 10_000
        await add_provider(stack, "akash", "$1", "akash", akash_options(broke.url))
        await add_provider(stack, "render", "$2", "render", render_options(locked_out.url))
        async with asyncio.timeout(90):  # far less than the start deadline
            await client.ask("When is high tide?", 4)
        assert list((await leased_from(stack)).values())[:3] == ["akash", "render", "local"]
        ended = await events(stack, stack.pool.allocator, "LeaseEnded")
        assert [event["reason"] for event in ended[:2]] == [Reason.DECLINED] * 2
