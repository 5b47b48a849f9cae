"""The parts of the Akash Console's replies that the driver reads."""

from decimal import Decimal
from typing import Annotated, Generic, TypeVar

from pydantic import AwareDatetime, Field, StringConstraints

from tidegate.drivers.api import Reply

T = TypeVar("T")
Dseq = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,20}$")]


class Data(Reply, Generic[T]):
    data: T


class Created(Reply):
    dseq: Dseq
    manifest: str | None = Field(default=None, repr=False)


class BidId(Reply):
    """Also the id of the lease that the bid becomes."""

    dseq: Dseq
    gseq: int
    oseq: int
    provider: str


class Coin(Reply):
    denom: str
    amount: Decimal


class Bid(Reply):
    id: BidId
    state: str
    price: Coin


class BidEntry(Reply):
    bid: Bid


class Service(Reply):
    available: int = 0
    uris: list[str] | None = None


class Status(Reply):
    services: dict[str, Service] | None = None


class Lease(Reply):
    id: BidId
    state: str
    status: Status | None = None
    """None if Console could not reach the provider, which does not mean that the lease has ended."""


class DeploymentId(Reply):
    dseq: Dseq


class Header(Reply):
    id: DeploymentId
    state: str


class Deployment(Reply):
    deployment: Header
    leases: list[Lease]
    name: str | None = None


class Pagination(Reply):
    has_more: bool = Field(alias="hasMore")


class Page(Reply):
    deployments: list[Deployment]
    pagination: Pagination


class RuntimeLimit(Reply):
    hours: int | None = Field(default=None, alias="runtimeLimitHours")
    ends_at: AwareDatetime | None = Field(default=None, alias="runtimeEndsAt")
    """None until the lease has started."""


class Balances(Reply):
    balance: Decimal
