"""`tidegate doctor`, `tidegate keeper --dry-run` and the example configurations."""

import json
from importlib.metadata import entry_points

import pytest

from tests.e2e.support import ROOT, tidegate
from tests.offchain.drivers.fakes.akash import KEY, akash_console, akash_options
from tidegate.chain.deploy import deploy
from tidegate.chain.operations import list_offer
from tidegate.device.config import AgentConfig
from tidegate.devnet.presets import quick_pool
from tidegate.devnet.stack import local_chain
from tidegate.errors import TidegateError
from tidegate.files import read_file
from tidegate.keeper.config import KeeperConfig
from tidegate.keeper.doctor import examine
from tidegate.settings import Roles, Settings

EXAMPLES = ROOT / "examples" / "platforms"
LISTING = {"slots": 8, "capacity": 2, "latency_ms": 50, "min_seconds": 0, "platform": "akash", "gpu": "h100"}
LISTING |= {"region": "", "url": "https://keeper.example"}


@pytest.mark.platforms
async def test_following_the_doctor_leads_to_a_keeper_whose_dry_run_sends_nothing(tmp_path, monkeypatch):
    config = tmp_path / "keeper.yaml"
    monkeypatch.delenv("AKASH_API_KEY", raising=False)
    async with local_chain(tmp_path) as local, akash_console() as console:
        admin, provider, keeper = [await local.account(name) for name in ("admin", "provider", "keeper")]
        deployment = await deploy(admin, Settings(pools=[quick_pool()], roles=Roles(admin_delay=0)))
        registry, currency = deployment.registry, deployment.currency

        def no_key():
            raise TidegateError("this needs a key")

        async def faults(load_signer=lambda: keeper.signer):
            findings = examine(local.chain, deployment, config, load_signer)
            return {finding.subject: finding.detail async for finding in findings if not finding.passed}

        assert (await faults(no_key)).keys() == {"configuration", "key"}

        settings = {"provider": provider.address, "driver": "akash", "options": akash_options(console.url)}
        config.write_text(json.dumps(settings | {"node": {"preset": "vllm"}}))
        await local.chain.request("anvil_setBalance", keeper.address, "0x0")
        found = await faults()
        assert found.keys() == {"key", "gas", "approval", "offers", "platform"}
        assert f"tidegate provider set-keeper {keeper.address}" in found["key"]
        assert f"send {keeper.address} at least" in found["gas"]
        assert f"tidegate provider approve {provider.address}" in found["approval"]
        assert "tidegate offer add" in found["offers"]
        assert "set AKASH_API_KEY" in found["platform"]

        monkeypatch.setenv("AKASH_API_KEY", KEY)
        monkeypatch.setenv("HF_TOKEN", "hf_secret")
        await local.chain.request("anvil_setBalance", keeper.address, hex(10**18))
        await provider.send(registry.set_keeper(keeper.address))
        await admin.send(registry.set_approval(provider.address, True))
        listing = LISTING | {"price_per_hour": currency.parse("$2.40")}
        offer = await list_offer(provider, deployment, deployment.pools[0], listing)
        await provider.send(
            registry.update_offer(offer, listing | {"capacity": 3, "gpu": "?", "price_per_hour": 10**18})
        )
        found = await faults()
        assert found.keys() == {"offers", "stake", "platform"}
        assert "the pool pays at most" in found["offers"]
        assert f"tidegate stake add '{currency.format(currency.parse('$20'))}'" in found["stake"]
        assert "no Akash model" in found["platform"]

        await provider.send(registry.update_offer(offer, listing))
        deployment.save(tmp_path / "deployment.json")
        env = {"TIDEGATE_RPC_URL": local.url, "TIDEGATE_PRIVATE_KEY": local.keys["keeper"]}
        calls, block = len(console.traffic), await local.chain.block()
        status, plan, _ = await tidegate("keeper", "--dry-run", env=env, cwd=tmp_path)
        assert (status, len(console.traffic), await local.chain.block()) == (0, calls, block)
        for expected in ('"amount": 4000', '"model": "h100"', "--max-num-seqs=8", "HF_TOKEN=***", "VLLM_API_KEY=***"):
            assert expected in plan

        console.balance = 0
        status, report, errors = await tidegate("doctor", env=env, cwd=tmp_path)
        assert [line.split()[0] for line in report.splitlines()] == ["ok"] * 6 + ["FIX"]
        assert (status, errors.strip()) == (1, "Error: to fix: platform")


@pytest.mark.parametrize("name", ["akash", "iotex", "kubernetes", "local", "render"])
def test_each_example_is_valid_and_uses_the_same_template(name):
    config = read_file(EXAMPLES / f"{name}.yaml", KeeperConfig)
    entry_points(group="tidegate.drivers")[config.driver].load().Options.model_validate(config.options)
    assert (config.driver, config.node.preset) == (name, "vllm")


def test_the_example_device_is_valid():
    assert read_file(EXAMPLES / "device.yaml", AgentConfig).gpus == ("0",)
