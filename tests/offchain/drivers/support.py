import asyncio
import time
from contextlib import suppress
from decimal import Decimal

import aiohttp

from tidegate.drivers import NodeSpec, NodeTag

SCOPE, OTHER_SCOPE = "ab", "abc"
API_KEY = "key-of-the-node"


def spec(lease, scope=SCOPE, model="stand-in"):
    return NodeSpec(NodeTag(scope, lease), model, 2, "a100", "eu", API_KEY, time.time() + 3600, Decimal("1.50"))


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


async def answer(node, key=API_KEY):
    async def ask():
        url, headers = f"{node.url}/v1/chat/completions", {"Authorization": f"Bearer {key}"}
        body = {"model": "stand-in", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}
        with suppress(aiohttp.ClientConnectionError):
            async with aiohttp.request("POST", url, json=body, headers=headers) as reply:
                return reply.status not in (502, 503) and await reply.json()

    return (await eventually(ask))["choices"][0]["message"]["content"]
