"""The fast lane over real sockets, between a chain and a keeper that the test controls."""

import asyncio
import json
import time
from contextlib import aclosing, closing
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from tests.e2e.support import until
from tidegate.chain.enums import State
from tidegate.gateway.api import FastLane
from tidegate.gateway.attempt import Relay
from tidegate.gateway.channels import Channels
from tidegate.gateway.config import GatewayConfig
from tidegate.gateway.database import open_database
from tidegate.gateway.demand import Demand
from tidegate.gateway.keys import ApiKey
from tidegate.gateway.ledger import Account, Ledger, Payee
from tidegate.gateway.pools import Route, ServedPool
from tidegate.inference import COMPLETIONS, EMBEDDINGS
from tidegate.web.outbound import KeeperCaller, UrlPolicy
from tidegate.web.serving import create_app, listening

KEY, NOTICE, CLOSES_AT = ApiKey(1, bytes(32)), 3600, 10**6
REQUEST = {"model": "small", "prompt": "Hello", "max_tokens": 4}


@pytest.fixture
async def gateway(tmp_path):
    state = SimpleNamespace(now=0, asked=0, answer=asyncio.Event())

    async def answer(_):
        state.asked += 1
        await state.answer.wait()
        return web.json_response({"choices": [{"text": "hi"}], "usage": {"prompt_tokens": 2, "completion_tokens": 1}})

    async def post(path=COMPLETIONS, **options):
        url, headers = f"http://127.0.0.1:{port}{path}", {"Authorization": f"Bearer {KEY.text}"}
        async with aiohttp.request("POST", url, headers=headers, **(options or {"json": REQUEST})) as reply:
            return reply.status, (await reply.json()).get("error", {}).get("code"), "Retry-After" in reply.headers

    deployment = SimpleNamespace(channels=None, registry_address="registry", chain_id=1)
    view = SimpleNamespace(
        now=lambda: state.now, deployment=deployment, pool=SimpleNamespace(model="small", api="chat")
    )
    keepers = KeeperCaller(deployment, SimpleNamespace(headers=lambda _: {}), UrlPolicy(True, True))
    keeper, app = create_app(2**20), create_app(2**20)
    keeper.router.add_post("/{path:.*}", answer)
    with closing(open_database(tmp_path / "gateway.sqlite")) as database:
        ledger, state.pool = Ledger(database, "contract"), ServedPool(view, Demand(600))
        state.channels = Channels(view, ledger, "gateway", NOTICE)
        state.account = state.channels.accounts[1] = Account(1, KEY.secret_hash, 1000, closes_at=CLOSES_AT)
        config = GatewayConfig(max_open_megabytes=9, drain_seconds=1)
        state.lane = FastLane(Relay(keepers, ledger, state.channels, 60), {"small": state.pool}, config, "gateway")
        app.add_routes(state.lane.routes())
        async with (
            aclosing(keepers),
            listening(keeper, "127.0.0.1", 0) as keeper_port,
            listening(app, "127.0.0.1", 0) as port,
        ):
            lease = SimpleNamespace(state=State.ACTIVE, expiry=2 * CLOSES_AT, strikes=0, slots=8)
            offer = SimpleNamespace(url=f"http://127.0.0.1:{keeper_port}", pool="pool", provider="provider")
            state.pool.routes[1], state.pool.prices = Route(Payee("pool", 1), lease, offer), (1000, 1000)
            state.post = post
            yield state
    assert state.account.held == 0


async def test_a_gateway_that_has_not_read_the_chain_for_half_a_notice_period_serves_nothing(gateway):
    gateway.answer.set()
    gateway.channels._followed_at = time.monotonic() - NOTICE / 2 + 100
    assert await gateway.post() == (200, None, False)
    gateway.channels._followed_at -= 101
    assert await gateway.post() == (503, "chain_unreachable", True)
    assert (gateway.asked, gateway.account.spent) == (1, 3)


async def test_a_whole_answer_that_can_no_longer_be_paid_for_is_withheld(gateway):
    request = asyncio.create_task(gateway.post())
    await until(lambda: gateway.asked)
    gateway.now = CLOSES_AT + 1
    gateway.answer.set()
    assert await request == (401, "expired_api_key", False)
    assert gateway.account.spent == 0


async def test_a_chunked_body_counts_as_its_real_size_once_it_is_read(gateway):
    requests = []
    for _ in range(3):
        requests.append(asyncio.create_task(gateway.post(data=json.dumps(REQUEST), chunked=True)))
        await until(lambda: gateway.asked == len(requests) or requests[-1].done())
    gateway.answer.set()
    assert await asyncio.gather(*requests) == [(200, None, False)] * 3


async def test_draining_gives_up_on_a_request_after_its_time(gateway):
    request = asyncio.create_task(gateway.post())
    await until(lambda: gateway.asked)
    draining = asyncio.create_task(gateway.lane.drain())
    await asyncio.sleep(0)
    assert not draining.done()
    await until(draining.done)
    assert not request.done()
    gateway.answer.set()
    await request


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {"prompt_embeds": ["more", "prompts"]}),
        (EMBEDDINGS, {"input": [{}], "messages": [{"content": [{"image_url": {"url": "https://a.example/b"}}]}]}),
    ],
)
async def test_a_second_prompt_beside_the_one_that_is_checked_is_refused(gateway, path, fields):
    gateway.answer.set()
    assert await gateway.post(path, json=REQUEST | fields) == (400, None, False)
