"""The keeper's HTTP side: passes a monitor's or a gateway's request to the node behind a lease."""

import time

import aiohttp
from aiohttp import web

from tidegate.chain.enums import Role
from tidegate.inference import MAX_REQUEST_BYTES, PATHS
from tidegate.keeper.fleet import Fleet
from tidegate.keeper.node import RunningNode
from tidegate.scheduling import Lane, QueueFull
from tidegate.web.serving import ApiError, create_app
from tidegate.web.tokens import authenticate, keeper_audience

ROLE_CACHE_SECONDS = 30


class Front:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._audiences = [keeper_audience(fleet.view.deployment, fleet.provider)]
        self._trusted_until: dict[str, float] = {}
        self.app = create_app(MAX_REQUEST_BYTES + 4096)
        leases = f"/pools/{fleet.view.pool.allocator_address}/leases"
        self.app.router.add_post(leases + r"/{lease:\d{1,10}}{path:" + "|".join(PATHS) + "}", self._forward)

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        caller = authenticate(request, self._audiences)
        await self._require_role(caller)
        node = self._fleet.nodes.get(int(request.match_info["lease"]))
        if node is None:
            raise ApiError(503, "no node runs for this lease")
        body = await request.read()
        try:
            return await node.scheduler.run(Lane.INTERACTIVE, lambda: _relay(request, node, body), client=caller)
        except QueueFull:
            raise ApiError(429, "the node's queue is full") from None

    async def _require_role(self, caller: str) -> None:
        if time.monotonic() < self._trusted_until.get(caller, 0):
            return
        view = self._fleet.view
        for role in (Role.GATEWAY, Role.MONITOR):
            if (await view.chain.read(view.deployment.authority.has_role(role, caller)))[0]:
                self._trusted_until[caller] = time.monotonic() + ROLE_CACHE_SECONDS
                return
        raise ApiError(403, f"{caller} is neither a gateway nor a monitor of this deployment")


async def _relay(request: web.Request, node: RunningNode, body: bytes) -> web.StreamResponse:
    try:
        async with node.post(request.match_info["path"], body) as answer:
            return web.Response(body=await answer.read(), status=answer.status, content_type=answer.content_type)
    except aiohttp.ClientError as error:
        raise ApiError(502, f"the node gave no answer ({type(error).__name__})") from None
