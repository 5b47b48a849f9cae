"""The keeper's HTTP side: passes a monitor's or a gateway's request to the node behind a lease."""

import asyncio
import time
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from tidegate.chain.enums import Role
from tidegate.chain.roles import holds_role
from tidegate.inference import MAX_ANSWER_BYTES, MAX_REQUEST_BYTES, PATHS
from tidegate.keeper.fleet import Fleet
from tidegate.keeper.node import RunningNode
from tidegate.scheduling import Displaced, QueueFull
from tidegate.web.handoff import ABANDON, FROM_NODE, NODE_DROPPED, Handoff
from tidegate.web.outbound import ReplyTooLarge, read_limited
from tidegate.web.serving import EVENT_STREAM_HEADERS, ApiError, create_app, interruption, postpone
from tidegate.web.throttle import Throttle
from tidegate.web.tokens import authenticate, keeper_audience

ROLE_CACHE_SECONDS = 30


class Front:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._audiences = [keeper_audience(fleet.view.deployment, fleet.provider)]
        self._trusted_until: dict[str, float] = {}
        self.draining = False
        self._strangers = Throttle(per_second=2, burst=100)
        self._open: dict[tuple[str, int], _Relay] = {}
        """By caller and the number that it gave the request."""
        self.app = create_app(MAX_REQUEST_BYTES + 4096)
        lease = f"/pools/{fleet.view.pool.allocator_address}/leases/" + r"{lease:\d{1,10}}"
        self.app.router.add_post(lease + "{path:" + "|".join(PATHS) + "}", self._forward)
        self.app.router.add_post(lease + ABANDON, self._abandon)

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        caller = authenticate(request, self._audiences)
        await self._require_role(caller)
        lease = int(request.match_info["lease"])
        node = self._fleet.nodes.get(lease)
        if node is None:
            raise ApiError(503, "no node runs for this lease")
        handoff = Handoff.read(request.headers)
        if self.draining and not handoff.is_probe:
            raise ApiError(503, "the keeper is stopping")
        fair_share = await self._left_by_probe(lease, node) if handoff.is_probe else None
        relay = self._open[caller, handoff.number] = _Relay(request, node, handoff, await request.read(), fair_share)
        try:
            return await relay.run(caller)
        finally:
            self._open.pop((caller, handoff.number), None)

    async def _abandon(self, request: web.Request) -> web.Response:
        relay = self._open.get((authenticate(request, self._audiences), Handoff.read(request.headers).number))
        if relay is None or not relay.started:
            raise ApiError(404, "the node is not running that request")
        relay.wait_ends = 0  # If it loses its slot, it waits for no other.
        return web.json_response({})

    async def _left_by_probe(self, lease_id: int, node: RunningNode) -> int:
        """A probe cuts no request short, unless one more strike would fail a lease that is merely busy."""
        view = self._fleet.view
        if (lease := view.leases.get(lease_id)) and lease.strikes:
            leasing, _ = await view.recent(view.pool.allocator.get_settings())
            if lease.strikes + 1 >= leasing.max_strikes:
                return 0
        return node.scheduler.limits.slots

    async def _require_role(self, caller: str) -> None:
        if time.monotonic() < self._trusted_until.get(caller, 0):
            return
        if caller not in self._trusted_until:
            self._strangers.take()
        view = self._fleet.view
        for role in (Role.GATEWAY, Role.MONITOR):
            if await holds_role(view.chain, view.deployment, role, caller):
                self._trusted_until[caller] = time.monotonic() + ROLE_CACHE_SECONDS
                return
        raise ApiError(403, f"{caller} is neither a gateway nor a monitor of this deployment")


@dataclass(slots=True)
class _Relay:
    """One request. It holds its slot inside its handler alone, so whatever ends the handler frees the slot."""

    request: web.Request
    node: RunningNode
    handoff: Handoff
    body: bytes
    fair_share: int | None
    started: bool = False
    wait_ends: float = 0
    stream: web.StreamResponse | None = None

    async def run(self, caller: str) -> web.StreamResponse:
        handoff = self.handoff
        self.wait_ends = asyncio.get_running_loop().time() + handoff.wait_seconds
        try:
            async with asyncio.timeout_at(self.wait_ends) as limit:
                return await self._schedule(limit, f"{caller}/{handoff.client}")
        except QueueFull:
            raise ApiError(429, "the node's queue is full") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise ApiError(503, "the node can't be reached") from None
        except ReplyTooLarge as error:
            # The request asked for too much, so no other node should be tried.
            raise ApiError(413, f"{error}; ask for less at once", {FROM_NODE: "1"}, code="answer_too_large") from None
        except aiohttp.ClientError as error:
            raise ApiError(502, f"the node gave no answer ({type(error).__name__})", code=NODE_DROPPED) from None
        except TimeoutError:
            if self.started:
                raise ApiError(504, f"the node was silent for {handoff.silence_seconds:g} s") from None
            raise ApiError(429, "no slot came free in time") from None

    async def _schedule(self, limit: asyncio.Timeout, client: str) -> web.StreamResponse:
        # What has been streamed can't be taken back.
        lane, repeatable = self.handoff.lane, not self.handoff.stream
        try:
            return await self.node.scheduler.run(
                lane, lambda: self._attempt(limit), client=client, repeatable=repeatable, fair_share=self.fair_share
            )
        except Displaced:
            message = "the node was full, and this slot was needed for another key or for a health check"
            if self.stream is None:
                raise ApiError(429, message) from None
            await self.stream.write(b"\n\n" + interruption(self.request.match_info["path"], message))
            return self.stream

    async def _attempt(self, limit: asyncio.Timeout) -> web.StreamResponse:
        self.started = True
        try:
            return await self._ask_node(limit)
        except asyncio.CancelledError:
            if not limit.expired():
                # The slot was taken back. The wait for another is no silence of the node's.
                self.started = False
                limit.reschedule(self.wait_ends)
            raise

    async def _ask_node(self, limit: asyncio.Timeout) -> web.StreamResponse:
        clock, silence = asyncio.get_running_loop().time, self.handoff.silence_seconds
        postpone(limit, clock() + silence)
        async with self.node.post(self.request.match_info["path"], self.body) as answer:
            if not (self.handoff.stream and answer.status == 200):
                body = await read_limited(answer, MAX_ANSWER_BYTES)
                headers = {"Content-Type": "application/json", FROM_NODE: "1"}
                return web.Response(body=body, status=answer.status, headers=headers)
            stream = web.StreamResponse(headers=EVENT_STREAM_HEADERS | {FROM_NODE: "1"})
            await stream.prepare(self.request)
            self.stream = stream
            while piece := await answer.content.readany():
                # This waits while the caller's buffer is full, and the node's output then backs up in turn.
                await stream.write(piece)
                postpone(limit, clock() + silence)
            return stream
