"""The official OpenAI client against one shared stack: a gateway, a monitor, a keeper and two nodes of two slots."""

import asyncio
import json
import signal
import sys
from contextlib import AsyncExitStack

import aiohttp
import openai
import pytest
import pytest_asyncio

from tests.e2e.shop import (
    FLEX_PRICE,
    MESSAGES,
    MODEL,
    NOTICE,
    ORIGIN,
    PRICE,
    SECRET,
    Shop,
    lease_of,
    prompt_units,
    refusal,
    serves_from_both,
)
from tests.e2e.support import PATIENCE, ROOT, events, move_clock, open_leases, tidegate, until
from tidegate.chain.enums import State
from tidegate.devnet.presets import LocalProvider
from tidegate.devnet.processes import free_ports
from tidegate.devnet.stack import local_chain, local_stack
from tidegate.drivers import NodeTemplate
from tidegate.gateway.keys import ApiKey
from tidegate.inference import MAX_REQUEST_BYTES
from tidegate.settings import PoolSettings, Scaling, Settings, Terms, Window

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.filterwarnings("ignore:deprecated")]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fast-lane")
    terms = Terms(interactive_price=f"{1000 * PRICE} wei", batch_price=f"{1000 * FLEX_PRICE} wei")
    pools = [PoolSettings(model=MODEL, terms=terms, scaling=Scaling(min_nodes=2, max_nodes=2, node_slots=2))]
    # No provider offers these a node.
    unserved = {"terms": terms, "window": Window(bucket_seconds=1, bucket_count=30)}
    pools += [PoolSettings(model=name, **unserved) for name in ("large", "cold", "paused")]
    command = [sys.executable, "-P", str(ROOT / "tests/offchain/gateway/unruly_node.py"), "{port}", str(folder)]
    node, providers = NodeTemplate(command=command, api_key_env="KEY"), [LocalProvider("provider", "$1", slots=2)]
    settings = Settings(pools=pools, channel_notice_seconds=NOTICE)
    async with AsyncExitStack() as exits:
        local = await exits.enter_async_context(local_chain(folder))
        stack = await exits.enter_async_context(local_stack(local, settings, providers, node))
        opened = Shop(stack, await local.account("client"), exits)
        await stack.children["gateway"].stop()
        await (await local.account("admin")).send(stack.deployment.pool("paused").queue.set_paused(True))
        config = json.loads((folder / "gateway.json").read_text()) | {
            "wait_seconds": 1,
            "fallbacks": {"large": MODEL},
            "cors_origins": [ORIGIN],
            "demand_per_key_minute": 3,
        }
        _, *opened.spare_keys = await asyncio.gather(opened.start_gateway(config), *(opened.open() for _ in range(36)))

        async def both_active():
            return [lease.state for lease in (await open_leases(stack)).values()] == [State.ACTIVE] * 2

        await until(both_active)
        await local.chain.request("evm_setAutomine", True)
        probe = opened.customer(opened.spare_keys.pop())
        await until(lambda: serves_from_both(probe))
        yield opened


@pytest.fixture
def customer(shop):
    return shop.customer(shop.spare_keys.pop())


async def test_every_path_answers_and_costs_its_usage(customer):
    client = customer.client
    chat = await customer.chat()
    completion = await client.completions.create(model=MODEL, prompt=SECRET, max_tokens=5)
    response = await client.responses.create(model=MODEL, input=SECRET, max_output_tokens=6)
    vectors = await client.embeddings.create(model=MODEL, input=[SECRET, "b"])
    texts = [chat.choices[0].message.content, completion.choices[0].text, response.output_text]
    assert [len(text.split()) for text in texts] == [8, 5, 6]
    assert [len(item.embedding) for item in vectors.data] == [16, 16]
    assert {model.id: model.ready async for model in client.models.list()} == {
        MODEL: True,
        "large": False,
        "cold": False,
        "paused": False,
    }
    assert await customer.spent() == PRICE * sum(r.usage.total_tokens for r in (chat, completion, response, vectors))


async def test_streams_cost_their_usage_and_show_it_only_when_asked(customer):
    unasked = [chunk async for chunk in await customer.chat(stream=True)]
    *asked, counted = [
        chunk async for chunk in await customer.chat(stream=True, stream_options={"include_usage": True})
    ]
    assert [chunk.choices[0].delta for chunk in unasked] == [chunk.choices[0].delta for chunk in asked]
    assert (len(asked), counted.usage.completion_tokens) == (9, 8)
    pieces = await customer.client.completions.create(model=MODEL, prompt="four", max_tokens=5, stream=True)
    assert len("".join([piece.choices[0].text async for piece in pieces]).split()) == 5
    async with customer.client.responses.stream(model=MODEL, input=SECRET, max_output_tokens=6) as stream:
        response = await stream.get_final_response()
    assert await customer.spent() == PRICE * (2 * counted.usage.total_tokens + 1 + 5 + response.usage.total_tokens)


async def test_unknown_fields_reach_the_node_but_the_tier_does_not(customer):
    answer = await customer.chat(service_tier="flex", extra_body={"act": "show the request", "top_k": 3})
    assert answer.request == {
        "model": MODEL,
        "messages": MESSAGES,
        "max_tokens": 8,
        "act": "show the request",
        "top_k": 3,
    }


async def test_flex_pays_the_batch_price(customer):
    answer = await customer.chat(service_tier="flex")
    assert await customer.spent() == FLEX_PRICE * answer.usage.total_tokens
    stream = await customer.chat(service_tier="flex", stream=True, stream_options={"include_usage": True})
    usage = [chunk async for chunk in stream][-1].usage
    assert await customer.spent() == FLEX_PRICE * (answer.usage.total_tokens + usage.total_tokens)


async def test_mistakes_get_openai_errors_and_cost_nothing(shop, customer):
    client, key = customer.client, customer.key
    strangers = [key._replace(secret=bytes(32)), key._replace(channel=10**17), await shop.open(gateway="admin")]
    for stranger in strangers:
        assert (await refusal(shop.customer(stranger).chat(), 401)).code == "invalid_api_key"
    assert "tidegate key create" in (await refusal(client.with_options(api_key="sk-1").models.list(), 401)).message
    assert (await refusal(customer.chat(model="gpt"), 404)).code == "model_not_found"
    assert "/v1/embeddings" in (await refusal(client.images.generate(prompt="a"), 404)).message
    await refusal(client.get("/chat/completions", cast_to=object), 405)
    assert "max_tokens" in (await refusal(customer.chat(max_tokens=0), 400)).message
    assert (await refusal(customer.chat(extra_body={"stream": "yes"}), 400)).param == "stream"
    assert (await refusal(customer.chat(model=None), 400)).param == "model"
    await refusal(client.embeddings.create(model=MODEL, input="x" * MAX_REQUEST_BYTES), 413)
    for stream in (False, True):
        by_the_node = await refusal(customer.chat(max_tokens=9000, stream=stream), 400)
        assert by_the_node.code == "context_length_exceeded"
    assert await customer.spent() == 0


async def test_bodies_that_are_not_requests_are_refused(shop, customer):
    async def endless():
        for _ in range(MAX_REQUEST_BYTES // 2**16 + 1):
            yield bytes(2**16)

    cases = [(SECRET, {}, 400), ("[" * 100_000, {}, 400), (SECRET, {"Content-Encoding": "gzip"}, 400)]
    for body, headers, status in [*cases, (endless(), {}, 413)]:
        headers = headers | {"Authorization": f"Bearer {customer.key.text}"}
        async with aiohttp.request("POST", f"{shop.url}/v1/completions", data=body, headers=headers) as reply:
            assert reply.status == status
    # A length that is too short makes the rest of a prompt look like the next request.
    reader, writer = await asyncio.open_connection("127.0.0.1", shop.port)
    writer.write(f"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n {SECRET}\r\n\r\n".encode())
    assert b" 400 " in await reader.read()
    writer.close()


async def test_only_the_configured_origin_may_call_from_a_browser(shop, customer):
    for origin, allowed in ((ORIGIN, ORIGIN), ("https://other.example", None)):
        asking = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
        async with aiohttp.request("OPTIONS", f"{shop.url}/v1/chat/completions", headers=asking) as preflight:
            assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
        error = await refusal(customer.chat(model="gpt", extra_headers={"Origin": origin}), 404)
        async with await customer.chat(stream=True, extra_headers={"Origin": origin}) as stream:
            replies = (preflight, error.response, stream.response)
        assert [reply.headers.get("Access-Control-Allow-Origin") for reply in replies] == [allowed] * 3


async def test_hanging_up_pays_for_what_was_streamed_and_frees_the_slot(customer):
    rounds = 6  # More than there are slots.
    for _ in range(rounds):
        async with await customer.long_stream() as stream:
            for _ in range(5):
                await anext(stream)
    prompt = prompt_units(stream=True, max_tokens=8000)
    assert prompt + 5 <= await customer.spent() / PRICE / rounds < prompt + 1000


@pytest.mark.parametrize("stream", [False, True])
async def test_a_node_that_lies_about_usage_gets_no_more_than_the_allowance(customer, stream):
    answer = await customer.chat(stream=stream, extra_body={"act": "inflate"})
    if stream:
        assert len([chunk async for chunk in answer]) == 1
    assert await customer.spent() == PRICE * (prompt_units(stream=stream, max_tokens=8, act="inflate") + len("hi"))


async def test_a_key_never_spends_past_its_deposit(shop):
    each = PRICE * (prompt_units(max_tokens=50) + 50)
    poor = shop.customer(await shop.open(deposit=3 * each + PRICE * 30))
    results = await asyncio.gather(*(poor.chat(max_tokens=50) for _ in range(10)), return_exceptions=True)
    answers = [result for result in results if not isinstance(result, Exception)]
    assert [result.status_code for result in results if isinstance(result, Exception)] == [402] * (10 - len(answers))
    assert 3 <= len(answers) <= 4
    assert await poor.spent() == PRICE * sum(answer.usage.total_tokens for answer in answers)

    # With no limit of its own, a request is shortened to what is left.
    left = int((await poor.balance())["available"]) // PRICE
    assert (await poor.chat(max_tokens=openai.omit)).usage.completion_tokens == left - prompt_units()
    assert (await refusal(poor.chat(), 402)).code == "insufficient_quota"


async def test_load_spreads_over_the_leases_and_a_full_pool_says_when_to_retry(customer):
    async with AsyncExitStack() as held:
        streams = [await held.enter_async_context(await customer.long_stream()) for _ in range(4)]
        leases = list(map(lease_of, streams))
        assert set(leases[:2]) == set(leases[2:]) == {1, 2}
        # A pool that has nodes does not fall back, and one that has none shares its fallback's fate.
        for error in await asyncio.gather(refusal(customer.chat(), 429), refusal(customer.chat("large"), 429)):
            assert int(error.response.headers["Retry-After"]) > 0
    await customer.spent()


async def test_a_pool_without_nodes_falls_back_and_the_reply_says_so(customer):
    reply = await customer.client.chat.completions.with_raw_response.create(
        model="large", messages=MESSAGES, max_tokens=2
    )
    assert (reply.headers["Tidegate-Fallback-For"], reply.headers["Tidegate-Model"]) == ("large", MODEL)
    assert reply.parse().model == MODEL
    await refusal(customer.client.embeddings.create(model="large", input="vectors don't mix"), 503)


async def test_a_paused_pool_says_so(customer):
    error = await refusal(customer.chat("paused"), 503)
    assert (error.code, error.response.headers["Retry-After"]) == ("pool_paused", "60")


async def test_requests_that_are_turned_away_are_reported_up_to_their_keys_cap(shop, customer):
    unfunded, queue = shop.customer(await shop.open(deposit=1)), shop.stack.deployment.pool("cold").queue
    await refusal(unfunded.chat("cold", max_tokens=1000), 402)
    errors = await asyncio.gather(*(refusal(customer.chat("cold"), 503) for _ in range(10)))
    assert all(1 <= int(error.response.headers["Retry-After"]) <= 60 for error in errors)

    async def reported():
        reports = await events(shop.stack, queue, "DemandReported")
        totals = [sum(report[name] for report in reports if report["units"] > 1) for name in ("requests", "units")]
        return totals[0] >= 3 and totals

    assert await until(reported) == [3, 3 * (prompt_units(max_tokens=8) + 8)]
    assert await customer.spent() == 0


async def test_a_key_is_created_topped_up_and_closed_from_the_command_line(shop):
    await shop.stack.local.account("buyer")

    async def key_command(*arguments):
        status, output, errors = await tidegate("key", *arguments, env=shop.stack.environment("buyer"))
        assert status == 0, errors
        return output.strip()

    buyer = shop.customer(ApiKey.parse(await key_command("create", "10 wei", "--yes")))
    channel = buyer.key.channel
    await refusal(buyer.chat(), 402)
    await key_command("top-up", channel, "9990 wei", "--yes")

    async def topped_up():
        return (await buyer.balance())["deposit"] == "10000"

    await until(topped_up)
    cost = PRICE * (await buyer.chat()).usage.total_tokens
    assert "Run this again" in await key_command("close", channel)
    assert await until(lambda: shop.settled(buyer.key)) == cost
    assert (await refusal(buyer.chat(), 401)).code == "expired_api_key"

    await move_clock(shop.stack.chain, NOTICE + 1)
    assert await key_command("close", channel) == f"Took back {shop.stack.deployment.currency.format(10_000 - cost)}."
    shown = json.loads(await key_command("show", channel, "--json"))
    assert (shown["state"], shown["settled"], shown["left"]) == ("closed", cost, 0)
    assert (await events(shop.stack, shop.stack.deployment.channels, "Withdrawn"))[-1]["amount"] == 10_000 - cost


async def test_a_stream_is_stopped_and_settled_before_its_channel_expires(shop):
    brief = shop.customer(await shop.open(lifetime=NOTICE))
    stream = await brief.long_stream()
    await move_clock(shop.stack.chain, NOTICE * 3 // 4)
    with pytest.raises(openai.APIError, match="closing"):
        [chunk async for chunk in stream]
    assert await until(lambda: shop.settled(brief.key)) == await brief.spent()
    await refusal(brief.chat(), 401)


async def test_kill_9_loses_no_charge_and_repeats_none(shop, customer):
    stack = shop.stack
    answered = PRICE * (await customer.chat()).usage.total_tokens
    async with await customer.long_stream() as stream:
        await anext(stream)
        stack.children["gateway"].process.kill()
        await stack.children["gateway"].process.wait()
    assert await shop.settled(customer.key) == 0
    await shop.start_gateway()
    spent = await customer.spent()
    assert 1 <= (spent - answered) / PRICE - prompt_units(stream=True, max_tokens=8000) < 1000

    await stack.children["gateway"].stop()  # which settles
    assert await shop.settled(customer.key) == spent
    await shop.start_gateway()
    assert await customer.spent() == spent
    spent += PRICE * (await customer.chat()).usage.total_tokens
    await shop.payer.send(stack.deployment.channels.give_notice(customer.key.channel))

    async def settled_again():
        return await shop.settled(customer.key) == spent

    await until(settled_again)
    collected = sum(event["total"] for event in await events(stack, stack.deployment.channels, "Settled"))
    payouts = await events(stack, stack.pool.allocator, "ServicePaid")
    assert sum(sum(payout["amounts"]) for payout in payouts) == collected
    assert {lease for payout in payouts for lease in payout["leases"]} == {1, 2}


async def test_sigterm_lets_an_open_stream_finish_and_settles_it(shop, customer):
    async def is_stopping():
        return (await refusal(customer.chat("paused"), 503)).code == "shutting_down"

    waiting = asyncio.create_task(refusal(customer.chat("cold", service_tier="flex"), 503))
    stream = await customer.chat(stream=True, max_tokens=300, stream_options={"include_usage": True})
    gateway = shop.stack.children["gateway"].process
    gateway.terminate()
    await until(is_stopping)
    usage = [chunk async for chunk in stream][-1].usage
    await gateway.wait()
    assert (usage.completion_tokens, (await waiting).code) == (300, "shutting_down")
    assert await shop.settled(customer.key) == PRICE * usage.total_tokens


async def test_charges_are_settled_at_intervals_and_replies_are_counted(shop, customer):
    config, (port,) = json.loads((shop.stack.local.folder / "gateway.json").read_text()), free_ports(1)
    await shop.stack.children["gateway"].stop()
    await shop.start_gateway(config | {"settle_seconds": 1}, [f"--metrics-port={port}"])
    cost = PRICE * (await customer.chat()).usage.total_tokens
    await refusal(customer.chat("gpt"), 404)
    assert await until(lambda: shop.settled(customer.key)) == await customer.spent() == cost
    async with aiohttp.request("GET", f"http://127.0.0.1:{port}/metrics") as reply:
        counts = [
            line for line in (await reply.text()).splitlines() if line.startswith("tidegate_fast_lane_requests_t")
        ]
    assert counts == [f'tidegate_fast_lane_requests_total{{status="{status}"}} 1.0' for status in (200, 404)]


async def test_a_request_that_fails_everywhere_costs_nothing_and_blames_no_lease(shop, customer):
    for fault in ("fail", "drop"):
        assert (await refusal(customer.chat(extra_body={"act": fault}), 502)).code == "node_failed"
    assert await customer.spent() == 0
    assert "failed a request" not in (shop.stack.local.folder / "gateway.log").read_text()


# From here on, leases are under suspicion, which unbalances the load.


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("fault", ["fail", "drop", "babble"])
async def test_a_request_that_fails_before_its_first_byte_is_served_elsewhere(shop, customer, fault, stream):
    once = f"{fault}-{stream}"
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    answer = await customer.chat(extra_body={"act": fault, "once": once}, **options)
    usage = [chunk async for chunk in answer][-1].usage if stream else answer.usage
    assert (shop.stack.local.folder / once).exists()
    assert await customer.spent() == PRICE * usage.total_tokens


async def test_a_stream_that_breaks_off_ends_with_an_error_and_costs_what_arrived(customer):
    stream = await customer.chat(stream=True, extra_body={"act": "break off"})
    assert (await anext(stream)).choices[0].delta.content == "hi"
    with pytest.raises(openai.APIError, match="broke off"):
        await anext(stream)
    assert await customer.spent() == PRICE * (prompt_units(stream=True, max_tokens=8, act="break off") + 1)


async def test_no_prompt_or_key_reaches_a_log_or_the_database(shop, customer):
    await customer.chat(extra_body={"act": "fail", "once": "for the log"})
    folder = shop.stack.local.folder
    files = [*folder.glob("*.log"), *folder.glob("gateway.sqlite*")]
    assert "failed a request" in (folder / "gateway.log").read_text()
    for private in (SECRET.encode(), customer.key.secret, customer.key.secret.hex().encode()):
        assert [path.name for path in files if private in path.read_bytes()] == []


async def test_a_request_on_a_keeper_that_hangs_ends_with_the_lease(shop, customer):
    keeper, provider = shop.stack.children["provider"].process, await shop.stack.local.account("provider")
    keeper.send_signal(signal.SIGSTOP)
    try:
        request = asyncio.create_task(refusal(customer.chat(timeout=PATIENCE), 502))

        async def is_held():
            return (await customer.balance())["held"] != "0"

        await until(is_held)
        for lease in (1, 2):
            await provider.send(shop.stack.pool.allocator.decline(lease))
        await request
    finally:
        keeper.send_signal(signal.SIGCONT)
    assert await customer.spent() == 0
