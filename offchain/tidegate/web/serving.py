"""Runs an aiohttp application whose errors have OpenAI's shape."""

import asyncio
import logging
import resource
import ssl
import traceback
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import to_json

from tidegate.errors import TidegateError
from tidegate.inference import RESPONSES

log = logging.getLogger(__name__)

EVENT_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
_OPEN_FILES = 65_536
_ERROR_KINDS = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}


class ApiError(TidegateError):
    """Raised in a handler, it becomes the reply."""

    def __init__(
        self,
        status: int,
        message: str,
        headers: Mapping[str, str] | None = None,
        *,
        code: str | None = None,
        param: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers
        self.body = error_body(status, message, code, param)


def error_body(status: int, message: str, code: str | None = None, param: str | None = None) -> dict[str, object]:
    kind = _ERROR_KINDS.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def interruption(path: str, message: str) -> bytes:
    """The event that ends a stream early, which OpenAI's clients raise."""
    error, name = error_body(502, message, "stream_interrupted"), b""
    if path == RESPONSES:
        error, name = error | {"type": "error", "message": message}, b"event: error\n"
    return b"%sdata: %s\n\n" % (name, to_json(error))


def too_large(limit: int) -> ApiError:
    return ApiError(413, f"the body is larger than {limit:,} bytes", code="request_too_large")


def hang_up(request: web.Request) -> None:
    """Drop the connection, so that a reply that has begun can't be taken for a whole one."""
    if request.transport:
        request.transport.abort()


def postpone(limit: asyncio.Timeout, when: float) -> None:
    """Move a time limit, unless it has just run out."""
    if not limit.expired():
        limit.reschedule(when)


@web.middleware
async def _shape_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        if (request.content_length or 0) > request.client_max_size:
            raise too_large(request.client_max_size)
        return await handler(request)
    except ApiError as error:
        refusal = error
    except web.HTTPError as error:
        refusal = ApiError(error.status, f"{request.method} {request.path}: {error.reason}")
    except web.RequestPayloadError:
        refusal = ApiError(400, "the body can't be decoded as its headers say")
    except TidegateError as error:
        refusal = ApiError(503, str(error))
    except ConnectionError:
        refusal = ApiError(400, "the connection was lost")
    except Exception:
        log.exception("a request failed")
        refusal = ApiError(500, "the server failed; its log says where")
    if request.writer.output_size:
        hang_up(request)
    return web.json_response(refusal.body, status=refusal.status, headers=refusal.headers)


def _without_error_text(record: logging.LogRecord) -> bool:
    """An error's text can quote a prompt, as aiohttp's does for malformed HTTP. Keep only its type and place."""
    if record.exc_info and (error := record.exc_info[1]):
        place = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        record.msg, record.args = f"{record.getMessage()}: {type(error).__name__}\n{place}".rstrip(), ()
        record.exc_info = None
    return True


log.addFilter(_without_error_text)


def create_app(max_body_bytes: int) -> web.Application:
    return web.Application(middlewares=[_shape_errors], client_max_size=max_body_bytes)


def allow_origins(app: web.Application, origins: Collection[str]) -> None:
    """Let pages from `origins`, or from anywhere with "*", call `app` and read its replies."""

    @web.middleware
    async def answer_preflight(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.method != "OPTIONS":
            return await handler(request)
        headers = {
            "Access-Control-Allow-Methods": "GET, POST",
            "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
            "Access-Control-Max-Age": "3600",
        }
        return web.Response(status=204, headers=headers)

    async def mark(request: web.Request, response: web.StreamResponse) -> None:
        response.headers["Vary"] = "Origin"
        origin = request.headers.get("Origin")
        if origin and ("*" in origins or origin in origins):
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "*"

    app.middlewares.append(answer_preflight)
    app.on_response_prepare.append(mark)


def allow_many_connections() -> None:
    """A stream takes two sockets, and many systems start a process with room for only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _reuse_large_buffers() -> None:
    """Once glibc has freed a block this large, it recycles smaller ones instead of mapping new pages for each body."""
    bytes(8 * 2**20)


@asynccontextmanager
async def listening(
    app: web.Application, host: str, port: int, tls: ssl.SSLContext | None = None
) -> AsyncIterator[int]:
    """Serve `app`, and yield its port. A handler is cancelled when its client hangs up, which frees what it holds."""
    allow_many_connections()
    _reuse_large_buffers()
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, logger=log, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=2048, ssl_context=tls).start()
        except OSError as error:
            raise TidegateError(f"can't listen on {host}:{port}: {error.strerror}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
