"""The platforms that the conformance suite runs on. A driver joins by adding an entry to `PLATFORMS`.

An entry is an async context manager that takes fixtures by name, as a test does, and yields a `Platform`.
There must be room for three nodes that serve the stand-in model. Where lists are paged, a page holds two entries.
"""

from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import pytest
from aiohttp.test_utils import TestServer

from tests.offchain.drivers.fakes import akash as fake_akash
from tests.offchain.drivers.fakes.containers import LossyLink, container_template, lossy_link
from tests.offchain.drivers.fakes.devices import new_key
from tests.offchain.drivers.fakes.dispersed import KEYS, dispersed_api, render_options
from tests.offchain.drivers.support import API_KEY
from tests.platforms.cluster import new_namespace
from tests.platforms.specs import check_console
from tidegate.chain.signer import KeySigner
from tidegate.device.agent import serving
from tidegate.device.config import AgentConfig
from tidegate.drivers import NodeTag, NodeTemplate, load_driver, standin_template
from tidegate.standin import Settings, create_app


@dataclass
class Platform:
    load: Callable
    """A fresh driver, as a restarted keeper would have."""
    names: Callable
    """Async: the name of everything that the platform holds, by its own account."""
    add: Callable
    """Async: adds something of that name, as another user of the platform would."""
    link: LossyLink | None = None
    starting_call: tuple = ()
    stopping_call: tuple = ()
    stand_in: object = None

    async def held(self):
        return sorted(name for name in await self.names() if NodeTag.parse(name))


def as_async(function):
    async def call(*arguments):
        return function(*arguments)

    return call


def in_folder(load, state_dir, **link):
    names = as_async(lambda: [path.stem for path in state_dir.glob("local/*.json")])

    def add(name):
        (state_dir / "local").mkdir(mode=0o700, exist_ok=True)
        (state_dir / "local" / f"{name}.json").write_text("{}")

    return Platform(load, names, as_async(add), **link)


@asynccontextmanager
async def local(tmp_path):
    yield in_folder(lambda: load_driver("local", {"state_dir": tmp_path}, standin_template()), tmp_path)


@asynccontextmanager
async def local_attached(tmp_path):
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(TestServer(create_app(Settings(API_KEY)))) for _ in "123"]
        options = {"state_dir": tmp_path, "attach": [str(server.make_url("/v1")) for server in servers]}
        yield in_folder(lambda: load_driver("local", options, NodeTemplate(api_key_env="UNUSED")), tmp_path)


@asynccontextmanager
async def akash(monkeypatch):
    monkeypatch.setenv("AKASH_API_KEY", fake_akash.KEY)
    monkeypatch.setattr("tidegate.drivers.akash.PAGE_SIZE", 2)
    async with fake_akash.akash_console() as console, lossy_link(console.url) as link:
        yield Platform(
            lambda: load_driver("akash", fake_akash.akash_options(link.url), container_template()),
            as_async(lambda: [deployed.name for deployed in console.live()]),
            as_async(console.add),
            *(link, ("POST", "/v1/deployments"), ("DELETE", "/v1/deployments")),
            stand_in=console,
        )


@asynccontextmanager
async def akash_checked(monkeypatch):
    async with akash(monkeypatch) as platform:
        yield platform
        check_console(platform.stand_in)


@asynccontextmanager
async def render(monkeypatch):
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)
    monkeypatch.setattr("tidegate.drivers.render.PAGE_SIZE", 2)
    async with dispersed_api() as api, lossy_link(api.url) as link:
        yield Platform(
            lambda: load_driver("render", render_options(link.url), container_template()),
            as_async(lambda: [job["title"] for job in api.live()]),
            as_async(api.add),
            *(link, ("POST", "/v1/jobs"), ("PUT", "/cancel")),
        )


@asynccontextmanager
async def iotex(tmp_path, ioid):
    keeper = KeySigner(new_key())
    device = await ioid.new_device(tmp_path)
    async with lossy_link(device.url) as link:
        device.url = link.url
        async with serving(AgentConfig(**device.config(keeper.address, max_nodes=3)), device.key):
            yield in_folder(
                lambda: load_driver("iotex", ioid.options(device), standin_template(), keeper),
                device.state_dir,
                link=link,
                starting_call=("PUT", "/v1/nodes"),
                stopping_call=("DELETE", "/v1/nodes"),
            )


@asynccontextmanager
async def kubernetes(tmp_path, plane, monkeypatch):
    monkeypatch.setattr("tidegate.drivers.kubernetes.PAGE_SIZE", 2)
    async with new_namespace(plane) as space, lossy_link(plane.url, plane.tls) as link:

        async def names():
            return {
                item["metadata"]["name"] for kind in ("jobs", "services", "secrets") for item in await space.items(kind)
            }

        options = space.options(tmp_path, link.url)
        yield Platform(
            lambda: load_driver("kubernetes", options, container_template()),
            names,
            space.add_stranger,
            *(link, ("POST", "/jobs"), ("DELETE", "/jobs")),
        )


def _entries(*platforms, marks=()):
    return [pytest.param(platform, id=platform.__name__, marks=marks) for platform in platforms]


REMOTE_PLATFORMS = _entries(akash, render) + _entries(akash_checked, iotex, kubernetes, marks=pytest.mark.platforms)
PLATFORMS = _entries(local, local_attached) + REMOTE_PLATFORMS
