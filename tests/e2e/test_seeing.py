"""Status, dashboard, metrics and logs, for a pool whose provider writes markup into its offer."""

import asyncio
import json
import os
import re
import shutil
import sys

import aiohttp
import pytest
import pytest_asyncio
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.support import ROOT, open_leases, tidegate, until
from tidegate.chain.operations import list_offer
from tidegate.devnet.presets import quick_pool
from tidegate.devnet.processes import free_ports, running
from tidegate.devnet.stack import local_chain, local_stack
from tidegate.drivers import standin_template
from tidegate.retrying import LOOPS, in_background, repeat
from tidegate.settings import Settings

pytestmark = pytest.mark.asyncio(loop_scope="module")

GPU, REGION = "<b id=injected>H100</b>", "[red]eu\x1b[2J"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stack(tmp_path_factory):
    """Wants two nodes and is offered one, which never starts."""
    pool = quick_pool()
    pool = pool.model_copy(update={"scaling": pool.scaling.model_copy(update={"min_nodes": 2})})
    async with (
        local_chain(tmp_path_factory.mktemp("stack")) as local,
        local_stack(local, Settings(pools=[pool]), [], standin_template()) as stack,
    ):
        admin, (stack.page_port, stack.metrics_port) = await local.account("admin"), free_ports(2)
        command = [sys.executable, "-m", "tidegate", "dashboard", "--every=1", f"--port={stack.page_port}"]
        async with running("dashboard", command, local.folder, stack.environment("admin")) as dashboard:
            await stack.children["monitor"].stop()
            options = [f"--metrics-port={stack.metrics_port}", "--log-format=json"]
            (local.folder / "monitor.log").unlink()
            await stack.start("monitor", "monitor", options=options)
            await admin.send(stack.deployment.registry.set_approval(admin.address, True))
            terms = {"price_per_hour": 10**15, "slots": 4, "capacity": 1, "latency_ms": 1, "min_seconds": 0}
            texts = {"platform": "local", "gpu": GPU, "region": REGION, "url": ""}
            await list_offer(admin, stack.deployment, stack.pool, terms | texts)
            await until(lambda: open_leases(stack))
            await dashboard.wait_for_port(stack.page_port)
            yield stack


async def get(port, path):
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}{path}") as reply:
        return reply.status, await reply.text()


async def page_with_lease(stack):
    page = (await get(stack.page_port, "/"))[1]
    return "H100" in page and page


async def test_status_gives_the_reason_the_shortfall_and_the_runway(stack):
    env = stack.environment("admin") | {"TIDEGATE_PRIVATE_KEY": "", "COLUMNS": "160"}
    (_, text, _), (_, as_json, _) = await asyncio.gather(
        tidegate("status", env=env), tidegate("status", "--json", env=env)
    )
    for expected in (
        "for the minimum of 2",
        "1: no acceptable offer",
        "0.001 ETH an hour",
        "lasts 14 days",
        GPU,
        "[red]eu",
    ):
        assert expected in text
    assert "\x1b" not in text
    facts = json.loads(as_json)
    assert (facts["target"], facts["starting"], facts["cause"], facts["leases"][0]["gpu"]) == (2, 1, "offers", GPU)


async def test_the_page_escapes_providers_text_and_fetches_nothing(stack):
    page = await until(lambda: page_with_lease(stack))
    assert "&lt;b id=injected&gt;H100" in page
    assert not re.search(r"<script|<link|src=|https?://|url\(", page)


@pytest.mark.browser
async def test_the_page_in_chromium(stack, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium"
    await until(lambda: page_with_lease(stack))
    quiet = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-sync"]
    quiet += ["--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    command = [chromium, "--headless", *quiet, f"--user-data-dir={tmp_path}", *["--no-sandbox"] * (os.geteuid() == 0)]
    async with running(
        "chromium", [*command, "--dump-dom", f"http://127.0.0.1:{stack.page_port}"], tmp_path
    ) as browser:
        assert await asyncio.wait_for(browser.process.wait(), 90) == 0
    parsed = browser.log.read_text()
    assert "<td>&lt;b id=injected&gt;H100&lt;/b&gt;</td>" in parsed
    assert 'id="injected"' not in parsed
    assert len(re.findall(r'<path class="line\d" d="M', parsed)) == 5


async def test_every_metric_that_an_alert_needs_is_served(stack):
    assert await get(stack.metrics_port, "/health") == (200, '{"ailing": []}')
    families = text_string_to_metric_families((await get(stack.metrics_port, "/metrics"))[1])
    values = {sample.name: sample.value for family in families for sample in family.samples}
    (group,) = yaml.safe_load((ROOT / "examples/operations/alerts.yaml").read_text())["groups"]
    needed = {name for rule in group["rules"] for name in re.findall(r"tidegate_\w+", rule["expr"])}
    assert len(needed) > 5
    assert needed <= values.keys()
    assert (values["tidegate_pool_shortfall"], round(values["tidegate_gas_balance"])) == (1, 1000)


async def test_logs_can_be_json_lines(stack):
    first = json.loads(stack.children["monitor"].log.read_text().splitlines()[0])
    assert (first["level"], first["message"], first["values"]) == (
        "info",
        "monitoring the pool for stand-in",
        ["stand-in"],
    )


async def test_a_loop_is_unhealthy_while_it_keeps_failing():
    broken = True

    async def step():
        assert not broken

    def ailing():
        return [loop.name for loop in LOOPS if not loop.is_healthy()]

    async with in_background(repeat("trial", step, 0.01)):
        assert await until(ailing) == ["trial"]
        broken = False
        await until(lambda: not ailing())
    assert not LOOPS
