"""A pool whose model only embeds."""

from tidegate.client import Inference
from tidegate.devnet.presets import PROVIDERS, quick_pool
from tidegate.devnet.stack import local_stack
from tidegate.drivers import standin_template
from tidegate.settings import Settings


async def test_it_is_probed_with_embeddings_and_serves_a_batch_job(local):
    settings = Settings(pools=[quick_pool().model_copy(update={"api": "embeddings"})])
    inputs = [Inference.check("/v1/embeddings", {"input": text}) for text in ("ebb", "flood", "ebb")]
    await local.account("client")
    async with (
        local_stack(local, settings, PROVIDERS[:1], standin_template()) as stack,
        stack.client("client") as client,
    ):
        items = await client.job_results(await client.submit_job(inputs))
    first, second, third = (item.body["data"][0]["embedding"] for item in items)
    assert first == third != second
