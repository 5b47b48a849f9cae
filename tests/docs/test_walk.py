"""Follows the three how-to pages command by command, with the installed wheel and an anvil of its own."""

import asyncio
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from eth_account import Account
from yarl import URL

from tests.docs.pages import HOW_TO, Step, asides, page, steps
from tests.e2e.support import PATIENCE, ROOT
from tidegate.chain.rpc import connect
from tidegate.chain.signer import KeySigner
from tidegate.devnet.anvil import find_anvil
from tidegate.devnet.processes import free_ports, running

pytestmark = pytest.mark.docs

WITH_APE, THE_SHORT_WAY = asides("".join(map(page, HOW_TO)))
VLLM = """#!/bin/sh
STANDIN_API_KEY=$VLLM_API_KEY exec python -m tidegate.standin --model="$2" "$3" "$4"
"""


@pytest.fixture(scope="module")
def binaries(tmp_path_factory):
    """The bin folder of a new environment with the wheel in it."""
    folder = tmp_path_factory.mktemp("wheel")
    for command in (
        ["build", "--wheel", "--out-dir", folder, ROOT],
        ["venv", "--python", sys.executable, folder / "venv"],
    ):
        subprocess.run(["uv", "--quiet", *command], check=True)
    packages = [*folder.glob("*.whl"), "openai", "--constraints", ROOT / "requirements.lock"]
    subprocess.run(["uv", "--quiet", "pip", "install", "--compile", "--python", folder / "venv", *packages], check=True)
    return folder / "venv/bin"


@pytest.fixture
async def env(binaries, tmp_path, monkeypatch):
    """What the first page starts from: an empty folder, a chain, and five funded keys."""
    monkeypatch.chdir(tmp_path)
    (port,) = free_ports(1)
    env = {"PATH": f"{binaries}{os.pathsep}{os.defpath}", "HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
    command = [find_anvil(), "--block-time=1", f"--port={port}", "--silent", "--prune-history=256"]
    async with running("anvil", command, tmp_path) as anvil:
        await anvil.wait_for_port(port)
        async with connect(url := f"http://127.0.0.1:{port}") as chain:
            for name in ("ADMIN", "MONITOR", "GATEWAY", "PROVIDER", "CLIENT"):
                env[f"{name}_KEY"] = secrets.token_hex(32)
                env[name] = KeySigner(env[f"{name}_KEY"]).address
                await chain.request("anvil_setBalance", env[name], hex(10_000 * 10**18))
        yield env | {"TIDEGATE_RPC_URL": url}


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
    no_terminal = {"stdin": subprocess.DEVNULL, "start_new_session": True}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE, **no_terminal)
    assert done.returncode == 0, f"{step.text}\n{done.stderr}"
    variables = Path(".env").read_text().split("\0")[:-1]
    return done.stdout + done.stderr, dict(variable.split("=", 1) for variable in variables)


async def test_the_how_to_pages_work_as_written(env, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    ports = dict(zip(("8700", "8701"), free_ports(2), strict=True)) | {"8545": URL(env["TIDEGATE_RPC_URL"]).port}
    listeners = {"gateway": ports["8700"], "keeper": ports["8701"]}

    async with AsyncExitStack() as programs:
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


async def test_ape_deploys_from_a_keystore(env, tmp_path):
    """With the checkout's Ape, and anvil in place of Base."""
    (step,) = WITH_APE
    for name in ("scripts", "ape-config.yaml"):
        (tmp_path / name).symlink_to(ROOT / name)
    (keystores := tmp_path / ".ape/accounts").mkdir(parents=True)
    # So one answer does for the passphrase and for each question.
    keystore = Account.encrypt(env["ADMIN_KEY"], "y", kdf="pbkdf2", iterations=1)
    (keystores / "deployer.json").write_text(json.dumps(keystore))
    env["PATH"] = os.environ["PATH"]
    command, replaced = re.subn(r"https://\S+", env["TIDEGATE_RPC_URL"], step.text)
    assert replaced == 1
    output, _ = await asyncio.to_thread(run_step, replace(step, text=f"yes | {command}"), env)
    assert (f"from {env['ADMIN']}" in output, "Wrote deployment.json" in output) == (True, True), output


async def test_the_short_way_serves_a_request(env, tmp_path):
    """With free ports, and the stand-in model in place of vLLM."""
    init, deploy, up = THE_SHORT_WAY
    (vllm := tmp_path / "vllm").write_text(VLLM)
    vllm.chmod(0o755)
    env |= {"PATH": f"{tmp_path}{os.pathsep}{env['PATH']}", "TIDEGATE_PRIVATE_KEY": env["ADMIN_KEY"]}
    await asyncio.to_thread(run_step, init, env)
    file, (gateway, keeper) = tmp_path / "tidegate.yaml", free_ports(2)
    for old, new in {"8700": gateway, "8701": keeper, "on_exit: false": "on_exit: true"}.items():
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, str(new)))
    await asyncio.to_thread(run_step, deploy, env)
    async with running("up", ["bash", "-c", f"exec {up.text} <<< y"], tmp_path, env) as child:
        await child.wait_for_port(gateway)
        ask = Step("sh", "TIDEGATE_PRIVATE_KEY=$CLIENT_KEY tidegate ask Hello --yes", [])
        assert "[stand-in]" in (await asyncio.to_thread(run_step, ask, env))[0]
