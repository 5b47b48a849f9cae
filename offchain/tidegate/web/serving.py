"""Runs an aiohttp application whose errors have OpenAI's shape."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from tidegate.errors import TidegateError


class ApiError(TidegateError):
    """Raised in a handler, it becomes the reply."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def error_body(status: int, message: str) -> dict[str, object]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


@web.middleware
async def _shape_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    headers = None
    try:
        if (request.content_length or 0) > request.client_max_size:
            raise ApiError(413, f"the body is larger than {request.client_max_size:,} bytes")
        return await handler(request)
    except ApiError as error:
        status, message, headers = error.status, str(error), error.headers
    except web.HTTPError as error:
        status, message = error.status, f"{request.method} {request.path}: {error.reason}"
    except TidegateError as error:
        status, message = 503, str(error)
    return web.json_response(error_body(status, message), status=status, headers=headers)


def create_app(max_body_bytes: int) -> web.Application:
    return web.Application(middlewares=[_shape_errors], client_max_size=max_body_bytes)


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int) -> AsyncIterator[None]:
    """Serve `app`. A handler is cancelled when its client hangs up, which frees whatever it holds."""
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=2048).start()
        except OSError as error:
            raise TidegateError(f"can't listen on {host}:{port}: {error.strerror}") from None
        yield
    finally:
        await runner.cleanup()
