"""What the stand-in platforms share: a way to "run a container", and a network that loses replies."""

from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer
from yarl import URL

from tidegate.drivers import NodeTemplate, standin_template
from tidegate.standin import Settings, create_app

IMAGE = "registry.example/stand-in:1"


def container_template(**changes):
    return NodeTemplate(**standin_template().model_dump() | {"image": IMAGE} | changes)


class Containers:
    """Runs the stand-in model on loopback, set up by the command and variables that the platform was sent."""

    def __init__(self):
        self.running = {}
        self.requests = []
        self.middlewares = [self._record]

    async def run(self, name, command, env, port=None):
        flags = dict(argument[2:].split("=", 1) for argument in command if argument.startswith("--"))
        assert flags["host"] == "0.0.0.0"
        pace = float(flags["seconds-per-token"])
        app = create_app(Settings(env["STANDIN_API_KEY"], flags["model"], int(flags["slots"]), seconds_per_token=pace))
        app.middlewares.extend(self.middlewares)
        server = TestServer(app, port=port)
        await server.start_server(shutdown_timeout=0.1)
        self.running[name] = server
        return server.port

    async def end(self, name):
        if server := self.running.pop(name, None):
            await server.close()

    async def close(self):
        for name in list(self.running):
            await self.end(name)

    @web.middleware
    async def _record(self, request, handler):
        if request.method == "POST":
            self.requests.append(await request.json())
        return await handler(request)


class LossyLink:
    """Stands between a driver and its platform. A lost reply's call has taken effect."""

    url = upstream = None

    def __init__(self, session):
        self._session = session
        self._doomed = None
        self.lost = 0

    def lose_reply_to(self, method, path):
        """Once, for the next call whose path holds `path`."""
        self._doomed = method, path

    async def handle(self, request):
        headers = {name: value for name, value in request.headers.items() if name not in ("Host", "Content-Length")}
        url = URL(self.upstream + request.raw_path, encoded=True)
        async with self._session.request(request.method, url, data=await request.read(), headers=headers) as reply:
            answer = web.Response(body=await reply.read(), status=reply.status, content_type=reply.content_type)
        if self._doomed and request.method == self._doomed[0] and self._doomed[1] in request.path:
            self._doomed = None
            self.lost += 1
            request.transport.abort()
        return answer


@asynccontextmanager
async def lossy_link(upstream=None, tls=True):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:
        link, app = LossyLink(session), web.Application()
        app.router.add_route("*", "/{path:.*}", link.handle)
        async with TestServer(app) as server:
            link.url, link.upstream = root_of(server), upstream
            yield link


def root_of(server):
    return f"http://127.0.0.1:{server.port}"
