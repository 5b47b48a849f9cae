"""`tidegate deploy`: its plan, interruptions, more pools, and each chain's id."""

import re
from pathlib import Path

import pytest

from tests.offchain.cli.support import SAFE
from tidegate.chain import deploy as deploying
from tidegate.chain.abi import ZERO_ADDRESS, Call, artifact
from tidegate.chain.enums import Role
from tidegate.chain.sender import Sender
from tidegate.errors import TidegateError

SETTINGS = f"roles: {{admin: {SAFE}}}\nchain: {{confirmations: 0}}\npools:\n  - model: m\n"
TRANSACTIONS = 9


@pytest.fixture(autouse=True)
def settings(terminal):
    Path("tidegate.yaml").write_text(SETTINGS)


def interrupt(terminal, monkeypatch, after):
    """The connection is lost just after a transaction has landed."""
    send, sent = Sender.send, []

    async def failing(self, call):
        sent.append(await send(self, call))
        if len(sent) == after:
            raise TidegateError("interrupted")
        return sent[-1]

    with monkeypatch.context() as patch:
        patch.setattr(Sender, "send", failing)
        assert "interrupted" in terminal.invoke("deployer", "deploy").stderr
    assert not Path("deployment.json").exists()


def nonce(terminal):
    return terminal.wait(terminal.chain.nonce(terminal.address("deployer")))


def planned_gas(plan):
    return int(re.search(r"Cost: ([\d,]+) gas", plan)[1].replace(",", ""))


def test_the_plan_sends_nothing_and_foretells_addresses_and_gas(terminal, monkeypatch):
    plan = terminal.run("deployer", "deploy --plan")
    with monkeypatch.context() as patch:

        async def unsupported(*_):
            return None

        patch.setattr(deploying, "rehearse_creations", unsupported)
        rough = terminal.run("deployer", "deploy --plan")
    assert (nonce(terminal), list(Path().glob("deployment*"))) == (0, [])
    hashes = re.findall("0x[0-9a-f]{64}", terminal.run("deployer", "deploy"))
    used = sum(int(terminal.rpc("eth_getTransactionReceipt", sent)["gasUsed"], 16) for sent in hashes)
    assert planned_gas(plan) == pytest.approx(used, rel=0.02)
    paid = 1000 - terminal.wait(terminal.chain.balance(terminal.address("deployer"))) / 10**18
    assert float(re.search(r"gwei is ([\d.]+) ETH", plan)[1]) == pytest.approx(paid, rel=0.05)
    assert planned_gas(rough) == pytest.approx(used, rel=0.15)
    assert ("rough" in plan, "rough" in rough) == (False, True)
    assert all(contract.address in plan for contract in terminal.deployment.contracts())


def test_nothing_is_spent_on_a_plan_that_must_fail(terminal):
    Path("bad.yaml").write_text("pools: [{model: m, leasing: {max_strikes: 11}}]")
    assert "max_strikes is 11, but must be from 1 to 10" in terminal.refusal("deployer", "deploy --settings bad.yaml")
    for text, expected in {
        f"roles: {{admin: {ZERO_ADDRESS}}}": "roles.admin: nobody holds the zero address",
        "gateway_urls: [gateway.example]": "gateway_urls.0: write a whole URL",
    }.items():
        Path("bad.yaml").write_text(f"{text}\npools: [{{model: m}}]")
        assert expected in terminal.refusal("deployer", "deploy --settings bad.yaml")
    terminal.rpc("anvil_setBalance", terminal.address("deployer"), "0x1")
    assert "send it at least" in terminal.refusal("deployer", "deploy")


@pytest.mark.parametrize("after", [2, 7, TRANSACTIONS])
def test_an_interrupted_deployment_resumes(terminal, monkeypatch, after):
    interrupt(terminal, monkeypatch, after)
    output = terminal.run("deployer", "deploy")
    assert f"Resuming: {after} of {TRANSACTIONS}" in output
    assert "the deployer keeps no role" in output
    assert nonce(terminal) == TRANSACTIONS
    assert {row["address"] for row in terminal.json("role list")} == {SAFE}
    assert [path.name for path in Path().glob("*deployment*")] == ["deployment.json"]


def test_a_run_that_cannot_be_resumed_says_why(terminal, monkeypatch):
    interrupt(terminal, monkeypatch, 2)
    assert "is an unfinished run of" in terminal.refusal("stranger", "deploy")
    Path("other.yaml").write_text(SETTINGS + "  - model: n\n")
    assert "the settings changed" in terminal.refusal("deployer", "deploy --settings other.yaml")
    terminal.wait(terminal.sender("deployer").send(artifact("JobProofs").deploy()))
    assert "sent another transaction in between" in terminal.refusal("deployer", "deploy")


def test_the_contracts_of_another_run_are_not_taken_for_ones_own(terminal, monkeypatch):
    async def refused(*_):
        raise TidegateError("gas is too dear")

    with monkeypatch.context() as patch:
        patch.setattr(Sender, "send", refused)
        assert "too dear" in terminal.refusal("deployer", "deploy")
    Path("other.yaml").write_text(SETTINGS.replace("model: m", "model: n"))
    terminal.run("deployer", "deploy --settings other.yaml --deployment other.json")
    assert "sent another transaction in between" in terminal.refusal("deployer", "deploy")


def test_a_role_that_the_deployer_slipped_in_fails_the_hand_over(terminal, monkeypatch):
    interrupt(terminal, monkeypatch, 7)
    deployer = terminal.sender("deployer")
    authority = deploying.created_address(deployer.address, 0)
    grant = deploying.Contract(artifact("Authority"), authority).grant_role(Role.MONITOR, deployer.address, 0)
    terminal.wait(deployer.send(Call(authority, grant.data, "grant")))
    assert "does not show these roles as planned: monitor" in terminal.invoke("deployer", "deploy").stderr


def test_a_second_pool_opens_once_the_admin_agrees(terminal):
    terminal.run("deployer", "deploy")
    first = terminal.deployment.pool()
    assert "has a pool for every model" in terminal.refusal("stranger", "deploy --add-pools")
    Path("tidegate.yaml").write_text(SETTINGS + "  - {model: n, schedule: [{start: '09:00', length: 1h, nodes: 2}]}\n")
    terminal.run("stranger", "deploy --add-pools")
    deployment, second = terminal.deployment, terminal.deployment.pool("n")
    assert deployment.pool("m") == first
    assert not terminal.read(deployment.registry.is_pool(second.allocator_address))
    assert terminal.json(f"pause --safe {SAFE}")["to"] == deployment.authority_address

    for _ in ("schedule", "execute"):
        terminal.send_as(SAFE, terminal.json(f"settings apply --safe {SAFE}"))
        terminal.skip(86400)
    assert terminal.read(deployment.registry.is_pool(second.allocator_address))
    assert terminal.read(
        deployment.authority.can_call(SAFE, second.allocator_address, second.allocator.attest([], []).data[:4])
    )[0]
    assert terminal.json("settings show")["pools"][1]["schedule"] == [[127, 540, 60, 2]]


def test_each_chain_gets_its_preset_and_asks_first(terminal):
    Path("tidegate.yaml").write_text(SETTINGS + "currency: {dollars: 2}")
    chains = {1: "Ethereum", 8453: "Base", 42161: "Arbitrum", 10: "Optimism", 137: "Polygon", 4689: "IoTeX"}
    for chain_id, name in chains.items():
        terminal.rpc("anvil_setChainId", chain_id)
        Path("deployment.json").unlink(missing_ok=True)
        terminal.run("deployer", "deploy", "y")
        deployment = terminal.deployment
        assert (deployment.chain_id, deployment.chain.name) == (chain_id, name)
        assert deployment.currency.symbol == {137: "POL", 4689: "IOTX"}.get(chain_id, "ETH")
    Path("short.yaml").write_text("{currency: {dollars: 2}, pools: [{model: n, window: {bucket_seconds: 9s}}]}")
    for line in ("deploy --plan --settings short.yaml", "deploy --add-pools --settings short.yaml --yes"):
        assert "window.bucket_seconds of n to at least 10s" in terminal.refusal("deployer", line)
    assert "live deployment" in terminal.refusal("deployer", "deploy --yes")
    assert "nothing was sent" in terminal.refusal("deployer", "deploy --deployment other.json")


def test_a_slow_chain_lengthens_the_buckets_of_a_file_that_sets_none(terminal):
    terminal.rpc("anvil_setChainId", 777)
    chain = "chain: {block_seconds: 30, confirmations: 0}\ncurrency: {symbol: X, dollars: 2}\n"
    Path("tidegate.yaml").write_text(chain + "pools: [{model: m}, {model: n, window: {bucket_seconds: 5m}}]")
    terminal.run("deployer", "deploy --yes")
    assert [terminal.read(pool.scaler.bucket_seconds()) for pool in terminal.deployment.pools] == [120, 300]
