"""A stand-in ioID registry on anvil, and what a keeper and a real agent need to know of each other."""

import json
import secrets
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pytest_asyncio

from tests.harness.compiler import compile_solidity
from tidegate.chain.abi import Contract
from tidegate.chain.plan import created_address
from tidegate.chain.rpc import connect
from tidegate.chain.sender import Sender
from tidegate.chain.signer import KeySigner
from tidegate.devnet.processes import free_ports, running
from tidegate.devnet.stack import local_chain
from tidegate.drivers import standin_template

PROJECT = 7


def new_key():
    return secrets.token_hex(32)


@dataclass
class Ioid:
    url: str
    chain_id: int
    registry: Contract
    owner: KeySigner

    @classmethod
    async def deploy(cls, local):
        sender = await local.account("device owner")
        artifact = compile_solidity(Path(__file__).with_name("IoID.sol"))["IoIDRegistry"]
        address = created_address(sender.address, await local.chain.nonce(sender.address))
        await sender.send(artifact.deploy())
        return cls(local.url, local.chain.id, Contract(artifact, address), sender.signer)

    async def send(self, call):
        async with connect(self.url) as chain:
            await Sender(chain, self.owner).send(call)

    async def new_device(self, folder, project=PROJECT):
        device = Device(self, folder)
        await self.send(self.registry.register(device.address, project, self.owner.address))
        return device

    def options(self, *devices, **changes):
        listed = [{"url": device.url, "address": device.address} for device in devices]
        registry = {"rpc_url": self.url, "chain_id": self.chain_id, "registry": self.registry.address}
        return {"devices": listed, **registry, "project": PROJECT, "poll_seconds": 0, **changes}


@dataclass
class Device:
    ioid: Ioid
    folder: Path
    key: str = field(default_factory=new_key)
    port: int = field(default_factory=lambda: free_ports(1)[0])

    def __post_init__(self):
        self.address, self.url = KeySigner(self.key).address, f"http://127.0.0.1:{self.port}"
        self.state_dir = self.folder / self.address

    def config(self, keeper, **changes):
        place = {"url": self.url, "port": self.port, "state_dir": str(self.state_dir), "chain_id": self.ioid.chain_id}
        return {"keeper": keeper, "models": {"stand-in": standin_template().model_dump()}, **place, **changes}

    @asynccontextmanager
    async def process(self, keeper, *options, **changes):
        config, key_file = self.folder / f"{self.address}.json", self.folder / f"{self.address}.key"
        config.write_text(json.dumps(self.config(keeper, **changes)))
        key_file.write_text(self.key)
        command = [sys.executable, "-m", "tidegate", "device-agent", "--config", config, *options]
        async with running("agent", command, self.folder, {"TIDEGATE_DEVICE_KEY_FILE": str(key_file)}) as agent:
            await agent.wait_for_port(self.port)
            yield agent

    def held(self):
        return sorted(path.stem for path in self.state_dir.glob("local/*.json"))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def ioid(tmp_path_factory):
    async with local_chain(tmp_path_factory.mktemp("ioid")) as local:
        yield await Ioid.deploy(local)
