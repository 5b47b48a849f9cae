"""Rents each node on Akash, through the Console API: a deployment, its bids, a lease, an address."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self

from pydantic import Field, HttpUrl, model_validator

from tidegate.drivers.akash_replies import Balances, BidEntry, BidId, Created, Data, Deployment, Page, RuntimeLimit
from tidegate.drivers.akash_sdl import DENOM, SERVICE, price_per_block, write_sdl
from tidegate.drivers.api import ApiUrl, CallFailed, PlatformApi, Refused, Reply
from tidegate.drivers.credentials import require_credential
from tidegate.drivers.protocol import CannotDeliver, DriverError, NodeSpec
from tidegate.drivers.rented import Rental, RentalFailed, RentedDriver, RentedOptions
from tidegate.drivers.template import NodeTemplate

log = logging.getLogger(__name__)

PAGE_SIZE = 100
LEASE_CALLS = 3
"""How often one bid is accepted, or its manifest sent, before it is given up."""
_DEPOSIT_DOLLARS = 0.5
_MAX_HOURS_PER_CALL, _MAX_HOURS = 48, 8760
_MARGIN_SECONDS = 300
_LIVE_LEASES = ("active", "reclaiming")


class AkashOptions(RentedOptions):
    api_url: ApiUrl = HttpUrl("https://console-api.akash.network")
    providers: tuple[str, ...] = ()
    """If any are named, only their bids are taken."""
    auditors: tuple[str, ...] = ()
    """If any are named, a provider's attributes must be signed by one of them."""
    bid_seconds: float = Field(default=30, ge=0, le=240)
    """How long bids gather before the best is taken. A provider withdraws its bid after five minutes."""
    give_up_seconds: float = Field(default=150, gt=0, le=3600)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.allow_plain_http or self.providers):
            raise ValueError(
                "Akash promises nodes no TLS: name providers whose ingress has a valid certificate, "
                "or set allow_plain_http"
            )
        if self.give_up_seconds <= self.bid_seconds:
            raise ValueError("give_up_seconds must be more than bid_seconds")
        return self


@dataclass
class _Progress:
    """What this process has done about one deployment."""

    manifest: str | None = field(default=None, repr=False)
    accepted: bool = False
    delivered: bool = False
    calls: dict[str, int] = field(default_factory=lambda: defaultdict(int))
    """Lease calls, by provider."""
    runs_until: float = 0.0


class AkashDriver(RentedDriver):
    Options = AkashOptions

    def __init__(self, options: AkashOptions, template: NodeTemplate) -> None:
        template.require_image("akash")
        key = require_credential("AKASH_API_KEY")
        api = PlatformApi("Akash", options.api_url, lambda _: {"x-api-key": key}, [key, *template.secrets().values()])
        # A provider's ingress cuts a reply that stays silent for 60 s.
        super().__init__(options, template, api, always_stream=True)
        self._options = options
        self._progress: dict[str, _Progress] = defaultdict(_Progress)

    def preview(self, spec: NodeSpec) -> str:
        fields = self._creation(spec, masked=True)
        lines = [f"{name}: {value}" for name, value in fields.items()]
        return "\n".join([f"POST {self._api.url}/v1/deployments", *lines])

    async def check(self) -> str:
        try:
            balance = (await self._api.call(Data[Balances], "GET", "/v1/balances")).data.balance / 10**6
        except Refused as error:
            raise DriverError(f"{error}; set AKASH_API_KEY to a key made in Akash Console") from None
        if balance < Decimal(_DEPOSIT_DOLLARS):
            raise DriverError(f"the Akash account holds ${balance:.2f}, less than a deposit; add credit in Console")
        return f"Akash accepts the key, and the account holds ${balance:.2f}"

    async def _page(self, number: int) -> tuple[Sequence[tuple[str, str, bool]], bool]:
        query = {"skip": number * PAGE_SIZE, "limit": PAGE_SIZE}
        page = (await self._api.call(Data[Page], "GET", "/v1/deployments", query)).data
        live = [item for item in page.deployments if item.deployment.state == "active"]
        return [
            (item.name or "", item.deployment.id.dseq, bool(item.leases)) for item in live
        ], page.pagination.has_more

    async def _create(self, spec: NodeSpec) -> str:
        body = {"data": self._creation(spec)}
        reply = await self._api.call(
            Data[Created], "POST", "/v1/deployments", body=body, once=True, hide=[spec.api_key]
        )
        self._progress[reply.data.dseq].manifest = reply.data.manifest
        return reply.data.dseq

    async def _advance(self, rental: Rental) -> str | None:
        found = (await self._api.call(Data[Deployment], "GET", f"/v1/deployments/{rental.id}")).data
        if found.deployment.state != "active":
            raise RentalFailed(f"Akash closed deployment {rental.id}")
        if not found.leases:
            if found.name != str(rental.node.tag):
                raise RentalFailed("this Console keeps no names, so a lost deployment could never be found")
            if rental.spec:
                await self._take_best_bid(rental, rental.spec)
            return None
        lease = next((lease for lease in found.leases if lease.state in _LIVE_LEASES), None)
        if lease is None:
            raise RentalFailed(f"the Akash lease of deployment {rental.id} is {found.leases[-1].state}")
        progress = self._progress[rental.id]
        if service := ((lease.status and lease.status.services) or {}).get(SERVICE):
            progress.delivered = True
            scheme = "http" if self._options.allow_plain_http else "https"
            return f"{scheme}://{service.uris[0]}" if service.available and service.uris else None
        if rental.spec and not progress.delivered:
            if progress.calls[lease.id.provider] < LEASE_CALLS:
                await self._accept(lease.id, rental.spec)
            elif progress.accepted:  # An earlier keeper's node may serve well while Console can't reach its provider.
                raise RentalFailed(f"provider {lease.id.provider} bills, but does not take the manifest")
        return None

    async def _take_best_bid(self, rental: Rental, spec: NodeSpec) -> None:
        if rental.age < self._options.bid_seconds:
            return
        reply = await self._api.call(Data[list[BidEntry]], "GET", "/v1/bids", {"dseq": rental.id})
        bids, ceiling, progress = [entry.bid for entry in reply.data], self._ceiling(spec), self._progress[rental.id]
        acceptable = [
            bid
            for bid in bids
            if (bid.state, bid.price.denom) == ("open", DENOM)
            and bid.price.amount <= ceiling
            and (not self._options.providers or bid.id.provider in self._options.providers)
            and progress.calls[bid.id.provider] < LEASE_CALLS
        ]
        if acceptable:
            if (await self._runtime_limit(rental.id)).hours is None:
                raise RentalFailed("this Console set no runtime limit, so the deployment could bill for ever")
            progress.accepted = True
            await self._accept(min(acceptable, key=lambda bid: bid.price.amount).id, spec)
        elif rental.age > self._options.give_up_seconds:
            cause = f"none of {len(bids)} bids was usable" if bids else "no provider bid"
            raise RentalFailed(f"{cause} at up to {ceiling} {DENOM} a block; check the offer's price, GPU and region")

    async def _accept(self, bid: BidId, spec: NodeSpec) -> None:
        """Make the lease and send its manifest. Where the lease exists, this only sends the manifest again."""
        progress = self._progress[bid.dseq]
        progress.calls[bid.provider] += 1
        # After a lost reply or a restart there is no manifest at hand, and Console uses the one that it recorded.
        body = {"leases": [bid.model_dump()], **({"manifest": progress.manifest} if progress.manifest else {})}
        try:
            await self._api.call(Reply, "POST", "/v1/leases", body=body, once=True, hide=[spec.api_key])
            progress.delivered = True
        except CallFailed as error:
            if error.status in (402, 403) and progress.accepted:
                raise RentalFailed(str(error)) from None
            if error.status == 400 or error.code == "provider_unreachable":
                progress.calls[bid.provider] = LEASE_CALLS
            log.warning("lease %d: %s", spec.tag.lease, error)

    async def _extend(self, rental: Rental, expires_at: float) -> None:
        progress = self._progress[rental.id]
        if progress.runs_until >= expires_at + _MARGIN_SECONDS:
            return
        # Read first, since Console refuses a total that is not higher than the present one.
        limit = await self._runtime_limit(rental.id)
        hours = limit.hours or 0
        ends_at = limit.ends_at.timestamp() if limit.ends_at else time.time() + hours * 3600
        total = min(hours + _hours_from(ends_at, expires_at), _MAX_HOURS)
        if total > hours:
            body = {"data": {"runtimeLimitHours": total}}
            await self._api.call(Reply, "PATCH", f"/v2/deployment-settings/{rental.id}", body=body, once=True)
        elif limit.ends_at:
            progress.runs_until = ends_at

    async def _destroy(self, resource: str) -> None:
        try:
            await self._api.call(Reply, "DELETE", f"/v1/deployments/{resource}")
        except Refused as error:
            if error.status != 404:
                raise
        self._progress.pop(resource, None)

    async def _runtime_limit(self, dseq: str) -> RuntimeLimit:
        return (await self._api.call(Data[RuntimeLimit], "GET", f"/v2/deployment-settings/{dseq}")).data

    def _creation(self, spec: NodeSpec, masked: bool = False) -> dict[str, Any]:
        ceiling, options = self._ceiling(spec), self._options
        if ceiling < 1:
            raise CannotDeliver(f"the price ceiling is less than 1 {DENOM} a block; raise the offer's price")
        return {
            "name": str(spec.tag),
            "deposit": _DEPOSIT_DOLLARS,
            "runtimeLimitHours": max(1, _hours_from(time.time(), spec.expires_at)),
            "sdl": write_sdl(self._template, spec, ceiling, options.region(spec), options.auditors, masked),
        }

    def _ceiling(self, spec: NodeSpec) -> int:
        return price_per_block(self._options.ceiling(spec))


def _hours_from(start: float, expires_at: float) -> int:
    return min(math.ceil((expires_at + _MARGIN_SECONDS - start) / 3600), _MAX_HOURS_PER_CALL)
