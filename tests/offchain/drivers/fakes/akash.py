"""A stand-in for the Akash Console API and the providers behind it. `make test-platforms` checks its traffic."""

import itertools
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.offchain.drivers.fakes.containers import Containers, root_of

KEY = "ac.sk.test.console-key"
OWNER = "akash1tenant"


@dataclass
class Deployed:
    dseq: str
    name: str | None
    sdl: dict
    hours: int | None = None
    state: str = "active"
    provider: str | None = None
    lease_state: str = "active"
    leased_at: float | None = None
    port: int | None = None
    bid_polls: int = 0


@dataclass
class Exchange:
    method: str
    route: str
    parameters: dict
    body: object
    status: int
    reply: object


class Rejection(Exception):
    def __init__(self, status, code, message="refused"):
        self.status, self.body = status, {"error": "Error", "message": message, "code": code, "type": "error"}


@dataclass
class Console:
    prices: dict = field(default_factory=lambda: {"akash1dear": "1500.5", "akash1cheap": "900.25"})
    """Each provider's bid, in uact a block."""
    balance: int = 25_000_000
    unreachable: set = field(default_factory=set)
    manifest_failures: int = 0
    hides_status: bool = False
    lists_nothing: bool = False
    list_is_down: bool = False
    ignored_fields: tuple = ()
    quotes_env: bool = False
    faults: list = field(default_factory=list)
    """Statuses with which to answer the next calls."""
    deployments: dict = field(default_factory=dict)
    traffic: list = field(default_factory=list)
    containers: Containers = field(default_factory=Containers)
    url: str = ""
    _dseqs: object = field(default_factory=lambda: itertools.count(1_790_000_000_000))

    def add(self, name, sdl=None, hours=None):
        dseq = str(next(self._dseqs))
        return self.deployments.setdefault(dseq, Deployed(dseq, name, sdl or {}, hours))

    def live(self):
        return [deployed for deployed in self.deployments.values() if deployed.state == "active"]

    def calls(self, method, route):
        return [exchange for exchange in self.traffic if (exchange.method, exchange.route) == (method, route)]

    @web.middleware
    async def serve(self, request, handler):
        body = await request.json() if request.can_read_body else None
        try:
            if request.headers.get("x-api-key") != KEY or "Authorization" in request.headers:
                raise Rejection(401, "unauthorized", f"Invalid API key {request.headers.get('x-api-key')}")
            if self.faults:
                raise Rejection(self.faults.pop(0), "unknown_error")
            status, data = await handler(request)
            reply = {"data": data}
        except Rejection as rejection:
            status, reply = rejection.status, rejection.body
        route, parameters = request.match_info.route.resource.canonical, {**request.query, **request.match_info}
        self.traffic.append(Exchange(request.method, route, parameters, body, status, reply))
        return web.json_response(reply, status=status)

    async def create(self, request):
        given = {
            name: value for name, value in (await request.json())["data"].items() if name not in self.ignored_fields
        }
        if self.quotes_env:
            raise Rejection(400, "bad_request", f"bad env {yaml.safe_load(given['sdl'])['services']['node']['env']}")
        if self.balance < 500_000:
            raise Rejection(402, "unknown_error", "Not enough balance to cover the deployment deposit")
        if not 1 <= given.get("runtimeLimitHours", 1) <= 48:
            raise Rejection(400, "validation_error")
        deployed = self.add(given.get("name"), yaml.safe_load(given["sdl"]), given.get("runtimeLimitHours"))
        signed = {"code": 0, "transactionHash": "AB" * 32, "rawLog": ""}
        return 201, {"dseq": deployed.dseq, "manifest": f"manifest of {deployed.dseq}", "signTx": signed}

    async def page(self, request):
        skip, limit = int(request.query["skip"]), int(request.query["limit"])
        if self.list_is_down:
            raise Rejection(503, "unknown_error")
        if limit > 100:
            raise Rejection(400, "validation_error")
        live = [] if self.lists_nothing else self.live()
        paging = {"total": len(live), "skip": skip, "limit": limit, "hasMore": skip + limit < len(live)}
        shown = [self._view(deployed, with_status=False) for deployed in live[skip : skip + limit]]
        return 200, {"deployments": shown, "pagination": paging}

    async def get(self, request):
        return 200, self._view(self._find(request.match_info["dseq"]))

    async def close(self, request):
        deployed = self._find(request.match_info["dseq"])
        deployed.state = deployed.lease_state = "closed"
        await self.containers.end(deployed.dseq)
        return 200, {"success": True}

    async def bids(self, request):
        deployed = self._find(request.query["dseq"])
        deployed.bid_polls += 1
        bids = [self._order(deployed, provider, "open") | {"resources_offer": []} for provider in self.prices]
        return 200, [{"bid": bid, "escrow_account": _escrow(deployed)} for bid in bids if deployed.bid_polls > 1]

    async def lease(self, request):
        body = await request.json()
        (wanted,) = body["leases"]
        deployed = self._find(wanted["dseq"])
        if deployed.state != "active" or body.get("manifest") not in (None, f"manifest of {deployed.dseq}"):
            raise Rejection(400, "bad_request")
        if (wanted["gseq"], wanted["oseq"]) != (1, 1) or wanted["provider"] not in self.prices:
            raise Rejection(400, "bad_request", "no such bid")
        if deployed.provider is None:
            if wanted["provider"] in self.unreachable:
                raise Rejection(502, "provider_unreachable")
            deployed.provider, deployed.leased_at = wanted["provider"], time.time()
        if self.manifest_failures:
            self.manifest_failures -= 1
            raise Rejection(502, "manifest_not_delivered")
        if deployed.port is None:
            (service,) = deployed.sdl["services"].values()
            env = dict(entry.split("=", 1) for entry in service["env"])
            deployed.port = await self.containers.run(deployed.dseq, service["command"], env)
        return 200, self._view(deployed)

    async def settings(self, request):
        deployed = self._find(request.match_info["dseq"])
        if request.method == "PATCH":
            hours = (await request.json())["data"]["runtimeLimitHours"]
            if not 0 < hours - (deployed.hours or 0) <= 48 or hours > 8760:
                raise Rejection(400, "bad_request", "a runtime limit can only be extended, by up to 48 hours")
            deployed.hours = hours
        ends = _date(deployed.leased_at + deployed.hours * 3600) if deployed.leased_at and deployed.hours else None
        return 200, {
            **{"id": "0e1f3a52-7c1b-4f6e-9d55-3f0b6a1c2d4e", "userId": "user", "dseq": deployed.dseq},
            **{"autoTopUpEnabled": True, "estimatedTopUpAmount": 0, "topUpFrequencyMs": 3_600_000},
            **{
                "createdAt": _date(0),
                "updatedAt": _date(0),
                "runtimeLimitHours": deployed.hours,
                "runtimeEndsAt": ends,
            },
        }

    async def balances(self, _):
        return 200, {"balance": self.balance, "deployments": 0, "total": self.balance}

    def _find(self, dseq):
        if dseq not in self.deployments:
            raise Rejection(404, "not_found")
        return self.deployments[dseq]

    def _order(self, deployed, provider, state):
        name = {"owner": OWNER, "dseq": deployed.dseq, "gseq": 1, "oseq": 1, "provider": provider, "bseq": 0}
        return {
            "id": name,
            "state": state,
            "price": {"denom": "uact", "amount": self.prices[provider]},
            "created_at": "1",
        }

    def _view(self, deployed, with_status=True):
        leases = []
        if deployed.provider:
            lease = self._order(deployed, deployed.provider, deployed.lease_state) | {"closed_on": "0"}
            leases = [lease | {"status": self._status(deployed)} if with_status else lease]
        header = {"id": {"owner": OWNER, "dseq": deployed.dseq}, "state": deployed.state, "hash": "", "created_at": "1"}
        return {"deployment": header, "leases": leases, "escrow_account": _escrow(deployed), "name": deployed.name}

    def _status(self, deployed):
        if self.hides_status or deployed.dseq not in self.containers.running:
            return None
        (name,) = deployed.sdl["services"]
        counts = ("available", "total", "observed_generation", "replicas")
        counts += ("updated_replicas", "ready_replicas", "available_replicas")
        service = {"name": name, "uris": [f"127.0.0.1:{deployed.port}"], **dict.fromkeys(counts, 1)}
        return {"services": {name: service}, "forwarded_ports": {}, "ips": {}}


def _escrow(deployed):
    state = {"owner": OWNER, "state": "open", "settled_at": "1", "funds": [], "transferred": [], "deposits": []}
    return {"id": {"scope": "deployment", "xid": f"{OWNER}/{deployed.dseq}"}, "state": state}


def _date(timestamp):
    return datetime.fromtimestamp(timestamp, UTC).isoformat().replace("+00:00", "Z")


@asynccontextmanager
async def akash_console():
    console = Console()
    app = web.Application(middlewares=[console.serve])
    app.add_routes(
        [
            web.post("/v1/deployments", console.create),
            web.get("/v1/deployments", console.page),
            web.get("/v1/deployments/{dseq}", console.get),
            web.delete("/v1/deployments/{dseq}", console.close),
            web.get("/v1/bids", console.bids),
            web.post("/v1/leases", console.lease),
            web.get("/v2/deployment-settings/{dseq}", console.settings),
            web.patch("/v2/deployment-settings/{dseq}", console.settings),
            web.get("/v1/balances", console.balances),
        ]
    )
    async with TestServer(app) as server:
        console.url = root_of(server)
        try:
            yield console
        finally:
            await console.containers.close()


def akash_options(url, **changes):
    quick = {"poll_seconds": 0, "bid_seconds": 0}
    return {"api_url": url, "allow_plain_http": True, "allow_private_nodes": True, **quick, **changes}
