"""A pool that is set up the way the manual does it: `ape run`, then the operators' commands."""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack

import aiohttp
from eth_account import Account

from tests.e2e.support import ROOT, tidegate
from tidegate.chain.deployment import Deployment
from tidegate.devnet.processes import free_ports, running
from tidegate.drivers import standin_template

Account.enable_unaudited_hdwallet_features()
APE_TEST_ACCOUNT = Account.from_mnemonic("test test test test test test test test test test test junk")


async def test_deploy_and_keeper_scripts_serve_a_request(local, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    admin = await local.account("admin")
    gateway_port, keeper_port, metrics_port = free_ports(3)
    deployment, settings, keeper_config = (tmp_path / name for name in ("out.json", "in.yaml", "keeper.yaml"))
    settings.write_text(f"""
        roles: {{admin: {admin.address}}}
        gateway_urls: [http://127.0.0.1:{gateway_port}]
        pools: [{{model: stand-in, preset: threshold}}]
    """)
    node = {"node": standin_template().model_dump(), "options": {"state_dir": str(tmp_path / "nodes")}}
    keeper_config.write_text(json.dumps(node | {"port": keeper_port, "stop_nodes_on_exit": True}))
    (tmp_path / "monitor.yaml").write_text("probe_seconds: 30s")
    (tmp_path / "gateway.yaml").write_text(f"port: {gateway_port}\ndatabase: {tmp_path / 'gateway.sqlite'}")
    ape = [shutil.which("ape"), "run"]
    where = ["--network", local.url, "--deployment", deployment]
    shared = {"TIDEGATE_DEPLOYMENT": str(deployment), "TIDEGATE_RPC_URL": local.url}
    as_admin = shared | {"TIDEGATE_PRIVATE_KEY": local.keys["admin"]}
    as_provider = shared | {"TIDEGATE_PRIVATE_KEY": APE_TEST_ACCOUNT.key.hex()}

    async with running("deploy", [*ape, "deploy", *where, "--settings", settings], tmp_path) as deploying:
        assert await deploying.process.wait() == 0, deploying.log.read_text()
    assert Deployment.load(deployment).pool().model == "stand-in"

    offer = ["offer", "add", "--price", "$1", "--slots", 8, "--url", f"http://127.0.0.1:{keeper_port}", "--yes"]
    status, _, errors = await tidegate(*offer, env=as_provider)
    assert (status, "approve" in errors.lower(), "Traceback" in errors) == (1, True, False)
    assert (await tidegate("provider", "approve", APE_TEST_ACCOUNT.address, env=as_admin))[0] == 0
    listed, funded = await asyncio.gather(
        tidegate(*offer, env=as_provider), tidegate("treasury", "fund", "0.1 ether", "--yes", env=as_admin)
    )
    assert (listed[:2], funded[0]) == ((0, "Listed offer 1.\n"), 0)
    stake = (await local.chain.read(Deployment.load(deployment).registry.get_provider(APE_TEST_ACCOUNT.address))).stake
    assert stake == Deployment.load(deployment).currency.parse("$20"), "the refused listing must have staked nothing"

    async with AsyncExitStack() as programs:
        await programs.enter_async_context(
            running(
                "keeper",
                [*ape, "keeper", *where, "--config", keeper_config, f"--metrics-port={metrics_port}"],
                tmp_path,
            )
        )
        for name in ("monitor", "gateway"):
            command = [shutil.which("tidegate"), name, "--config", tmp_path / f"{name}.yaml"]
            child = await programs.enter_async_context(running(name, command, tmp_path, as_admin))
        await child.wait_for_port(gateway_port)
        await local.account("client")
        as_client = shared | {"TIDEGATE_PRIVATE_KEY": local.keys["client"]}
        status, answer, errors = await asyncio.wait_for(tidegate("ask", "Hello?", "--yes", env=as_client), 120)
        assert (status, answer[:10]) == (0, "[stand-in]"), errors
        async with aiohttp.request("GET", f"http://127.0.0.1:{metrics_port}/metrics") as reply:
            assert "tidegate_gas_balance " in await reply.text()

        facts = json.loads((await tidegate("status", "--json", env=shared))[1])
        assert facts | {"requests_per_hour": 1, "level": "low", "target": 1, "active": 1} == facts
