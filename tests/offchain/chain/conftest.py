from dataclasses import dataclass

import pytest

from benchmarks.chaos.relay import relay_to
from tidegate.chain.deploy import deploy
from tidegate.chain.deployment import Deployment
from tidegate.chain.profiles import ChainProfile
from tidegate.chain.sender import Sender
from tidegate.settings import PoolSettings, Roles, Settings


@dataclass
class Deployed:
    deployment: Deployment
    admin: Sender

    async def submit(self, tag):
        queue = self.deployment.pool().queue
        fee = await self.admin.chain.read(queue.quote(10))
        return await self.admin.pay(self.deployment, queue.submit(bytes([tag]) * 32, 10, fee), fee)


@pytest.fixture
async def deployed(local):
    admin = await local.account("admin")
    profile = ChainProfile(block_seconds=0.1)
    settings = Settings(chain=profile, roles=Roles(admin_delay=0), pools=[PoolSettings(model="m")])
    return Deployed(await deploy(admin, settings), admin)


@pytest.fixture
async def relays(local):
    async with relay_to(local.url) as first, relay_to(local.url) as second:
        yield first, second
