"""The fast lane's OpenAI-compatible paths."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import prometheus_client
from aiohttp import web

from tidegate.gateway.attempt import Relay
from tidegate.gateway.config import GatewayConfig
from tidegate.gateway.dispatch import Dispatch
from tidegate.gateway.ledger import Account
from tidegate.gateway.order import Order
from tidegate.gateway.pools import ServedPool
from tidegate.inference import EMBEDDINGS, MAX_REQUEST_BYTES, PATHS
from tidegate.scheduling import Lane
from tidegate.web.serving import ApiError, too_large

log = logging.getLogger(__name__)

UPLOAD_SECONDS = 60
_REPLIES = prometheus_client.Counter("tidegate_fast_lane_requests", "Requests, by their reply's status.", ["status"])


async def count_reply(request: web.Request, response: web.StreamResponse) -> None:
    if request.method == "POST" and request.path in PATHS:
        _REPLIES.labels(response.status).inc()


class Room:
    """Bounds the open requests and their bodies. One key may take half of either."""

    def __init__(self, requests: int, size: int) -> None:
        self._most_requests, self._most_bytes = requests, size
        self._requests = self._bytes = 0
        self._requests_by_key: Counter[int] = Counter()
        self._bytes_by_key: Counter[int] = Counter()
        self._left = asyncio.Event()

    async def emptied(self) -> None:
        while self._requests:
            self._left.clear()
            await self._left.wait()

    @contextmanager
    def taken(self, channel: int, size: int) -> Iterator[None]:
        requests = max(self._requests + 1, 2 * (self._requests_by_key[channel] + 1))
        held_bytes = max(self._bytes + size, 2 * (self._bytes_by_key[channel] + size))
        if requests > self._most_requests or held_bytes > self._most_bytes:
            raise ApiError(429, "too many requests are open", {"Retry-After": "2"}, code="rate_limit_exceeded")
        self._add(channel, 1, size)
        try:
            yield
        finally:
            self._add(channel, -1, -size)
            self._left.set()

    def _add(self, channel: int, requests: int, size: int) -> None:
        self._requests += requests
        self._bytes += size
        self._requests_by_key[channel] += requests
        self._bytes_by_key[channel] += size


class FastLane:
    def __init__(self, relay: Relay, pools: Mapping[str, ServedPool], config: GatewayConfig, address: str) -> None:
        self._relay, self._pools, self._config, self._address = relay, pools, config, address
        self._room = Room(config.max_open_requests, config.max_open_megabytes * 2**20)

    async def drain(self) -> None:
        """Turn new requests away, and give the open ones time to finish."""
        self._relay.draining = True
        log.info("stopping; open requests have up to %g s", self._config.drain_seconds)
        with suppress(TimeoutError):
            async with asyncio.timeout(self._config.drain_seconds):
                await self._room.emptied()
        self._relay.cutting_off = True

    def routes(self) -> list[web.RouteDef]:
        return [
            *(web.post(path, self._infer) for path in PATHS),
            web.get("/v1/models", self._list_models),
            web.get("/v1/models/{model:.+}", self._get_model),
            web.get("/v1/key", self._get_key),
            web.get("/gateway", self._get_gateway),
            web.route("*", "/{other:(?!payloads/).*}", self._refuse_path),
        ]

    async def _infer(self, request: web.Request) -> web.StreamResponse:
        config, account = self._config, await self._account(request)
        self._relay.require_running()
        self._relay.channels.require_usable(account)
        order, size = await self._read_order(request, account)
        with self._room.taken(account.channel, size):
            pool = self._pool(order.model)
            if pool.api == "embeddings" and request.path != EMBEDDINGS:
                raise ApiError(400, f"{pool.model} answers only {EMBEDDINGS}", param="model")
            if pool.paused:
                raise ApiError(503, f"the pool for {pool.model} is paused", {"Retry-After": "60"}, code="pool_paused")
            wait = config.wait_seconds if order.lane is Lane.INTERACTIVE else config.flex_wait_seconds
            pool.open_requests += 1
            try:
                return await Dispatch(self._relay, request, order, pool).run(wait)
            finally:
                pool.open_requests -= 1

    async def _read_order(self, request: web.Request, account: Account) -> tuple[Order, int]:
        """Also returns the body's size. One that is chunked or compressed counts as the largest until it is read."""
        size = None if "Content-Encoding" in request.headers else request.content_length
        if size and size > MAX_REQUEST_BYTES:
            raise too_large(MAX_REQUEST_BYTES)
        with self._room.taken(account.channel, MAX_REQUEST_BYTES if size is None else size):
            body = await _read_body(request)
        return Order.read(account, request.path, body, self._config.default_max_tokens), len(body)

    async def _list_models(self, request: web.Request) -> web.Response:
        await self._account(request)
        return web.json_response({"object": "list", "data": [_describe(pool) for pool in self._pools.values()]})

    async def _get_model(self, request: web.Request) -> web.Response:
        await self._account(request)
        return web.json_response(_describe(self._pool(request.match_info["model"])))

    async def _get_key(self, request: web.Request) -> web.Response:
        account, channels = await self._account(request), self._relay.channels
        # Amounts are text, since JavaScript would round them.
        amounts = {name: str(getattr(account, name)) for name in ("deposit", "spent", "settled", "held", "available")}
        state = {"usable": not channels.is_ending(account), "usable_until": int(account.closes_at - channels.margin)}
        return web.json_response({"channel": account.channel, **amounts, **state})

    async def _get_gateway(self, _: web.Request) -> web.Response:
        return web.json_response({"address": self._address})

    async def _refuse_path(self, request: web.Request) -> web.Response:
        if request.path in PATHS:
            raise ApiError(405, f"{request.path} takes only POST", {"Allow": "POST"})
        served = f"POST {', '.join(PATHS)} and GET /v1/models"
        raise ApiError(404, f"no {request.method} {request.path}; this gateway serves {served}", code="unknown_url")

    async def _account(self, request: web.Request) -> Account:
        return await self._relay.channels.authenticate(request.headers.get("Authorization", ""))

    def _pool(self, model: str) -> ServedPool:
        if model not in self._pools:
            message = f"no pool serves {model[:100]!r}; this gateway has {', '.join(self._pools)}"
            raise ApiError(404, message, code="model_not_found", param="model")
        return self._pools[model]


async def _read_body(request: web.Request) -> bytes:
    body = request.content.read_nowait()
    if request.content.at_eof() and len(body) <= MAX_REQUEST_BYTES:
        return body
    pieces, size = [body], len(body)
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            while size <= MAX_REQUEST_BYTES and (piece := await request.content.readany()):
                pieces.append(piece)
                size += len(piece)
    except TimeoutError:
        raise ApiError(408, f"the body did not arrive within {UPLOAD_SECONDS} s") from None
    if size > MAX_REQUEST_BYTES:
        raise too_large(MAX_REQUEST_BYTES)
    return b"".join(pieces)


def _describe(pool: ServedPool) -> dict[str, object]:
    interactive, flex = pool.prices
    return {
        "id": pool.model,
        "object": "model",
        "created": 0,
        "owned_by": "tidegate",
        "ready": pool.choose(Lane.INTERACTIVE) is not None,
        "price_per_thousand_units": {"default": str(interactive), "flex": str(flex)},
    }
