"""`tidegate device-agent`: lets one keeper run allow-listed models on this machine."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TypeVar

import aiohttp
from aiohttp import web
from pydantic import ValidationError

from tidegate.chain.ioid import IdentityClaim
from tidegate.chain.signer import KeySigner
from tidegate.device.config import AgentConfig, Tls
from tidegate.device.nodes import DeviceNodes
from tidegate.drivers import CannotDeliver, NodeTag
from tidegate.drivers.api import Reply
from tidegate.drivers.device_messages import Challenge, NodeEntry, NodeList, Order, Proof, Renewal, device_audience
from tidegate.drivers.relay import MAX_BODY_BYTES, NODE_ROUTE, forward
from tidegate.errors import TidegateError
from tidegate.files import describe_faults
from tidegate.retrying import in_background, repeat
from tidegate.web.outbound import UrlPolicy, guarded_session
from tidegate.web.serving import ApiError, create_app, listening
from tidegate.web.tokens import authenticate

log = logging.getLogger(__name__)

PROOF_SECONDS = 300
SWEEP_SECONDS = 0.5

Message = TypeVar("Message", bound=Reply)


class Agent:
    """Nodes listen on loopback only, and are reached through the agent's one port."""

    def __init__(self, config: AgentConfig, key: str, nodes: DeviceNodes, session: aiohttp.ClientSession) -> None:
        self.address = KeySigner(key).address
        self._config, self._key, self._nodes, self._session = config, key, nodes, session
        self.app = create_app(MAX_BODY_BYTES)
        self.app.router.add_post("/v1/identity", self._prove)
        self.app.router.add_get("/v1/nodes", self._list)
        self.app.router.add_put("/v1/nodes/{node}", self._start)
        self.app.router.add_patch("/v1/nodes/{node}", self._renew)
        self.app.router.add_delete("/v1/nodes/{node}", self._stop)
        self.app.router.add_route("*", "/nodes" + NODE_ROUTE, self._infer)

    async def _prove(self, request: web.Request) -> web.Response:
        self._require_keeper(request)
        config, nonce = self._config, bytes.fromhex((await _read(request, Challenge)).nonce)
        expires = int(time.time()) + PROOF_SECONDS
        claim = IdentityClaim(config.chain_id, nonce, config.keeper, str(config.url).rstrip("/"), expires)
        return web.json_response(Proof(expires=expires, signature=claim.sign(self._key).hex()).model_dump())

    async def _list(self, request: web.Request) -> web.Response:
        self._require_keeper(request)
        nodes = [
            NodeEntry(name=str(node.tag), state=node.state, detail=node.detail) for node in await self._nodes.list()
        ]
        return web.json_response(NodeList(nodes=nodes, models=list(self._config.models)).model_dump())

    async def _start(self, request: web.Request) -> web.Response:
        self._require_keeper(request)
        try:
            await self._nodes.start(_tag(request), await _read(request, Order))
        except CannotDeliver as error:
            raise ApiError(409, str(error)) from None
        return web.json_response({})

    async def _renew(self, request: web.Request) -> web.Response:
        self._require_keeper(request)
        self._nodes.renew(_tag(request), (await _read(request, Renewal)).seconds_left)
        return web.json_response({})

    async def _stop(self, request: web.Request) -> web.Response:
        self._require_keeper(request)
        await self._nodes.stop(_tag(request))
        return web.json_response({})

    async def _infer(self, request: web.Request) -> web.StreamResponse:
        url = await self._nodes.url_for(_tag(request), request.headers.get("Authorization", "").removeprefix("Bearer "))
        if url is None:
            raise ApiError(401, "no running node has this name and key")
        return await forward(request, self._session, url)

    def _require_keeper(self, request: web.Request) -> None:
        caller = authenticate(request, [device_audience(self.address)])
        if caller != self._config.keeper:
            raise ApiError(403, f"{caller} is not this device's keeper")


@asynccontextmanager
async def serving(config: AgentConfig, key: str) -> AsyncIterator[Agent]:
    """On the way out it stops its nodes, which nothing else could reach or end."""
    tls = _server_context(config.tls) if config.tls else None
    nodes = DeviceNodes(config)
    async with guarded_session(UrlPolicy(allow_http=True, allow_private=True)) as session:
        agent = Agent(config, key, nodes, session)
        async with AsyncExitStack() as last, listening(agent.app, config.host, config.port, tls):
            # Not before it has the port, which a second agent lacks; and only once no more orders can come.
            last.push_async_callback(nodes.stop_all)
            async with in_background(repeat("ending expired nodes", nodes.stop_expired, SWEEP_SECONDS)):
                yield agent


async def run_agent(config: AgentConfig, key: str) -> None:
    """Runs until it is cancelled."""
    async with serving(config, key) as agent:
        log.info("device %s obeys %s, on %s:%d", agent.address, config.keeper, config.host, config.port)
        await asyncio.Event().wait()


def _server_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.certificate.expanduser(), tls.key.expanduser(), password="")
    except OSError as error:
        raise TidegateError(f"tls takes a PEM certificate and its unencrypted key: {error.strerror}") from None
    return context


def _tag(request: web.Request) -> NodeTag:
    if tag := NodeTag.parse(request.match_info["node"]):
        return tag
    raise ApiError(404, "that is no node's name")


async def _read(request: web.Request, shape: type[Message]) -> Message:
    try:
        return shape.model_validate_json(await request.read())
    except ValidationError as error:
        raise ApiError(400, describe_faults(error)) from None
