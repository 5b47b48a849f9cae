import asyncio
from contextlib import aclosing, closing
from types import SimpleNamespace

import aiohttp
import openai
import pytest
from aiohttp import web

from tests.e2e.support import until
from tests.offchain.gateway.support import CLOSES_AT, GATEWAY, KEY, MAX_TOKENS, NOTICE, REQUEST, Node
from tidegate.chain.enums import State
from tidegate.gateway.api import FastLane
from tidegate.gateway.attempt import Relay
from tidegate.gateway.channels import Channels
from tidegate.gateway.config import GatewayConfig
from tidegate.gateway.database import open_database
from tidegate.gateway.demand import Demand
from tidegate.gateway.ledger import Account, Ledger, Payee
from tidegate.gateway.pools import Route, ServedPool
from tidegate.inference import CHAT, COMPLETIONS
from tidegate.keeper.front import Front
from tidegate.keeper.node import RunningNode
from tidegate.scheduling import Lane, Limits
from tidegate.web.handoff import Handoff
from tidegate.web.outbound import KeeperCaller, UrlPolicy
from tidegate.web.serving import create_app, listening
from tidegate.web.tokens import TokenIssuer, keeper_audience


@pytest.fixture
async def keeper(request, monkeypatch):
    """A parameter is the seconds after which its node's slots are shared."""
    if hasattr(request, "param"):
        monkeypatch.setattr("tidegate.keeper.node.SHARE_AFTER_SECONDS", request.param)

    async def read(address):
        return address == GATEWAY.address, 0

    async def settings(_):
        return SimpleNamespace(max_strikes=3), None

    async def note_reply(request, response):
        replies.append((request.path.rpartition("/")[2], response.status))

    node, app, replies = Node(), create_app(2**20), []
    app.add_routes([web.post(COMPLETIONS, node.answer), web.post(CHAT, node.chat)])
    authority = SimpleNamespace(has_role=lambda role, address: address)
    deployment = SimpleNamespace(authority=authority, registry_address="registry", chain_id=1)
    pool = SimpleNamespace(allocator_address="pool", allocator=SimpleNamespace(get_settings=lambda: None))
    lease, chain = SimpleNamespace(strikes=0), SimpleNamespace(read=read)
    view = SimpleNamespace(deployment=deployment, pool=pool, chain=chain, leases={1: lease}, recent=settings)
    async with listening(app, "127.0.0.1", 0) as node_port, aiohttp.ClientSession() as http:
        running = RunningNode(http, pool, f"http://127.0.0.1:{node_port}", "key", Limits(2), 60)
        front = Front(SimpleNamespace(view=view, provider="provider", nodes={1: running}))
        front.app.on_response_prepare.append(note_reply)
        async with listening(front.app, "127.0.0.1", 0) as port:

            async def post(name, signer=GATEWAY, **handoff):
                headers = TokenIssuer(signer).headers(keeper_audience(deployment, "provider"))
                url = f"http://127.0.0.1:{port}/pools/pool/leases/1/v1/completions"
                return await http.post(url, data=name, headers=headers | Handoff(**handoff).headers())

            yield SimpleNamespace(
                url=f"http://127.0.0.1:{port}",
                post=post,
                node=node,
                lease=lease,
                scheduler=running.scheduler,
                front=front,
                replies=replies,
            )
            await until(lambda: not any(map(running.load, Lane)))  # No test may leak a slot.


@pytest.fixture
async def gateway(request, tmp_path):
    """A parameter holds further settings."""
    state = SimpleNamespace(now=0, asked=0, answer=asyncio.Event())

    async def answer(_):
        state.asked += 1
        await state.answer.wait()
        return web.json_response({"choices": [{"text": "hi"}], "usage": {"prompt_tokens": 2, "completion_tokens": 1}})

    async def note_connection(request, _):
        state.connection = request.protocol

    async def post(path=COMPLETIONS, **options):
        url, headers = f"http://127.0.0.1:{port}{path}", {"Authorization": f"Bearer {KEY.text}"}
        async with aiohttp.request("POST", url, headers=headers, **(options or {"json": REQUEST})) as reply:
            return reply.status, (await reply.json()).get("error", {}).get("code"), "Retry-After" in reply.headers

    deployment = SimpleNamespace(channels=None, registry_address="registry", chain_id=1)
    view = SimpleNamespace(
        now=lambda: state.now, deployment=deployment, pool=SimpleNamespace(model="small", api="chat")
    )
    keepers = KeeperCaller(deployment, TokenIssuer(GATEWAY), UrlPolicy(True, True))
    keeper, app = create_app(2**20), create_app(2**20)
    keeper.router.add_post("/{path:.*}", answer)
    with closing(open_database(tmp_path / "gateway.sqlite")) as database:
        ledger, state.pool = Ledger(database, "contract"), ServedPool(view, Demand(600))
        state.channels = Channels(view, ledger, "gateway", NOTICE)
        state.account = state.channels.accounts[1] = Account(1, KEY.secret_hash, 1000, closes_at=CLOSES_AT)
        config = GatewayConfig(max_open_megabytes=9, drain_seconds=1, **getattr(request, "param", {}))
        state.lane = FastLane(Relay(keepers, ledger, state.channels, 60), {"small": state.pool}, config, "gateway")
        app.add_routes(state.lane.routes())
        app.on_response_prepare.append(note_connection)
        async with (
            aclosing(keepers),
            listening(keeper, "127.0.0.1", 0) as keeper_port,
            listening(app, "127.0.0.1", 0) as port,
        ):
            lease = SimpleNamespace(state=State.ACTIVE, expiry=2 * CLOSES_AT, strikes=0, slots=8)
            offer = SimpleNamespace(url=f"http://127.0.0.1:{keeper_port}", pool="pool", provider="provider")
            state.pool.routes[1], state.pool.prices = Route(Payee("pool", 1), lease, offer), (1000, 1000)
            state.pool.max_units = 1000
            state.post, state.url = post, f"http://127.0.0.1:{port}"
            yield state
    assert state.account.held == 0


@pytest.fixture
async def chat(keeper, gateway):
    """Starts an OpenAI client's request, which goes through the gateway to the keeper."""
    gateway.pool.routes[1].offer.url = keeper.url

    def start(name, **options):
        messages = [{"role": "user", "content": name}]
        return asyncio.create_task(
            client.chat.completions.create(model="small", messages=messages, max_tokens=MAX_TOKENS, **options)
        )

    async with openai.AsyncOpenAI(base_url=f"{gateway.url}/v1", api_key=KEY.text, max_retries=0) as client:
        yield start
