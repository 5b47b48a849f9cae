import sys

from tests.e2e.support import events, move_clock, open_leases, until
from tidegate.chain.enums import Reason, State
from tidegate.devnet.presets import LocalProvider
from tidegate.devnet.stack import local_stack
from tidegate.drivers import standin_template
from tidegate.settings import PoolSettings, Settings

START_WHEN_FILE_EXISTS = """
import os, sys, time
while not os.path.exists(sys.argv[1]):
    time.sleep(0.05)
os.execv(sys.argv[2], sys.argv[2:])
"""


async def test_one_request_outlasts_a_15_minute_start_under_production_defaults(local, tmp_path):
    loaded = tmp_path / "loaded"
    standin = standin_template()
    command = [sys.executable, "-c", START_WHEN_FILE_EXISTS, str(loaded), *standin.command]
    settings = Settings(pools=[PoolSettings(model="stand-in")])
    providers = [LocalProvider("provider", "$2", slots=8)]
    await local.account("client")

    async with (
        local_stack(local, settings, providers, standin.model_copy(update={"command": command})) as stack,
        stack.client("client") as client,
    ):
        assert await open_leases(stack) == {}
        request = await client.submit("Is anyone there?", max_tokens=8)
        ((lease_id, lease),) = (await until(lambda: open_leases(stack))).items()
        await until(lambda: stack.node_pid(lease.offer, lease_id))
        for _ in range(3):
            await move_clock(stack.chain, 5 * 60)
            assert (await open_leases(stack))[lease_id].state == State.STARTING
        loaded.touch()

        assert (await client.result(request)).text.startswith("[stand-in]")
        assert (await open_leases(stack))[lease_id].attested_at >= lease.opened_at + 15 * 60

        await move_clock(stack.chain, 6 * 60)
        (ended,) = await until(lambda: events(stack, stack.pool.allocator, "LeaseEnded"))
        await until(lambda: not stack.node_pid(lease.offer, lease_id))
        assert ended["reason"] == Reason.DRAINED
        assert await open_leases(stack) == {}
        assert await events(stack, stack.pool.queue, "Refunded") == []
