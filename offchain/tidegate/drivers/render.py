"""Rents each node as a job on Dispersed, the Render Network's compute subnet. Experimental: it has no known schema."""

import hashlib
import hmac
import json
import math
import secrets
import time
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, HttpUrl, IPvAnyNetwork, StringConstraints

from tidegate.drivers.api import ApiUrl, PlatformApi, Refused, Reply, Request
from tidegate.drivers.credentials import require_credential
from tidegate.drivers.protocol import CannotDeliver, DriverConfigError, DriverError, NodeSpec, NodeState
from tidegate.drivers.rented import MAX_PAGES, Rental, RentalFailed, RentedDriver, RentedOptions
from tidegate.drivers.template import Image, NodeTemplate

PAGE_SIZE = 50
COMMAND_VARIABLE = "TIDEGATE_COMMAND"
"""Dispersed can't override an image's command, so the image reads it from here, as a JSON list."""
_LISTED = "PENDING,ASSIGNED,RUNNING"
_ENDED = ("COMPLETED", "FAILED", "CANCELLING", "CANCELLED")
"""Any other status, known or not, may still bill."""
_LEAST_ASSIGN_SECONDS, _LEAST_START_SECONDS = 300, 120
_NO_TLS = "Dispersed gave a node no TLS; to send it prompts anyway, set allow_plain_http"

T = TypeVar("T")


def sign(request: Request, public_key: str, secret_key: str, milliseconds: int, nonce: str) -> dict[str, str]:
    body_hash = hashlib.sha256(request.body).hexdigest()
    text = "|".join((public_key, str(milliseconds), nonce, request.method, request.path, request.query, body_hash))
    signature = hmac.new(secret_key.encode(), text.encode(), "sha256").hexdigest()
    return {"X-API-Key": public_key, "X-Time": str(milliseconds), "X-Nonce": nonce, "X-Signature": signature}


class RenderOptions(RentedOptions):
    api_url: ApiUrl = HttpUrl("https://api.dispersed.com")
    image: Image | None = None
    """Replaces the template's with one that runs TIDEGATE_COMMAND."""
    min_vram_gb: int = Field(default=24, ge=0)
    allowed_ips: tuple[IPvAnyNetwork, ...] = ()
    """Who may reach a node: the keeper's public address."""
    extra_ports: tuple[Annotated[int, Field(ge=1, le=65535)], ...] = ()
    max_run_hours: int | None = Field(default=6, ge=1, le=8760)
    """Bounds the bill that a dead keeper leaves. With None, a job is PERSISTENT and bills until it is cancelled."""
    check_prices: bool = True
    give_up_seconds: float = Field(default=300, gt=0, le=3600)
    """How long a job may wait for a machine, and then run without an address."""


class _Job(Reply):
    uuid: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]{1,64}$")]
    status: str = ""
    title: str | None = None
    max_timeout_run_ms: int | None = None


class _Address(Reply):
    description: str | int | None = None
    hostname: str
    port: int
    protocol: str | None = None
    tls: bool | None = None


class _Run(Reply):
    status: str
    started_at_ms: int | None = None
    node_urls: list[_Address] | None = None


class _Pricing(Reply):
    hourly_rate_usd: Decimal


class _Machine(Reply):
    pricing: _Pricing


class _Page(Reply, Generic[T]):
    data: list[T]
    total: int | None = None

    def has_more(self, number: int) -> bool:
        """`number` counts from 0."""
        return len(self.data) >= PAGE_SIZE and (self.total is None or (number + 1) * PAGE_SIZE < self.total)


class RenderDriver(RentedDriver):
    Options = RenderOptions

    def __init__(self, options: RenderOptions, template: NodeTemplate) -> None:
        if template.command and not options.image:
            raise DriverConfigError(
                f"driver 'render': Dispersed can't pass a command, so set image to one that runs {COMMAND_VARIABLE}"
            )
        self._image, _, self._tag = (options.image or template.require_image("render")).rpartition(":")
        if "@" in self._image:
            raise DriverConfigError("driver 'render': Dispersed names an image by its tag, not by a digest")
        public, secret = require_credential("DISPERSED_PUBLIC_KEY"), require_credential("DISPERSED_SECRET_KEY")

        def authorize(request: Request) -> dict[str, str]:
            return sign(request, public, secret, int(time.time() * 1000), secrets.token_hex(16))

        hidden = [public, secret, *template.secrets().values()]
        super().__init__(options, template, PlatformApi("Dispersed", options.api_url, authorize, hidden))
        self._options = options
        self._running_since: dict[str, float] = {}
        self._run_milliseconds = options.max_run_hours and options.max_run_hours * 3_600_000
        self._saw_no_tls = False

    def preview(self, spec: NodeSpec) -> str:
        request = f"POST {self._api.url}/v1/jobs\n{json.dumps(self._job(spec, masked=True), indent=2)}"
        if not self._options.check_prices:
            return request
        return f"# If no machine that fits costs over ${self._options.ceiling(spec):.2f} an hour\n{request}"

    async def check(self) -> str:
        try:
            await self._page(0)
        except Refused as error:
            raise DriverError(f"{error}; check DISPERSED_PUBLIC_KEY, DISPERSED_SECRET_KEY and the clock") from None
        return "Dispersed accepts the keys"

    async def _page(self, number: int) -> tuple[Sequence[tuple[str, str, bool]], bool]:
        query = {"page": number + 1, "limit": PAGE_SIZE, "sort": "created_at", "filter[status]": _LISTED}
        page = await self._api.call(_Page[_Job], "GET", "/v1/jobs", query)
        jobs = [(job.title or "", job.uuid, job.status == "RUNNING") for job in page.data if job.status not in _ENDED]
        return jobs, page.has_more(number)

    async def _create(self, spec: NodeSpec) -> str:
        if self._saw_no_tls:  # Otherwise every lease would pay for a start-up, only to be declined.
            raise CannotDeliver(_NO_TLS)
        job = self._job(spec)
        if self._options.check_prices:
            await self._require_affordable(spec)
        return (await self._api.call(_Job, "POST", "/v1/jobs", body=job, once=True, hide=[spec.api_key])).uuid

    async def _require_affordable(self, spec: NodeSpec) -> None:
        """A job names neither a machine nor a price, so every machine that could take it must be cheap enough."""
        ceiling, needs = self._options.ceiling(spec), self._needs(spec)
        filters = {f"filter[{name}]": need[0] if isinstance(need, list) else need for name, need in needs.items()}
        rates: list[Decimal] = []
        for number in range(MAX_PAGES):
            query = {"page": number + 1, "limit": PAGE_SIZE, **filters}
            page = await self._api.call(_Page[_Machine], "GET", "/v1/compute/offers", query)
            rates += [machine.pricing.hourly_rate_usd for machine in page.data]
            if not page.has_more(number):
                break
        if not rates:
            raise CannotDeliver("no machine on Dispersed fits; check the offer's GPU and region, and the resources")
        if max(rates) > ceiling:
            raise CannotDeliver(
                f"machines that fit cost up to ${max(rates):.2f} an hour, over the ceiling of ${ceiling:.2f}; "
                "raise the offer's price, or name its GPU and region"
            )

    async def _advance(self, rental: Rental) -> str | None:
        job = await self._read(rental.id)
        if (status := job.status) in _ENDED:
            raise RentalFailed(f"job {rental.id} is {status}")
        if status == "PENDING":
            if rental.node.state == NodeState.STARTING and rental.age > self._options.give_up_seconds:
                raise RentalFailed(f"no machine took job {rental.id}; check the offer's GPU and the node's resources")
            return None
        query = {"filter[job_uuid]": rental.id, "filter[status]": "RUNNING", "limit": PAGE_SIZE}
        for run in (await self._api.call(_Page[_Run], "GET", "/v1/job-runs", query)).data:
            for address in run.node_urls or []:
                if run.status == "RUNNING" and str(address.description) == str(self._template.port):
                    rental.ends_at = self._end_of(job, run, rental)
                    return self._root(address)
        if status == "RUNNING" and rental.node.state == NodeState.STARTING:
            since = self._running_since.setdefault(rental.id, time.monotonic())
            if time.monotonic() > since + self._options.give_up_seconds:
                raise RentalFailed(
                    f"job {rental.id} bills, but shows no address; try extra_ports: [22], or max_run_hours: null"
                )
        return None

    async def _extend(self, rental: Rental, expires_at: float) -> None:
        """Dispersed has no call that moves a job's end, so another job takes over before it."""

    async def _destroy(self, resource: str) -> None:
        try:
            await self._api.call(Reply, "PUT", f"/v1/jobs/{resource}/cancel", body={"reason": "lease ended"})
        except Refused as error:
            # The answer to a second cancel is not documented, so the job's status decides.
            if error.status != 404 and (await self._read(resource)).status not in _ENDED:
                raise
        self._running_since.pop(resource, None)

    async def _read(self, job: str) -> _Job:
        return await self._api.call(_Job, "GET", f"/v1/jobs/{job}")

    def _end_of(self, job: _Job, run: _Run, rental: Rental) -> float:
        """By Dispersed's own figures where it shows them, since an earlier keeper may have made the job."""
        is_shown = "max_timeout_run_ms" in job.model_fields_set
        milliseconds = job.max_timeout_run_ms if is_shown else self._run_milliseconds
        started_at = run.started_at_ms / 1000 if run.started_at_ms else time.time() - rental.age
        return started_at + milliseconds / 1000 if milliseconds else math.inf

    def _root(self, address: _Address) -> str:
        has_tls = address.tls or address.protocol == "https"
        if not (has_tls or self._options.allow_plain_http):
            self._saw_no_tls = True
            raise RentalFailed(_NO_TLS)
        host = f"[{address.hostname}]" if ":" in address.hostname else address.hostname
        return f"{'https' if has_tls else 'http'}://{host}:{address.port}"

    def _job(self, spec: NodeSpec, masked: bool = False) -> dict[str, Any]:
        options = self._options
        command, env = self._template.render_container(spec, masked)
        if command:
            env[COMMAND_VARIABLE] = json.dumps(command)
        if not all(text.isascii() for text in (spec.gpu, options.region(spec), *env.values())):
            raise CannotDeliver("the GPU, the region and the node's variables must be ASCII for Dispersed's signature")
        ports = [self._template.port, *options.extra_ports]
        container: dict[str, Any] = {"image": self._image, "tag": self._tag, "ports": ports, "env": env}
        if options.allowed_ips:
            container["allowed_ips"] = [str(network) for network in options.allowed_ips]
        return {
            "title": str(spec.tag),
            "task": "BATCH" if options.max_run_hours else "PERSISTENT",
            "max_timeout_run_ms": self._run_milliseconds,
            "max_timeout_assign_ms": int(max(options.give_up_seconds, _LEAST_ASSIGN_SECONDS) * 1000),
            # The default is five minutes, in which a model server's image may not even have been pulled.
            "max_timeout_start_ms": int(max(spec.expires_at - time.time(), _LEAST_START_SECONDS) * 1000),
            **self._needs(spec),
            "parameters": {"type": "docker", "parameters": container},
        }

    def _needs(self, spec: NodeSpec) -> dict[str, Any]:
        """What a machine must have, by the names that a job and the price list's filters share."""
        options, size, region = self._options, self._template.resources, self._options.region(spec)
        return {
            "cpu_count": size.cpus,
            "gpu_count": size.gpus,
            **({"gpu_name": spec.gpu} if spec.gpu and size.gpus else {}),
            "min_ram_gb": size.memory_gib,
            "min_storage_gb": size.storage_gib,
            "min_vram_gb": options.min_vram_gb if size.gpus else 0,
            **({"allowed_region_codes": [region]} if region else {}),
        }
