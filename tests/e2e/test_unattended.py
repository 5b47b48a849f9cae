"""What happens when programs are killed, doubled or cut off."""

import asyncio
import json
import signal
from dataclasses import replace

import pytest

from benchmarks.chaos.relay import relay_to
from tests.e2e.support import events, move_clock, open_leases, until
from tidegate.chain.abi import Reverted
from tidegate.chain.enums import Outcome, Reason, State
from tidegate.client import NotAnswered
from tidegate.devnet.presets import PROVIDERS, quick_pool
from tidegate.devnet.processes import free_ports
from tidegate.devnet.stack import local_stack
from tidegate.drivers import standin_template
from tidegate.settings import RegistrySettings, Settings

NODE = standin_template(seconds_per_token=0.02)


def one_node(term_seconds):
    pool = quick_pool()
    scaling = pool.scaling.model_copy(update={"min_nodes": 1, "max_nodes": 1})
    leasing = pool.leasing.model_copy(update={"term_seconds": term_seconds, "drain_seconds": 1, "max_strikes": 1})
    return Settings(pools=[pool.model_copy(update={"scaling": scaling, "leasing": leasing})])


async def is_active(stack):
    return [lease.state for lease in (await open_leases(stack)).values()] == [State.ACTIVE]


async def is_claimed(stack, request):
    return (await stack.chain.read(stack.pool.queue.get_ticket(request)))[1].lease


async def test_a_keeper_that_is_killed_doubled_and_stopped_loses_nothing(local):
    await local.account("client")
    async with local_stack(local, one_node(600), PROVIDERS[:1], NODE) as stack, stack.client("client") as client:
        request = await client.submit("Hello", max_tokens=100)
        await until(lambda: is_claimed(stack, request))
        node = stack.node_pid(1, 1)
        stack.children["cheap"].process.kill()
        await stack.children["cheap"].process.wait()

        # Two come back, the second with a folder of its own, as if on another machine.
        config = json.loads((local.folder / "cheap.json").read_text())
        elsewhere = {"port": free_ports(1)[0], "options": {"state_dir": str(local.folder / "elsewhere")}}
        local.keys["twin"] = local.keys["cheap"]
        keeper, twin = await stack.start("keeper", "cheap"), await stack.start("keeper", "twin", config | elsewhere)
        await twin.wait_for_port(elsewhere["port"])
        assert (await client.result(request)).text

        request = await client.submit("Hello again", max_tokens=100)
        await until(lambda: is_claimed(stack, request))
        await keeper.stop()
        assert not (await stack.chain.read(stack.pool.queue.get_ticket(request))).request.open, "SIGTERM must drain"
        assert (await client.result(request)).text
        assert stack.node_pid(1, 1) == node
        assert await events(stack, stack.pool.allocator, "LeaseEnded") == []


async def test_a_new_hot_key_replaces_the_nodes_and_serves_but_can_take_no_money(local):
    hot, _ = await local.account("hot"), await local.account("client")
    settings = one_node(600).model_copy(update={"registry": RegistrySettings(cool_down_seconds=1)})
    async with local_stack(local, settings, PROVIDERS[:1], NODE) as stack, stack.client("client") as client:
        provider, registry = await local.account("cheap"), stack.deployment.registry
        await until(lambda: is_active(stack))
        await asyncio.gather(stack.children["cheap"].stop(), provider.send(registry.set_keeper(hot.address)))
        config = json.loads((local.folder / "cheap.json").read_text())
        await stack.start("keeper", "hot", config | {"provider": provider.address})
        # A node's API key follows from the keeper's, so the node from before the change is replaced.
        (ended,) = await until(lambda: events(stack, stack.pool.allocator, "LeaseEnded"))
        assert (ended["lease"], ended["reason"]) == (1, Reason.DECLINED)
        assert (await client.ask("Hello", 2)).text
        await until(lambda: not stack.node_pid(1, 1))

        assert await stack.chain.read(stack.pool.queue.balance_of(provider.address)) > 0
        for call in (
            stack.pool.queue.withdraw(hot.address, 1),
            stack.pool.allocator.withdraw(hot.address, 1),
            registry.start_unbonding(1),
        ):
            with pytest.raises(Reverted):
                await hot.simulate(call)


async def test_nodes_stop_at_their_expiry_when_the_chain_is_out_of_reach(local):
    async with (
        relay_to(local.url) as relay,
        local_stack(replace(local, url=relay.url), one_node(8), PROVIDERS[:1], NODE) as stack,
    ):
        # Only an answer shows that the keeper has seen its lease active. Until then it goes by the start deadline.
        await local.account("client")
        async with stack.client("client") as client:
            await client.ask("Hello", 1)
        relay.status = 503
        expiry = (await open_leases(stack))[1].expiry
        await until(lambda: not stack.node_pid(1, 1))
        assert (await stack.chain.block()).timestamp >= expiry - 4, "a failed read must not pass for no leases"


async def test_a_monitor_that_hears_from_no_keeper_fails_no_lease_but_is_not_fooled_twice(local):
    async def go_silent_until_it_ends(lease):
        await until(lambda: is_active(stack))
        keeper.send_signal(signal.SIGSTOP)
        try:
            return await until(lambda: ending_of(lease))
        finally:
            keeper.send_signal(signal.SIGCONT)

    async def ending_of(lease):
        return [
            Reason(e["reason"]) for e in await events(stack, stack.pool.allocator, "LeaseEnded") if e["lease"] == lease
        ]

    async with local_stack(local, one_node(8), PROVIDERS[:1], NODE) as stack:
        keeper = stack.children["cheap"].process
        assert await go_silent_until_it_ends(1) == [Reason.EXPIRED]
        assert await go_silent_until_it_ends(2) == [Reason.UNHEALTHY]


async def test_work_outlasts_a_gateway_that_is_away_and_a_restart_on_a_lagging_endpoint(local):
    await local.account("client")
    async with (
        relay_to(local.url) as relay,
        local_stack(replace(local, url=relay.url), one_node(600), PROVIDERS[:1], NODE) as stack,
        stack.client("client") as client,
    ):
        request = await client.submit("Hello", max_tokens=100)
        await until(lambda: is_claimed(stack, request))
        stack.children["gateway"].process.kill()
        node, log = stack.node_pid(1, 1), stack.children["cheap"].log
        await until(lambda: "waiting for a gateway" in log.read_text())
        await stack.start("gateway", "gateway")
        assert (await client.result(request)).text

        await stack.children["cheap"].stop()
        relay.stuck_at = (await events(stack, stack.pool.allocator, "LeaseOpened"))[0].block - 1
        keeper = await stack.start("keeper", "cheap")
        await keeper.wait_for_port(json.loads((local.folder / "cheap.json").read_text())["port"])
        await asyncio.sleep(1)
        assert stack.node_pid(1, 1) == node


async def test_a_client_gets_its_refunds_with_no_keeper_and_no_monitor(local):
    await local.account("client")
    async with local_stack(local, one_node(600), [], NODE) as stack, stack.client("client") as client:
        await stack.children["monitor"].stop()
        request, job = await asyncio.gather(client.submit("Hello"), client.submit_job(["Hello"] * 3, lifetime=60))
        await move_clock(stack.chain, 3600)
        with pytest.raises(NotAnswered, match="before its deadline"):
            await client.result(request)
        assert [item.outcome for item in await client.job_results(job)] == [Outcome.EXPIRED] * 3
        assert await client.withdraw() > 0
