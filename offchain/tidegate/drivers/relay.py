"""Passes OpenAI requests on to a node that their sender can't, or must not, call directly."""

import secrets
from contextlib import AsyncExitStack

import aiohttp
from aiohttp import web
from pydantic_core import to_json

from tidegate.drivers.protocol import NodeTag
from tidegate.drivers.streams import BrokenStream, as_streaming, assemble
from tidegate.inference import EMBEDDINGS, MAX_ANSWER_BYTES, MAX_REQUEST_BYTES, PATHS, BadRequest, parse_object
from tidegate.web.outbound import ReplyTooLarge, UnsafeUrl, UrlPolicy, guarded_session, read_limited
from tidegate.web.serving import ApiError, create_app, hang_up, listening

MAX_BODY_BYTES = 2 * MAX_REQUEST_BYTES
NODE_ROUTE = "/{node}{path:" + "|".join((*PATHS, "/v1/models")) + "}"
# Each token of a stream comes in an envelope many times its size.
_MAX_STREAM_BYTES = 4 * MAX_ANSWER_BYTES
_READY_TIMEOUT = aiohttp.ClientTimeout(5)


async def forward(
    request: web.Request, session: aiohttp.ClientSession, root: str, always_stream: bool = False
) -> web.StreamResponse:
    """Answer a request on `NODE_ROUTE` from the node at `root`. With `always_stream` the node is never silent."""
    path, body = request.match_info["path"], await request.read()
    streaming_body = _streaming_body(path, body) if always_stream else None
    headers = {"Authorization": request.headers.get("Authorization", ""), "Content-Type": "application/json"}
    reply = web.StreamResponse()
    try:
        async with session.request(
            request.method, root + path, data=streaming_body or body or None, headers=headers, allow_redirects=False
        ) as answer:
            if streaming_body and answer.status == 200 and answer.content_type == "text/event-stream":
                status, whole = assemble(path, await read_limited(answer, _MAX_STREAM_BYTES))
                return web.Response(body=to_json(whole), status=status, content_type="application/json")
            if 300 <= answer.status < 400:
                raise ApiError(502, "the node answered with a redirect")
            reply.set_status(answer.status)
            reply.content_type = answer.content_type
            await reply.prepare(request)
            async for piece in answer.content.iter_any():
                await reply.write(piece)
    except (BrokenStream, UnsafeUrl) as error:
        raise ApiError(502, str(error)) from None
    except ReplyTooLarge as error:
        raise ApiError(413, str(error)) from None
    except (aiohttp.ClientError, TimeoutError, ConnectionError) as error:
        if not reply.prepared:
            raise ApiError(502, f"the node gave no answer ({type(error).__name__})") from None
        hang_up(request)
    return reply


def _streaming_body(path: str, body: bytes) -> bytes | None:
    """None for a request that streams already, or can't."""
    try:
        fields = parse_object(body)
    except BadRequest:
        return None
    return None if path == EMBEDDINGS or fields.get("stream") else to_json(as_streaming(path, fields))


class Relay:
    """A loopback address for each node on a stranger's machine. `policy` judges every address that is dialled."""

    def __init__(self, policy: UrlPolicy, always_stream: bool) -> None:
        self._policy, self._always_stream = policy, always_stream
        self._roots: dict[str, str] = {}
        self._in_flight: list[str] = []
        """The root of each request that is being passed on."""
        self._prefix = f"/{secrets.token_hex(16)}"  # keeps out other users of this machine
        self._exits = AsyncExitStack()
        self._port = 0

    async def open(self) -> None:
        if self._port:
            return
        self._session = await self._exits.enter_async_context(guarded_session(self._policy))

        async def handle(request: web.Request) -> web.StreamResponse:
            if not (root := self._roots.get(request.match_info["node"])):
                raise ApiError(503, "the node has stopped")
            self._in_flight.append(root)
            try:
                return await forward(request, self._session, root, self._always_stream)
            finally:
                self._in_flight.remove(root)

        app = create_app(MAX_BODY_BYTES)
        app.router.add_route("*", self._prefix + NODE_ROUTE, handle)
        self._port = await self._exits.enter_async_context(listening(app, "127.0.0.1", 0))

    def route(self, tag: NodeTag, root: str) -> str:
        """The URL that now leads to `root`. Raises `UnsafeUrl`."""
        self._roots[str(tag)] = self._origin(root)
        return f"http://127.0.0.1:{self._port}{self._prefix}/{tag}"

    def is_using(self, root: str) -> bool:
        return self._origin(root) in self._in_flight

    async def is_ready(self, root: str, health_path: str, api_key: str) -> bool:
        """Whether the server at `root` has loaded its model. Raises `UnsafeUrl`."""
        url, headers = self._origin(root) + health_path, {"Authorization": f"Bearer {api_key}"}
        try:
            async with self._session.get(url, headers=headers, timeout=_READY_TIMEOUT, allow_redirects=False) as reply:
                return reply.status == 200
        except (aiohttp.ClientError, TimeoutError):
            return False

    def forget(self, tag: NodeTag) -> None:
        self._roots.pop(str(tag), None)

    async def close(self) -> None:
        await self._exits.aclose()

    def _origin(self, root: str) -> str:
        return str(self._policy.check(root).origin())
