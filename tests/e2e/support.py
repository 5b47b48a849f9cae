import asyncio
import inspect
import os
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 90
"""Seconds. Only a broken run waits this long."""


async def until(condition):
    """Waits for `condition()`, plain or async, to give something true, and returns that."""
    async with asyncio.timeout(PATIENCE):
        while True:
            value = condition()
            if value := (await value if inspect.isawaitable(value) else value):
                return value
            await asyncio.sleep(0.1)


async def open_leases(stack):
    opened = await stack.chain.read(stack.pool.allocator.open_leases())
    return dict(zip(opened.ids, opened.leases, strict=True))


async def events(stack, contract, name):
    last = (await stack.chain.block()).number
    return await stack.chain.events(contract, [contract.artifact.topic(name)], 0, last)


async def lease_times(stack):
    """By lease, when it opened, when it became active and when it ended."""

    async def times(name):
        found = await events(stack, stack.pool.allocator, name)
        return {event["lease"]: (await stack.chain.block(event.block)).timestamp for event in found}

    return [await times(name) for name in ("LeaseOpened", "LeaseActivated", "LeaseEnded")]


async def move_clock(chain, seconds):
    await chain.request("evm_increaseTime", seconds)
    await chain.request("evm_mine")


async def reorganise(chain, depth):
    """Replaces the last blocks with empty ones. A mined transaction that anvil still has in its pool would return."""

    async def pool_is_empty():
        return (await chain.request("txpool_status"))["pending"] == "0x0"

    await until(pool_is_empty)
    await chain.request("anvil_reorg", depth, [])


async def tidegate(*arguments, env=None, cwd=None):
    """Runs the command, and returns its status, output and errors."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tidegate", *map(str, arguments)),
        env=os.environ | (env or {}),
        cwd=cwd,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    output, errors = await process.communicate()
    return process.returncode, output.decode(), errors.decode()


def wait_until_asleep(pid):
    """For a process at a prompt. Python holds back a signal that comes just before it starts to read."""
    process, deadline = psutil.Process(pid), time.monotonic() + PATIENCE
    while process.status() != psutil.STATUS_SLEEPING:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def processes_under(folder):
    """The live processes that were given `folder` as TMPDIR, which nodes inherit too."""
    found = psutil.process_iter(["environ", "status", "cmdline"])
    return [
        process.info["cmdline"]
        for process in found
        if (process.info["environ"] or {}).get("TMPDIR") == str(folder) and process.info["status"] != "zombie"
    ]
