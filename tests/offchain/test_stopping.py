"""Nothing may lose a cancellation, or hide a program that does not stop."""

import asyncio
import signal
import sys
from contextlib import suppress

import pytest

from benchmarks.chaos.relay import relay_to
from tests.e2e.support import PATIENCE, until
from tidegate.chain.deploy import deploy
from tidegate.client import Client
from tidegate.devnet.presets import quick_pool
from tidegate.devnet.processes import running
from tidegate.errors import TidegateError
from tidegate.retrying import gather_all, in_background, repeat, retrying
from tidegate.settings import Settings

pytestmark = pytest.mark.timeout(PATIENCE)


async def swallow(entered):
    entered.set()
    with suppress(asyncio.CancelledError):
        await asyncio.Event().wait()


async def disguise(entered):
    await swallow(entered)
    raise TidegateError("the connection was lost")


@pytest.mark.parametrize("call", [swallow, disguise])
async def test_a_retried_call_cannot_lose_its_cancellation(call):
    task = asyncio.ensure_future(retrying(TidegateError)(call, entered := asyncio.Event()))
    await entered.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.mark.parametrize("step", [swallow, disguise])
async def test_a_loop_ends_although_its_step_loses_a_cancellation(step):
    before, entered = asyncio.all_tasks(), asyncio.Event()
    async with in_background(repeat("trial", lambda: step(entered), 60)):
        await entered.wait()
    assert asyncio.all_tasks() == before


async def test_a_loop_outlives_the_cancellation_of_something_that_it_awaits():
    (cancelled := asyncio.Future()).cancel()
    steps = []
    async with in_background(repeat("trial", lambda: steps.append(1) or cancelled, 0.001)):
        await until(lambda: len(steps) > 1)


async def test_one_failure_cuts_no_other_call_short():
    ended = []

    async def call(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        ended.append(turns)
        raise TidegateError(turns)

    with pytest.raises(TidegateError, match="0"):
        await gather_all(map(call, (0, 20)))
    assert ended == [0, 20]


async def test_a_program_that_has_to_be_killed_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("tidegate.devnet.processes.STOP_SECONDS", 0.1)
    async with running("deaf", ["sh", "-c", "trap '' TERM; echo ready; exec sleep 600"], tmp_path) as child:
        await until(child.log.read_text)
        with pytest.raises(TidegateError, match=r"deaf had to be killed.*ready"):
            await child.stop()
    assert child.process.returncode == -signal.SIGKILL


async def test_closing_a_client_frees_the_threads_that_wait_for_it(local):
    deployment = await deploy(await local.account("admin"), Settings(pools=[quick_pool()]))
    async with relay_to(local.url) as relay:
        client = await asyncio.to_thread(Client, deployment, relay.url, local.keys["admin"])
        relay.swallow = ("*",)
        waiting = asyncio.create_task(asyncio.to_thread(client.balance))
        await until(lambda: asyncio.all_tasks(client._loop))
        await asyncio.to_thread(client.close)
        await asyncio.wait([waiting])
        assert waiting.cancelled()


async def test_sigterm_ends_a_command_that_waits_for_an_answer():
    code = "from tidegate.cli.output import ask_first; from tidegate.cli.running import run\n"
    code += "async def ask(): ask_first('Pay?')\nrun(ask())"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, **pipes)
    await process.stderr.readuntil(b"Pay?")
    process.terminate()
    assert b"nothing was sent" in await process.stderr.read()
    await process.communicate()
