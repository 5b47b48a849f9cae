"""Offers, stake, rent, requests and refunds."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pytest

from tests.e2e.support import wait_until_asleep
from tests.offchain.cli.support import SAFE
from tidegate.chain.enums import State
from tidegate.chain.market import History
from tidegate.chain.rpc import Chain, RpcError
from tidegate.cli import session
from tidegate.cli.output import ask_passphrase
from tidegate.cli.running import run
from tidegate.client import AsyncClient

OFFER = "offer add --price '0.0018 ether' --slots 8 --url https://keeper.example --yes"


def test_a_provider_joins_earns_and_leaves_with_its_stake(pool):
    provider, allocator = pool.address("provider"), pool.deployment.pool().allocator
    per_node = pool.deployment.currency.parse("$20")
    assert f"tidegate provider approve {provider}" in pool.refusal("provider", OFFER)
    assert pool.json("join")["may_list"] is None
    assert pool.json("join", "provider")["may_list"] is False
    pool.run("admin", f"provider approve {provider}")
    assert "pays at most" in pool.refusal("provider", f"{OFFER} --price '1 ether'")
    assert "at least 2 slots" in pool.refusal("provider", f"{OFFER} --slots 1")
    assert "is not an HTTPS URL" in pool.refusal("provider", f"{OFFER} --url keeper.example")
    assert "needs one of the units" in pool.refusal("provider", f"{OFFER} --price 2")
    pool.run("provider", f"{OFFER} --gpu 'h100\x1b[2J\nfake row'")
    assert "someone else's" in pool.refusal("admin", "offer update 1 --nodes 3 --yes")
    pool.run("provider", "offer update 1 --nodes 3 --min-term 1m --yes")
    pool.run("admin", "offer set-latency 1 250")
    (offer,) = pool.json("offer list")
    assert offer | {"nodes": 3, "min_term": 60, "latency_ms": 250, "price": 18 * 10**14} == offer
    table = pool.run(None, "offer list")
    assert ("\x1b" in table, table.count("\n")) == (False, 2)
    assert pool.json("provider show", "provider")["stake"] == 3 * per_node
    assert "no stake to free" in pool.refusal("provider", "stake unbond")

    pool.run("admin", "treasury fund '1 ether' --yes")
    pool.run("client", "submit Hi --public --yes")
    assert "ended: 1." in pool.run("stranger", "rebalance")
    for _ in range(2):
        pool.skip(200)
        pool.wait(pool.sender("admin").send(allocator.attest([1], [])))
    (owed,) = pool.json("rent show", "provider")
    assert owed["rent_and_fast_lane"] >= 400 * 18 * 10**14 // 3600
    assert "nothing was sent" in pool.refusal("provider", f"rent collect --to {SAFE}")
    pool.run("provider", f"rent collect --to {SAFE}", "y")
    assert pool.json(f"balance --address {SAFE}")["wallet"] == owed["rent_and_fast_lane"]
    cheaper, dearer = (pool.json(f"join --price '{price} ether'") for price in ("0.001", "0.002"))
    assert (cheaper["likely_rent_a_day"], dearer["likely_rent_a_day"]) == (24 * 10**15, 0)

    pool.run("provider", "offer withdraw 1")
    assert pool.json("offer list")[0]["state"] == "withdrawn"
    pool.run("admin", f"provider slash {provider} '1 gwei' --reason test --yes")
    pool.run("provider", "stake add '1 gwei' --yes")
    pool.skip(3600)
    pool.run("provider", "rebalance")
    pool.run("provider", "stake unbond")
    assert "unbonding until" in pool.refusal("provider", "stake withdraw")
    pool.skip(3 * 86400)
    assert "nothing was sent" in pool.refusal("provider", f"stake withdraw --to {SAFE}")
    pool.run("provider", f"stake withdraw --to {SAFE} --yes")
    assert pool.json(f"balance --address {SAFE}")["wallet"] == owed["rent_and_fast_lane"] + 3 * per_node


def test_a_curator_removes_an_offer_and_bans_its_provider(pool):
    provider = pool.address("provider")
    pool.run("admin", f"provider approve {provider}")
    pool.run("provider", OFFER)
    pool.run("provider", f"{OFFER} --price '1 gwei'")
    assert [row["offer"] for row in pool.json(f"offer list --provider {provider}")] == [2, 1]
    assert pool.json(f"offer list --provider {SAFE}") == []
    assert [row["offer"] for row in pool.json("offer list --limit 1")] == [2]
    assert "1 of 2 offers" in pool.run(None, "offer list --limit 1")
    pool.run("admin", "offer remove 1")
    pool.run("admin", "offer remove 2")
    pool.run("admin", f"provider ban {provider}")
    assert pool.json("offer list") == []
    assert "may not list" in pool.refusal("provider", OFFER)


@pytest.mark.parametrize("answer", [RpcError("range too wide"), []])
def test_offers_are_found_when_an_endpoint_will_not_search_all_history(pool, monkeypatch, answer):
    pool.run("admin", f"provider approve {pool.address('provider')}")
    pool.run("provider", f"{OFFER} --nodes 2")
    roles, request = pool.json("role list"), Chain.request

    async def limited(chain, method, *params):
        if method != "eth_getLogs" or params[0]["toBlock"] != "latest":
            return await request(chain, method, *params)
        if answer:
            raise answer
        return answer

    monkeypatch.setattr(Chain, "request", limited)
    assert "no stake to free" in pool.refusal("provider", "stake unbond")
    if answer:
        assert pool.json("role list") == roles


def test_an_unanswered_request_is_refunded_to_the_balance(pool):
    fee = pool.json("quote Hi --public")["fee"]
    assert "nothing was sent" in pool.refusal("client", "deposit '1 ether'")
    assert "can't pay for this" in pool.refusal("client", "deposit '5000 ether' --yes")
    pool.run("client", "deposit '1 ether'", "y")
    assert pool.run("client", "submit Hi --public --yes") == "1\n"
    assert pool.json("balance", "client")["prepaid"] == 10**18 - fee
    assert "has not ended" in pool.refusal("client", "result 1 --no-wait")
    assert "run this again after" in pool.refusal("client", "refund 1")
    assert "has no request 2" in pool.refusal("client", "result 2")

    pool.skip(3600)
    pool.run("stranger", "refund 1")
    assert "no node answered before its deadline" in pool.refusal("client", "result 1")
    assert 10**18 - fee < pool.json("balance", "client")["prepaid"] < 10**18
    assert "but only" in pool.refusal("client", "withdraw '2 ether'")
    pool.run("client", "withdraw")
    assert pool.json("balance", "client")["prepaid"] == 0


@pytest.mark.parametrize(("command", "method"), [("submit Hi --public", "submit"), ("batch submit job", "submit_job")])
def test_a_fee_that_rose_after_it_was_agreed_to_is_not_paid(pool, monkeypatch, command, method):
    Path("job").write_text('{"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "Hi"}}')
    Path("dearer.yaml").write_text("pools: [{model: m, terms: {base_price: $5}}]")
    pool.run("admin", "settings apply dearer.yaml --yes")
    pool.skip(3600)
    execution, admin = pool.json(f"admin execute --safe {pool.address('admin')}"), pool.address("admin")
    submit = getattr(AsyncClient, method)

    async def submit_after_a_rise(*arguments):
        await asyncio.to_thread(pool.send_as, admin, execution)
        return await submit(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(session, "ask_first", lambda _: None)
        patched.setattr(AsyncClient, method, submit_after_a_rise)
        assert "agreed to; nothing was paid" in pool.invoke("client", command).stderr
    assert "agreed to; nothing was paid" in pool.invoke("client", f"{command} --max-fee $4 --yes").stderr
    assert "above --max-fee" in pool.refusal("client", "ask Hi --max-fee $4")
    assert pool.run("client", "submit Hi --public --max-fee $6 --yes") == "1\n"


def test_ctrl_c_at_the_passphrase_ends_the_command(monkeypatch):
    async def unlock():
        return ask_passphrase()

    monkeypatch.setattr(click.termui, "hidden_prompt_func", lambda _: signal.raise_signal(signal.SIGINT) or "typed")
    with pytest.raises(click.ClickException, match="needs its passphrase"):
        run(unlock())


def test_a_missing_deployment_and_undecodable_text_get_one_line(pool):
    assert "with --deployment" in pool.refusal(None, "quote Hi --deployment missing.json")
    assert "not UTF-8" in pool.refusal(None, "quote '\udcff'")


def test_ctrl_c_at_the_question_ends_the_command(pool):
    env = os.environ | {"TIDEGATE_RPC_URL": pool.local.url, "TIDEGATE_PRIVATE_KEY": pool.local.keys["admin"]}
    command = [sys.executable, "-m", "tidegate", "deposit", "$1"]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as asking:
        assert asking.stderr.read(6) == b"Add to"
        wait_until_asleep(asking.pid)
        asking.send_signal(signal.SIGINT)
        assert asking.wait(30) != 0
    assert pool.json("balance", "admin")["prepaid"] == 0


def test_init_never_replaces_a_file(pool):
    before = Path("tidegate.yaml").read_text()
    assert "tidegate.yaml exists" in pool.refusal(None, "init")
    assert Path("tidegate.yaml").read_text() == before


@pytest.mark.parametrize(("nodes", "price", "hours"), [(1, 9, 18), (2, 9, 24), (2, 10, 12), (2, 20, 0)])
def test_likely_hours_are_those_of_dearer_leases_up_to_ones_own_nodes(nodes, price, hours):
    def lease(start, length, price):
        times = {"opened_at": start * 3600, "reserved_seconds": length * 3600}
        return SimpleNamespace(state=State.RELEASED, price_per_hour=price, slots=8, **times)

    history = History(0, 86400, [lease(-5, 17, 10), lease(6, 12, 20), lease(-9, 2, 20)])
    assert history.hours_a_day(nodes, price, 8) == hours
