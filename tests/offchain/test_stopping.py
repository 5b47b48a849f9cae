"""Nothing may lose a cancellation, or hide a program that does not stop."""

import asyncio
import signal
import socket
import sys
from contextlib import suppress
from random import Random
from types import SimpleNamespace

import psutil
import pytest

from benchmarks.chaos.faults import Faults
from benchmarks.chaos.relay import relay_to
from tests.e2e.support import PATIENCE, until, wait_until_asleep
from tidegate.chain.deploy import deploy
from tidegate.chain.rpc import RpcError
from tidegate.chain.tickets import TicketBook
from tidegate.client import Client
from tidegate.devnet.presets import quick_pool
from tidegate.devnet.processes import running
from tidegate.errors import TidegateError
from tidegate.retrying import gather_all, in_background, repeat, retrying
from tidegate.settings import Settings
from tidegate.solo import run_solo
from tidegate.web.outbound import UrlPolicy, guarded_session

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


@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_peer_that_has_stopped_reading_cannot_keep_a_session_open(monkeypatch):
    monkeypatch.setattr("tidegate.web.outbound.CLOSE_SECONDS", 0.01)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        session, url = guarded_session(UrlPolicy(True, True)), f"http://127.0.0.1:{server.getsockname()[1]}"
        sending = asyncio.ensure_future(session.post(url, data=bytes(64 * 2**20)))
        peer, _ = await asyncio.get_running_loop().sock_accept(server)
        with peer:
            while b"\0" not in await asyncio.get_running_loop().sock_recv(peer, 4096):
                pass  # until the body is on its way
            await session.close()
        await asyncio.gather(sending, return_exceptions=True)
    assert session.closed


async def test_up_tells_of_a_keeper_that_fails_while_it_stops(monkeypatch):
    async def idle(*_):
        await asyncio.Event().wait()

    entered = asyncio.Event()
    for name, program in {"keeper": lambda *_: disguise(entered), "monitor": idle, "gateway": idle}.items():
        monkeypatch.setattr(f"tidegate.solo.run_{name}", program)
    up = asyncio.create_task(run_solo(None, None, SimpleNamespace(keeper=None, monitor=None, gateway=None)))
    await entered.wait()
    up.cancel()
    with pytest.raises(TidegateError, match="connection was lost"):
        await up


async def test_a_program_that_has_to_be_killed_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("tidegate.devnet.processes.STOP_SECONDS", 0.1)
    async with running("deaf", ["sh", "-c", "trap '' TERM; echo ready; exec sleep 600"], tmp_path) as child:
        await until(child.log.read_text)
        with pytest.raises(TidegateError, match=r"deaf had to be killed.*ready"):
            await child.stop()
    assert child.process.returncode == -signal.SIGKILL


async def test_a_suspended_program_is_woken_to_stop(tmp_path, monkeypatch):
    monkeypatch.setattr("tidegate.devnet.processes.STOP_SECONDS", PATIENCE / 3)
    async with running("asleep", ["sh", "-c", "kill -STOP $$; exec sleep 600"], tmp_path) as child:
        await until(lambda: psutil.Process(child.process.pid).status() == psutil.STATUS_STOPPED)
    assert child.process.returncode == -signal.SIGTERM


async def test_a_chaos_fault_that_fails_halfway_leaves_the_chain_running(local):
    async def has_moved():
        return (await local.chain.block()).number

    faults = Faults(local, SimpleNamespace(book=TicketBook()), [], None, None)
    with pytest.raises(RpcError):  # There is no block to undo yet.
        await faults.kinds["reorg"](Random(1))
    await until(has_moved)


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
    await asyncio.to_thread(wait_until_asleep, process.pid)
    process.terminate()
    assert b"nothing was sent" in await process.stderr.read()
    await process.communicate()
