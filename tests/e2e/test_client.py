"""The client and `tidegate batch` against one running stack."""

import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import aiohttp
import pytest
import pytest_asyncio

from tests.e2e.support import tidegate, until
from tidegate.chain.enums import Outcome
from tidegate.chain.tickets import chunk_id
from tidegate.chain.view import PoolView
from tidegate.client import Client, Inference, NotAnswered
from tidegate.devnet.presets import PROVIDERS, quick_pool
from tidegate.devnet.stack import local_chain, local_stack
from tidegate.drivers import standin_template
from tidegate.errors import TidegateError
from tidegate.payloads.remote import PayloadClient
from tidegate.settings import Settings
from tidegate.web.tokens import TokenIssuer, keeper_audience

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stack(tmp_path_factory):
    pool = quick_pool()
    pool = pool.model_copy(update={"scaling": pool.scaling.model_copy(update={"min_nodes": 1})})
    async with (
        local_chain(tmp_path_factory.mktemp("stack")) as local,
        local_stack(local, Settings(pools=[pool]), PROVIDERS[:1], standin_template(seconds_per_token=0.01)) as stack,
    ):
        for name in ("client", "stranger"):
            await local.account(name)
        yield stack


async def everything_public(stack):
    """All that the chain and the logs hold."""
    last = (await stack.chain.block()).number
    blocks = [await stack.chain.request("eth_getBlockByNumber", hex(n), True) for n in range(last + 1)]
    sent = b"".join(bytes.fromhex(tx["input"][2:]) for block in blocks for tx in block["transactions"])
    return sent + b"".join(path.read_bytes() for path in stack.local.folder.rglob("*.log"))


async def test_a_prompt_is_private_unless_it_is_published(stack):
    async with stack.client("client") as client:
        private, public = await asyncio.gather(client.ask("a quiet word", 3), client.ask("a loud word", 3, public=True))
    assert private.body["usage"]["completion_tokens"] == 3
    assert public.text.startswith("[stand-in]")
    seen = await everything_public(stack)
    assert (b"a quiet word" in seen, b"a loud word" in seen) == (False, True)

    async with stack.client("stranger") as stranger:
        with pytest.raises(TidegateError, match="no such payload for this account"):
            await stranger.result(private.id)
        assert (await stranger.result(public.id)).text == public.text


async def test_only_the_lease_that_holds_a_ticket_gets_its_body(stack):
    view = PoolView(stack.chain, stack.deployment, stack.pool)

    async def held():
        await view.refresh()
        return view.book.tickets[request].lease and view.book.tickets[request]

    async def payloads_as(name):
        tokens = TokenIssuer((await stack.local.account(name)).signer)
        return PayloadClient(http, stack.deployment.gateway_urls, tokens, stack.pool)

    async with stack.client("client") as client, aiohttp.ClientSession() as http:
        request = await client.submit("slow", max_tokens=300)
        ticket, holder = await until(held), await payloads_as("cheap")
        assert "slow" in (await holder.fetch_inputs(ticket))[0].content
        for caller, named in (("stranger", ticket), ("monitor", ticket), ("cheap", replace(ticket, input=bytes(32)))):
            with pytest.raises(TidegateError, match=f"no lease of .* holds ticket {request}"):
                await (await payloads_as(caller)).fetch_inputs(named)
        assert (await client.result(request)).text


async def test_a_keeper_answers_only_roles_that_signed_for_it(stack):
    offer = await stack.chain.read(stack.deployment.registry.get_offer(1))
    url = f"{offer.url}/pools/{offer.pool}/leases/999/v1/chat/completions"

    async def status(account, provider):
        tokens = TokenIssuer((await stack.local.account(account)).signer)
        headers = tokens.headers(keeper_audience(stack.deployment, provider)) if provider else {}
        async with aiohttp.request("POST", url, headers=headers, json={}) as reply:
            return reply.status

    assert await status("monitor", None) == 401
    assert await status("monitor", stack.deployment.registry_address) == 401
    assert await status("stranger", offer.provider) == 403
    assert await status("monitor", offer.provider) == 503


async def test_a_refusal_is_refunded_and_the_refund_pays_for_the_next(stack):
    def use():
        with Client(stack.deployment_file, stack.local.url, stack.local.keys["stranger"]) as client:
            too_long = Inference.chat("word " * 10_000, 1)
            with pytest.raises(NotAnswered, match=r"refused it: .*context") as raised:
                client.ask(too_long)
            fee = client.quote(too_long.units())
            assert raised.value.outcome == Outcome.REFUSED
            assert client.balance() == fee * 95 // 100
            client.submit("short", 1)
            assert client.withdraw() == fee * 95 // 100 - client.quote(Inference.chat("short", 1).units())
            with pytest.raises(TidegateError, match="no request 999"):
                client.result(999)

    await asyncio.to_thread(use)


async def test_a_batch_file_comes_back_line_for_line(stack, tmp_path):
    def line(number, content):
        body = {"model": "stand-in", "messages": [{"role": "user", "content": content}], "max_tokens": 2}
        return json.dumps({"custom_id": f"row-{number}", "method": "POST", "url": "/v1/chat/completions", "body": body})

    lines = [line(number, "word " * 10_000 if number == 20 else "Hello") for number in range(40)]
    file, env = tmp_path / "batch.jsonl", stack.environment("client")
    nonce = await stack.chain.nonce((await stack.local.account("client")).address)
    file.write_text("\n".join([*lines, "oops"]))
    status, _, errors = await tidegate("batch", "submit", file, "--yes", env=env)
    assert (status, "line 41" in errors) == (1, True)
    assert await stack.chain.nonce((await stack.local.account("client")).address) == nonce

    file.write_text("\n".join(lines))
    job = (await tidegate("batch", "submit", file, "--yes", env=env))[1].strip()
    (_, output, bar), (_, progress, _), (refused, _, reason) = await asyncio.gather(
        tidegate("batch", "results", job, env=env),
        tidegate("batch", "status", job, "--watch", "--json", env=env),
        tidegate("batch", "cancel", job, env=stack.environment("stranger")),
    )
    results = [json.loads(text) for text in output.splitlines()]
    assert [result["custom_id"] for result in results] == [f"row-{number}" for number in range(40)]
    assert [result["response"]["status_code"] for result in results] == [200] * 20 + [400] + [200] * 19
    assert "39 served, 1 refunded, of 40" in bar
    assert json.loads(progress) | {"served": 39, "refunded": 1, "done": True} == json.loads(progress)
    assert (refused, "only that account" in reason) == (1, True)


async def test_a_cancelled_job_accounts_for_every_input(stack):
    async with stack.client("client") as client:
        job = await client.submit_job([Inference.chat("Hello", 10)] * 2000)
        refunded = await client.cancel_job(job)
        items = await client.job_results(job)
        assert await client.cancel_job(job) == 0
    assert [item.index for item in items] == list(range(2000))
    assert sum(item.outcome == Outcome.EXPIRED for item in items) == refunded > 1000


async def test_a_chunk_that_was_never_stored_spoils_no_other(stack):
    async with stack.client("client") as client:
        job = await client.submit_job([Inference.chat("Hello", 1)] * 17)
        await client.job_results(job)
        with closing(sqlite3.connect(stack.local.folder / "gateway.sqlite")) as database, database:
            database.execute("UPDATE bundles SET expires = 0 WHERE name LIKE ?", (f"{chunk_id(job, 1)}/%",))
        *good, bad = await client.job_results(job)
    assert {item.outcome for item in good} == {Outcome.DELIVERED}
    assert "can't be read" in bad.fault
