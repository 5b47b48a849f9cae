import shlex
import sys

import openai

from tests.e2e.support import events, open_leases, until
from tidegate.chain.enums import Reason
from tidegate.devnet.presets import PROVIDERS, quick_pool
from tidegate.devnet.processes import running
from tidegate.devnet.stack import local_stack
from tidegate.drivers import standin_template
from tidegate.gateway.keys import open_key
from tidegate.settings import Settings, Window


async def test_fast_lane_traffic_alone_takes_a_pool_from_zero_and_back(local):
    pool = quick_pool().model_copy(update={"api": "embeddings", "window": Window(bucket_seconds=1, bucket_count=5)})
    payer, gateway = await local.account("client"), await local.account("gateway")
    async with local_stack(local, Settings(pools=[pool]), PROVIDERS[:1], standin_template()) as stack:
        key = await open_key(payer, stack.deployment, gateway.address, 10**15, 86400)
        assert await open_leases(stack) == {}
        async with openai.AsyncOpenAI(base_url=f"{stack.deployment.gateway_urls[0]}/v1", api_key=key.text) as client:
            assert len((await client.embeddings.create(model=pool.model, input="Anyone there?")).data) == 1

        async def is_empty():
            return not await open_leases(stack)

        await until(is_empty)
        assert (await events(stack, stack.pool.allocator, "LeaseEnded"))[-1]["reason"] == Reason.DRAINED
        assert await events(stack, stack.pool.queue, "Submitted") == []


async def test_the_devnet_prints_a_url_and_a_key_that_work(tmp_path):
    async with running("devnet", [sys.executable, "-m", "tidegate", "devnet"], tmp_path) as devnet:

        def exported():
            devnet.require_running()
            lines = [line for line in devnet.log.read_text().splitlines() if line.startswith("export OPENAI_")]
            return len(lines) == 2 and dict(shlex.split(line)[1].split("=") for line in lines)

        env = await until(exported)
        async with openai.AsyncOpenAI(base_url=env["OPENAI_BASE_URL"], api_key=env["OPENAI_API_KEY"]) as client:
            answer = await client.responses.create(model="stand-in", input="Hello", max_output_tokens=4)
        assert answer.output_text.startswith("[stand-in]")
