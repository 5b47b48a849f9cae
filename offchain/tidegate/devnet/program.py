"""`tidegate devnet`: a local stack to develop against."""

import asyncio
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from tidegate.devnet.presets import PROVIDERS, LocalProvider, quick_pool
from tidegate.devnet.stack import local_chain, local_stack
from tidegate.drivers import NodeTemplate, standin_template
from tidegate.files import read_file
from tidegate.gateway.keys import open_key
from tidegate.settings import Settings


async def run_devnet(node_file: Path | None, model: str, port: int | None, say: Callable[[str], None]) -> None:
    """Runs until it is cancelled."""
    node = read_file(node_file, NodeTemplate) if node_file else standin_template(seconds_per_token=0.002)
    # One machine seldom has room for a second copy of a real model.
    providers = [LocalProvider("local", "$1", capacity=1)] if node_file else PROVIDERS[:1]
    pool = quick_pool(model)
    # A developer's pauses are longer than the demo's, so an idle node stays for five minutes.
    window = pool.window.model_copy(update={"bucket_seconds": 5, "bucket_count": 60})
    settings = Settings(pools=[pool.model_copy(update={"window": window})], channel_notice_seconds=120)
    with tempfile.TemporaryDirectory(prefix="tidegate-devnet-") as folder:
        async with (
            local_chain(Path(folder)) as local,
            local_stack(local, settings, providers, node, port) as stack,
        ):
            client, gateway = await local.account("client"), await local.account("gateway")
            deployment = stack.deployment
            key = await open_key(client, deployment, gateway.address, deployment.currency.parse("$100"), 365 * 86400)
            fast_lane = {"OPENAI_BASE_URL": f"{deployment.gateway_urls[0]}/v1", "OPENAI_API_KEY": key.text}
            say(f"# A local pool serves {model}{'' if node_file else ', which is not a real model'}.")
            say(f"# Its logs are in {folder}. Paste this into another terminal; Ctrl-C ends it all.")
            for name, value in (fast_lane | stack.environment("client")).items():
                say(f"export {name}={shlex.quote(value)}")
            while True:
                stack.require_running()
                await asyncio.sleep(1)
