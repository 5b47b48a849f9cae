"""The short way in: `init --solo` or the shipped example, `deploy`, `up`."""

import asyncio
import sys

import aiohttp
import yaml
from click.testing import CliRunner

from tests.e2e.support import ROOT, tidegate
from tests.e2e.test_token_pool import create
from tests.offchain.drivers.fakes.akash import KEY, akash_console, akash_options
from tests.offchain.drivers.fakes.containers import container_template
from tidegate.chain.abi import Contract
from tidegate.chain.deploy import deploy
from tidegate.chain.deployment import Deployment
from tidegate.cli import main
from tidegate.devnet.processes import free_ports, running
from tidegate.files import read_file
from tidegate.gateway.keys import open_key
from tidegate.settings import Settings
from tidegate.solo import Setup, read_solo


async def test_the_base_example_serves_a_key_from_an_akash_node(local, tmp_path):
    """Anvil has Base's id and a token at USDC's address. Akash and the model are stand-ins."""
    example = yaml.load((ROOT / "examples/base-usdc-akash.yaml").read_text(), yaml.BaseLoader)
    team = await local.account("team")
    token = await create(team, "TestToken")
    usdc = Contract(token.artifact, example["currency"]["token"])
    code = await local.chain.request("eth_getCode", token.address, "latest")
    await local.chain.request("anvil_setCode", usdc.address, code)
    for slot in ("0x3", "0x4"):  # its name and symbol
        value = await local.chain.request("eth_getStorageAt", token.address, slot, "latest")
        await local.chain.request("anvil_setStorageAt", usdc.address, slot, value)
    await team.send(usdc.mint(team.address, 55 * 10**6))
    await local.chain.request("anvil_setChainId", 8453)
    team.chain.id = 8453

    async with akash_console() as console, aiohttp.ClientSession() as http:
        solo, (gateway_port, keeper_port) = example["solo"], free_ports(2)
        example["gateway_urls"] = [url := f"http://127.0.0.1:{gateway_port}"]
        solo["gateway"] |= {"port": gateway_port, "database": str(tmp_path / "gateway.sqlite")}
        solo["keeper"] |= {"port": keeper_port, "options": solo["keeper"]["options"] | akash_options(console.url)}
        solo["keeper"]["node"] |= container_template().model_dump(include={"command", "api_key_env"})
        (file := tmp_path / "tidegate.yaml").write_text(yaml.safe_dump(example))
        env = {"TIDEGATE_RPC_URL": local.url, "TIDEGATE_PRIVATE_KEY": local.keys["team"], "AKASH_API_KEY": KEY}
        env["TIDEGATE_DEPLOYMENT"] = str(tmp_path / "deployment.json")

        status, plan, errors = await tidegate("deploy", "--yes", env=env, cwd=tmp_path)
        assert (status, "On Base (chain 8453), paid in USDC" in plan) == (0, True), errors
        deployment = Deployment.load(tmp_path / "deployment.json")
        key = await open_key(team, deployment, team.address, 5 * 10**6, 86400)
        await local.chain.request("evm_setIntervalMining", 1)
        command = [sys.executable, "-m", "tidegate", "up", "--settings", file, "--yes"]
        async with running("up", command, tmp_path, env) as up, asyncio.timeout(120):
            await up.wait_for_port(gateway_port)
            body = {"model": "Qwen/Qwen2.5-7B-Instruct", "messages": [{"role": "user", "content": "Hi"}]}
            headers = {"Authorization": f"Bearer {key.text}"}
            while (reply := await http.post(f"{url}/v1/chat/completions", json=body, headers=headers)).status == 503:
                up.require_running()
            assert "[stand-in]" in await reply.text(), up.log.read_text()
            (rented,) = console.live()
            assert rented.sdl["services"]["node"]["image"].startswith("vllm/vllm-openai:")
        assert console.live() == []
        assert await local.chain.read(usdc.balance_of(team.address)) == 0


async def test_the_solo_file_sets_up_once_and_then_follows_its_changes(local, tmp_path):
    file, team = tmp_path / "tidegate.yaml", await local.account("team")
    assert CliRunner().invoke(main, ["init", "--solo", "--model", "a: {b}", str(file)]).exit_code == 0
    safe = (await local.account("safe")).address
    file.write_text(file.read_text().replace("# admin: ADDRESS", f"admin: {safe}").replace("node: 0", "node: $5"))
    deployment = await deploy(team, read_file(file, Settings))
    registry, dollars = deployment.registry, deployment.currency.parse

    async def set_up():
        before = await local.chain.nonce(team.address)
        await (await Setup.find(team, deployment, read_solo(file))).carry_out()
        return await local.chain.nonce(team.address) - before

    assert (await set_up(), await set_up()) == (4, 0)
    assert (await local.chain.read(deployment.pool("a: {b}").allocator.treasury())).purse.deposit == dollars("$50")
    file.write_text(file.read_text().replace("price: $1 ", "nodes: 3\n    price: $2 "))
    assert (await set_up(), await set_up()) == (2, 0)
    offer = await local.chain.read(registry.get_offer(1))
    assert (offer.price_per_hour, offer.capacity) == (dollars("$2"), 3)
    assert (await local.chain.read(registry.get_provider(team.address))).stake == 3 * dollars("$5")
