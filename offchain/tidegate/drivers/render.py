"""Rents each node as a job on Dispersed, the Render Network's compute subnet. Experimental: it has no known schema."""

import hashlib
import hmac
import json
import secrets
import time
from collections.abc import Sequence
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, HttpUrl, IPvAnyNetwork, StringConstraints

from tidegate.drivers.api import ApiUrl, PlatformApi, Refused, Reply, Request
from tidegate.drivers.credentials import require_credential
from tidegate.drivers.protocol import CannotDeliver, DriverConfigError, DriverError, NodeSpec, NodeState
from tidegate.drivers.rented import Rental, RentalFailed, RentedDriver, RentedOptions
from tidegate.drivers.template import Image, NodeTemplate

PAGE_SIZE = 50
COMMAND_VARIABLE = "TIDEGATE_COMMAND"
"""Dispersed can't override an image's command, so the image reads it from here, as a JSON list."""
_LISTED = "PENDING,ASSIGNED,RUNNING"
_ENDED = ("COMPLETED", "FAILED", "CANCELLING", "CANCELLED")
"""Any other status, known or not, may still bill."""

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
    max_run_hours: int | None = Field(default=None, ge=1, le=8760)
    """Makes each job a BATCH job that ends after this long. Otherwise a job bills until it is cancelled."""
    give_up_seconds: float = Field(default=300, gt=0, le=3600)
    """How long a job may wait for a machine."""


class _Job(Reply):
    uuid: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9-]{1,64}$")]
    status: str = ""
    title: str | None = None


class _Address(Reply):
    description: str | int | None = None
    hostname: str
    port: int
    protocol: str | None = None
    tls: bool | None = None


class _Run(Reply):
    status: str
    node_urls: list[_Address] | None = None


class _Page(Reply, Generic[T]):
    data: list[T]
    total: int | None = None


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
        super().__init__(options, PlatformApi("Dispersed", options.api_url, authorize, hidden))
        self._options, self._template = options, template

    def preview(self, spec: NodeSpec) -> str:
        return f"POST {self._api.url}/v1/jobs\n{json.dumps(self._job(spec, masked=True), indent=2)}"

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
        return jobs, len(page.data) >= PAGE_SIZE and (page.total is None or (number + 1) * PAGE_SIZE < page.total)

    async def _create(self, spec: NodeSpec) -> str:
        return (
            await self._api.call(_Job, "POST", "/v1/jobs", body=self._job(spec), once=True, hide=[spec.api_key])
        ).uuid

    async def _advance(self, rental: Rental) -> str | None:
        status = await self._status(rental.id)
        if status in _ENDED:
            raise RentalFailed(f"job {rental.id} is {status}")
        if status == "PENDING":
            if rental.node.state == NodeState.STARTING and rental.age > self._options.give_up_seconds:
                raise RentalFailed(f"no machine took job {rental.id}; check the offer's GPU and the node's resources")
            return None
        query = {"filter[job_uuid]": rental.id, "filter[status]": "RUNNING", "limit": PAGE_SIZE}
        for run in (await self._api.call(_Page[_Run], "GET", "/v1/job-runs", query)).data:
            for address in run.node_urls or []:
                if run.status == "RUNNING" and str(address.description) == str(self._template.port):
                    return self._root(address)
        return None

    async def _extend(self, rental: Rental, expires_at: float) -> None:
        """Dispersed has no call that moves a job's end."""

    async def _destroy(self, resource: str) -> None:
        try:
            await self._api.call(Reply, "PUT", f"/v1/jobs/{resource}/cancel", body={"reason": "lease ended"})
        except Refused as error:
            # The answer to a second cancel is not documented, so the job's status decides.
            if error.status != 404 and await self._status(resource) not in _ENDED:
                raise

    async def _status(self, job: str) -> str:
        return (await self._api.call(_Job, "GET", f"/v1/jobs/{job}")).status

    def _root(self, address: _Address) -> str:
        has_tls = address.tls or address.protocol == "https"
        if not (has_tls or self._options.allow_plain_http):
            raise RentalFailed("Dispersed gave the node no TLS; to send it prompts anyway, set allow_plain_http")
        host = f"[{address.hostname}]" if ":" in address.hostname else address.hostname
        return f"{'https' if has_tls else 'http'}://{host}:{address.port}"

    def _job(self, spec: NodeSpec, masked: bool = False) -> dict[str, Any]:
        options, size = self._options, self._template.resources
        command, env = self._template.render_container(spec, masked)
        if command:
            env[COMMAND_VARIABLE] = json.dumps(command)
        if not all(text.isascii() for text in (spec.gpu, *env.values())):
            raise CannotDeliver("the GPU's name and the node's variables must be ASCII for Dispersed's signature")
        ports = [self._template.port, *options.extra_ports]
        container: dict[str, Any] = {"image": self._image, "tag": self._tag, "ports": ports, "env": env}
        if options.allowed_ips:
            container["allowed_ips"] = [str(network) for network in options.allowed_ips]
        return {
            "title": str(spec.tag),
            "task": "BATCH" if options.max_run_hours else "PERSISTENT",
            "max_timeout_run_ms": options.max_run_hours and options.max_run_hours * 3_600_000,
            "cpu_count": size.cpus,
            "gpu_count": size.gpus,
            **({"gpu_name": spec.gpu} if spec.gpu and size.gpus else {}),
            "min_ram_gb": size.memory_gib,
            "min_storage_gb": size.storage_gib,
            "min_vram_gb": options.min_vram_gb if size.gpus else 0,
            "parameters": {"type": "docker", "parameters": container},
        }
