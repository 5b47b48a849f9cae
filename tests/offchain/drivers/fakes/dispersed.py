"""A stand-in for Dispersed's API, written from its documentation. There is no schema to check it against."""

import hashlib
import hmac
import json
import time
import uuid
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.offchain.drivers.fakes.containers import IMAGE, Containers, root_of

PUBLIC_KEY, SECRET_KEY = "pk_test_public", "sk_test_secret"
KEYS = {"DISPERSED_PUBLIC_KEY": PUBLIC_KEY, "DISPERSED_SECRET_KEY": SECRET_KEY}

_LEAST_MILLISECONDS = {"max_timeout_run_ms": 60_000, "max_timeout_assign_ms": 300_000, "max_timeout_start_ms": 120_000}
_HARDWARE = {"cpu_count", "gpu_count", "gpu_name", "min_ram_gb", "min_storage_gb", "min_vram_gb"}
_NEEDS = {*_HARDWARE, "allowed_region_codes"}


def _error(status, code):
    return web.json_response({"error": {"code": code, "message": code.lower().replace("_", " ")}}, status=status)


@dataclass
class Dispersed:
    machines: list = field(default_factory=lambda: [("a100", "eu", 1.5), ("a100", "us", 1.9), ("none", "local", 1.0)])
    """The price list: GPU, region and dollars an hour."""
    has_machines: bool = True
    has_credit: bool = True
    shows_addresses: bool = True
    faults: list = field(default_factory=list)
    jobs: dict = field(default_factory=dict)
    started_at: dict = field(default_factory=dict)
    nonces: set = field(default_factory=set)
    containers: Containers = field(default_factory=Containers)
    url: str = ""
    on_create: Callable = lambda: None

    def add(self, title, **fields):
        name = str(uuid.uuid4())
        return self.jobs.setdefault(name, {"uuid": name, "title": title, "status": "PENDING", **fields})

    def near_its_end(self, job):
        self.started_at[job["uuid"]] = time.time() + 600 - job["max_timeout_run_ms"] / 1000

    def live(self):
        return [job for job in self.jobs.values() if job["status"] not in ("CANCELLED", "FAILED", "COMPLETED")]

    @web.middleware
    async def authenticate(self, request, handler):
        """Rebuilds the signed text from what was received, as a server would."""
        sent_at, nonce = request.headers["X-Time"], request.headers["X-Nonce"]
        query = urlencode(sorted(request.query.items()), quote_via=quote)
        body = json.dumps(await request.json(), sort_keys=True, separators=(",", ":")) if request.can_read_body else ""
        parts = [
            PUBLIC_KEY,
            sent_at,
            nonce,
            request.method,
            request.path,
            query,
            hashlib.sha256(body.encode()).hexdigest(),
        ]
        expected = hmac.new(SECRET_KEY.encode(), "|".join(parts).encode(), "sha256").hexdigest()
        if (request.headers["X-API-Key"], request.headers["X-Signature"]) != (PUBLIC_KEY, expected):
            return _error(401, "INVALID_SIGNATURE")
        if nonce in self.nonces or len(nonce) != 32 or abs(int(sent_at) / 1000 - time.time()) > 300:
            return _error(401, "STALE_REQUEST")
        self.nonces.add(nonce)
        return _error(self.faults.pop(0), "TRY_LATER") if self.faults else await handler(request)

    async def create(self, request):
        body = await request.json()
        if not self.has_credit:
            return _error(402, "INSUFFICIENT_CREDIT")
        if (body["task"] == "PERSISTENT") != (body["max_timeout_run_ms"] is None):
            return _error(400, "BAD_TIMEOUT")
        limits = {name: body[name] for name in _LEAST_MILLISECONDS if body.get(name) is not None}
        if any(not isinstance(limit, int) or limit < _LEAST_MILLISECONDS[name] for name, limit in limits.items()):
            return _error(400, "BAD_TIMEOUT")
        if body.keys() - {"task", "title", "parameters", *_NEEDS, *_LEAST_MILLISECONDS}:
            return _error(400, "UNKNOWN_FIELD")
        self.on_create()
        return web.json_response(self.add(**body), status=201)

    async def offers(self, request):
        query = request.query
        if query.keys() - {"page", "limit", *(f"filter[{name}]" for name in _NEEDS)}:
            return _error(400, "UNKNOWN_FILTER")
        fitting = [
            {"region_code": region, "pricing": {"hourly_rate_usd": rate}}
            for gpu, region, rate in self.machines
            if query.get("filter[gpu_name]", gpu) == gpu
            and region in query.get("filter[allowed_region_codes]", region).split(",")
        ]
        return _paged(request, fitting)

    async def page(self, request):
        statuses = request.query["filter[status]"].split(",")
        return _paged(request, [job for job in self.jobs.values() if job["status"] in statuses])

    async def get(self, request):
        job = self.jobs[request.match_info["uuid"]]
        if job["status"] == "ASSIGNED":
            env = job["parameters"]["parameters"]["env"]
            job["port"] = await self.containers.run(job["uuid"], json.loads(env["TIDEGATE_COMMAND"]), env)
            job["status"] = "RUNNING"
            self.started_at[job["uuid"]] = time.time()
        elif job["status"] == "PENDING" and self.has_machines:
            job["status"] = "ASSIGNED"
        return web.json_response(job)

    async def runs(self, request):
        job = self.jobs[request.query["filter[job_uuid]"]]
        runs = [{"uuid": "an-earlier-run", "status": "FAILED", "node_urls": []}]
        if "port" in job:
            wanted = str(job["parameters"]["parameters"]["ports"][0])
            urls = [
                {"description": description, "hostname": "127.0.0.1", "port": port, "protocol": "tcp"}
                for description, port in (("ssh", 0), (wanted, job["port"]))
            ]
            runs.append({"uuid": "a-run", "status": "RUNNING", "node_urls": urls if self.shows_addresses else []})
            runs[-1]["started_at_ms"] = int(self.started_at[job["uuid"]] * 1000)
        return _paged(request, [run for run in runs if run["status"] in request.query["filter[status]"].split(",")])

    async def cancel(self, request):
        job = self.jobs[request.match_info["uuid"]]
        if job not in self.live() or not (await request.json())["reason"]:
            return _error(409, "JOB_NOT_CANCELLABLE")
        job["status"] = "CANCELLED"
        await self.containers.end(job["uuid"])
        return web.json_response(job)


def _paged(request, items):
    page, limit = int(request.query.get("page", 1)), int(request.query.get("limit", 20))
    if page < 1 or not 1 <= limit <= 50:
        return _error(400, "BAD_PAGE")
    shown = items[(page - 1) * limit : page * limit]
    return web.json_response({"data": shown, "page": page, "limit": limit, "total": len(items)})


@asynccontextmanager
async def dispersed_api():
    api = Dispersed()
    app = web.Application(middlewares=[api.authenticate])
    app.add_routes(
        [
            web.post("/v1/jobs", api.create),
            web.get("/v1/jobs", api.page),
            web.get("/v1/jobs/{uuid}", api.get),
            web.put("/v1/jobs/{uuid}/cancel", api.cancel),
            web.get("/v1/job-runs", api.runs),
            web.get("/v1/compute/offers", api.offers),
        ]
    )
    async with TestServer(app) as server:
        api.url = root_of(server)
        try:
            yield api
        finally:
            await api.containers.close()


def render_options(url, **changes):
    local = {"allow_plain_http": True, "allow_private_nodes": True, "poll_seconds": 0}
    return {"api_url": url, "image": IMAGE, **local, **changes}
