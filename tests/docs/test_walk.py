"""Follows the three how-to pages command by command, with the installed wheel and an anvil of its own."""

import asyncio
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tests.docs.pages import HOW_TO, page, steps
from tests.e2e.support import PATIENCE, ROOT
from tidegate.chain.rpc import connect
from tidegate.chain.signer import KeySigner
from tidegate.devnet.anvil import find_anvil
from tidegate.devnet.processes import free_ports, running

pytestmark = pytest.mark.docs


def install(folder):
    """Returns the new environment's bin folder."""
    for command in (
        ["build", "--wheel", "--out-dir", folder, ROOT],
        ["venv", "--python", sys.executable, folder / "venv"],
    ):
        subprocess.run(["uv", "--quiet", *command], check=True)
    packages = [*folder.glob("*.whl"), "openai", "--constraints", ROOT / "requirements.lock"]
    subprocess.run(["uv", "--quiet", "pip", "install", "--compile", "--python", folder / "venv", *packages], check=True)
    return folder / "venv/bin"


def story():
    """A provider collects its rent only after a client has been."""
    pool, node, client = map(page, HOW_TO)
    joining, leaving = node.split("## Collect and leave")
    return pool + joining + client + leaving


def run_step(step, env):
    """Returns what it printed, and the environment after it."""
    if step.language == "python":
        command = ["python", "-c", step.text]
    else:
        command = ["bash", "-ec", f"{step.text}\nenv -0 > .env"]
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, f"{step.text}\n{done.stderr}"
    variables = Path(".env").read_text().split("\0")[:-1]
    return done.stdout + done.stderr, dict(variable.split("=", 1) for variable in variables)


async def test_the_how_to_pages_work_as_written(tmp_path, monkeypatch):
    binaries = install(tmp_path)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    ports = dict(zip(("8545", "8700", "8701"), free_ports(3), strict=True))
    listeners = {"gateway": ports["8700"], "keeper": ports["8701"]}
    env = {"PATH": f"{binaries}{os.pathsep}{os.defpath}", "HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
    anvil = [find_anvil(), "--block-time=1", f"--port={ports['8545']}", "--silent", "--prune-history=256"]

    async with AsyncExitStack() as programs:
        await (await programs.enter_async_context(running("anvil", anvil, tmp_path))).wait_for_port(ports["8545"])
        async with connect(f"http://127.0.0.1:{ports['8545']}") as chain:
            for name in ("ADMIN", "MONITOR", "GATEWAY", "PROVIDER", "CLIENT"):
                env[f"{name}_KEY"] = secrets.token_hex(32)
                env[name] = KeySigner(env[f"{name}_KEY"]).address
                await chain.request("anvil_setBalance", env[name], hex(10_000 * 10**18))

        children = []
        for step in steps(re.sub("|".join(ports), lambda port: str(ports[port[0]]), story())):
            started = time.monotonic()
            if background := re.fullmatch(r"(.*)tidegate (\w+)(.*) &", step.text):
                variables, name, options = background.groups()
                command = ["bash", "-c", f"{variables}exec tidegate {name}{options}"]
                children.append(await programs.enter_async_context(running(name, command, tmp_path, env)))
                if name in listeners:
                    await children[-1].wait_for_port(listeners[name])
            else:
                output, env = await asyncio.to_thread(run_step, step, env)
                for expected in step.expected:
                    assert expected in output, step.text
            print(f"{time.monotonic() - started:5.1f} s  {step.text.splitlines()[0]}")
            for child in children:
                child.require_running()
        assert len(children) == 3
