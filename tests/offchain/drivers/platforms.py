"""The platforms that the conformance suite runs on. A driver joins by adding an entry to `PLATFORMS`.

An entry is an async context manager that takes a scratch folder and yields a function. Each call of that
function loads a fresh driver for the same platform, as a restarted keeper would. There must be room for
three nodes that serve the stand-in model.
"""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp.test_utils import TestServer

from tidegate.drivers import NodeSpec, NodeTag, NodeTemplate, load_driver, standin_template
from tidegate.standin import Settings, create_app

SCOPE, OTHER_SCOPE = "ab", "abc"
API_KEY = "key-of-the-node"


def spec(lease, scope=SCOPE, model="stand-in"):
    return NodeSpec(NodeTag(scope, lease), model, 2, "a100", "eu", API_KEY, time.time() + 3600)


async def eventually(check):
    """The first true result of the async function `check`."""
    async with asyncio.timeout(60):
        while not (result := await check()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return result


async def listed_as(driver, tag, state):
    async def find():
        return [node for node in await driver.list(tag.scope) if (node.tag, node.state) == (tag, state)]

    return (await eventually(find))[0]


async def stop_all(driver):
    for scope in (SCOPE, OTHER_SCOPE):
        for node in await driver.list(scope):
            await driver.stop(node.tag)


@asynccontextmanager
async def local(folder):
    yield lambda: load_driver("local", {"state_dir": folder}, standin_template())


@asynccontextmanager
async def local_attached(folder):
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(TestServer(create_app(Settings(API_KEY)))) for _ in "123"]
        options = {"state_dir": folder, "attach": [str(server.make_url("/v1")) for server in servers]}
        yield lambda: load_driver("local", options, NodeTemplate(api_key_env="UNUSED"))


PLATFORMS = [local, local_attached]
