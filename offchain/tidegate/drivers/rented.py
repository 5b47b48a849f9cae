"""What the marketplaces share: a create call that is not safe to repeat, and nodes on strangers' machines."""

import asyncio
import logging
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from weakref import WeakValueDictionary

from pydantic import Field

from tidegate.drivers.api import CallFailed, PlatformApi, Unanswered
from tidegate.drivers.loading import DriverOptions
from tidegate.drivers.polling import PollTimer
from tidegate.drivers.protocol import CannotDeliver, DriverError, Node, NodeSpec, NodeState, NodeTag
from tidegate.drivers.relay import Relay
from tidegate.drivers.template import NodeTemplate
from tidegate.retrying import gather_all, retrying
from tidegate.web.outbound import UnsafeUrl, UrlPolicy

log = logging.getLogger(__name__)

MAX_PAGES = 200
HAND_OVER_SECONDS = 1800
"""A successor is rented this long before a resource's fixed end. Both bill only until the successor is ready."""
SUCCESSOR_RETRY_SECONDS = 180


class RentedOptions(DriverOptions):
    max_dollars_per_hour: Decimal | None = Field(default=None, gt=0)
    any_region: bool = False
    """Otherwise a node must be in exactly the offer's region, if it names one."""
    allow_plain_http: bool = False
    """Allows nodes without TLS, which exposes prompts and the node's key to the network."""
    allow_private_nodes: bool = False
    """Lets a host name an address inside the keeper's own network as its node's."""
    poll_seconds: float = Field(default=7, ge=0, le=60)
    """The platform is asked about its nodes no more often than this."""

    def ceiling(self, spec: NodeSpec) -> Decimal:
        """In dollars an hour: the lower of the lease's rent and `max_dollars_per_hour`."""
        limits = [limit for limit in (spec.dollars_per_hour, self.max_dollars_per_hour) if limit is not None]
        if ceiling := min(limits, default=None):
            return ceiling
        raise CannotDeliver(
            "no price ceiling: the offer must charge, and without a dollar rate set max_dollars_per_hour"
        )

    def region(self, spec: NodeSpec) -> str:
        return "" if self.any_region else spec.region


class RentalFailed(Exception):
    """The node will not come, or has gone. The message says why."""


@dataclass
class Rental:
    """One resource on the platform. Nothing here is needed to find it again after a restart."""

    id: str
    node: Node
    spec: NodeSpec | None = None
    """None unless the keeper has said that it wants the node."""
    known_since: float = field(default_factory=time.monotonic)
    root: str | None = None
    """Set once requests go to it."""
    ends_at: float = math.inf
    """Unix time at which the platform ends it, if that can't be moved."""
    second: "Rental | None" = None
    """Another resource of the same name: its successor, its predecessor, or one left by a lost reply."""
    asked_for_successor_at: float = -math.inf

    @property
    def age(self) -> float:
        return time.monotonic() - self.known_since


class RentedDriver(ABC):
    """Each resource is named by its tag. Once seen, it is read by its id, since a paged list can lag or skip."""

    def __init__(
        self, options: RentedOptions, template: NodeTemplate, api: PlatformApi, always_stream: bool = False
    ) -> None:
        self._template, self._api, self._timer = template, api, PollTimer(options.poll_seconds)
        self._relay = Relay(UrlPolicy(options.allow_plain_http, options.allow_private_nodes), always_stream)
        self._rentals: dict[NodeTag, Rental] = {}
        self._ended: deque[str] = deque(maxlen=4096)
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    @abstractmethod
    async def _page(self, number: int) -> tuple[Sequence[tuple[str, str, bool]], bool]:
        """From page 0: each live resource's name, id and whether it runs yet; and whether more pages follow."""

    @abstractmethod
    async def _create(self, spec: NodeSpec) -> str:
        """Ask once for the resource, and return its id."""

    @abstractmethod
    async def _advance(self, rental: Rental) -> str | None:
        """Take the next step towards a running node, and return its address if it has one. Raises `RentalFailed`."""

    @abstractmethod
    async def _extend(self, rental: Rental, expires_at: float) -> None:
        """Keep the platform from ending the resource before `expires_at`."""

    @abstractmethod
    async def _destroy(self, resource: str) -> None:
        """End the resource's bill. It may have ended already."""

    async def start(self, spec: NodeSpec) -> None:
        async def attempt() -> None:
            await self._survey(spec.tag.scope)  # finds the resource if an earlier reply was lost
            if spec.tag not in self._rentals:
                await self._adopt(spec.tag, await self._create(spec))
            self._rentals[spec.tag].spec = spec

        async with self._lock(spec.tag):
            try:
                await retrying(Unanswered, attempts=3)(attempt)
            except CallFailed as error:
                # If a create took effect unseen, a later list shows its resource, which the keeper then stops.
                raise CannotDeliver(str(error)) from None
            except asyncio.CancelledError:
                self._timer.expire(spec.tag.scope)  # A keeper that is leaving lists just once more.
                raise

    async def renew(self, spec: NodeSpec) -> None:
        async with self._lock(spec.tag):
            if spec.tag not in self._rentals:
                await self._survey(spec.tag.scope)
            rental = self._rentals.get(spec.tag)
            if rental and rental.node.state != NodeState.FAILED:
                rental.spec = spec
                await self._extend(rental, spec.expires_at)

    async def stop(self, tag: NodeTag) -> None:
        async with self._lock(tag):
            if tag not in self._rentals:
                await self._survey(tag.scope)
            if rental := self._rentals.get(tag):
                rental.spec = None  # If it can't be ended, it must at least get no successor.
                await gather_all(self._end(each.id) for each in (rental, rental.second) if each)
                del self._rentals[tag]
                self._relay.forget(tag)

    async def list(self, scope: str) -> Sequence[Node]:
        async with self._lock("listing"):
            if self._timer.is_due(scope):
                await self._relay.open()
                try:
                    await self._survey(scope)
                except Unanswered as error:
                    # The keeper stops and renews only what is listed, and those calls may still work.
                    if not any(tag.scope == scope for tag in self._rentals):
                        raise
                    log.warning("going on with the nodes already known: %s", error)
                await asyncio.gather(*(self._refresh(tag) for tag in tuple(self._rentals) if tag.scope == scope))
                self._timer.polled(scope)
        return [rental.node for tag, rental in sorted(self._rentals.items()) if tag.scope == scope]

    async def close(self) -> None:
        await self._relay.close()
        await self._api.close()

    async def _survey(self, scope: str) -> None:
        found: list[tuple[bool, NodeTag, str]] = []
        for number in range(MAX_PAGES):
            resources, more = await self._page(number)
            for name, resource, runs in resources:
                if (tag := NodeTag.parse(name)) and tag.scope == scope:
                    found.append((not runs, tag, resource))
            if not more:
                break
        else:
            raise DriverError(f"the account has more than {MAX_PAGES} pages of live resources")
        # Of two with one name, the one that runs is kept, or else the one that is listed first.
        for _, tag, resource in sorted(found, key=lambda entry: entry[0]):
            await self._adopt(tag, resource)

    async def _adopt(self, tag: NodeTag, resource: str) -> None:
        if resource in self._ended:
            return
        found = Rental(resource, Node(tag, NodeState.STARTING, None))
        rental = self._rentals.setdefault(tag, found)
        if rental.id != resource:
            rental.second = rental.second or found
            if rental.second.id != resource:
                log.warning("lease %d: ending %s, a further node left by a lost reply", tag.lease, resource)
                await self._end_or_warn(resource)

    async def _refresh(self, tag: NodeTag) -> None:
        async with self._lock(tag):
            rental = self._rentals.get(tag)
            if rental is None:
                return
            if _is_ending(rental):
                rental = self._rentals[tag] = await self._hand_over(rental)
            if rental.node.state != NodeState.FAILED:
                try:
                    if root := await self._advance(rental):
                        self._route(rental, root)
                except (RentalFailed, UnsafeUrl) as error:
                    rental.node = Node(tag, NodeState.FAILED, None, str(error))
                except CallFailed as error:
                    log.warning("lease %d: no news of its node: %s", tag.lease, error)
            # At once, so that the bill does not depend on the keeper getting its decline on chain.
            if rental.node.state == NodeState.FAILED:
                await self._end_or_warn(rental.id)
            second = rental.second
            if second and not _is_ending(rental) and not (second.root and self._relay.is_using(second.root)):
                log.info("lease %d: ending %s, which %s replaces", tag.lease, second.id, rental.id)
                rental.second = None if await self._end_or_warn(second.id) else second

    async def _hand_over(self, rental: Rental) -> Rental:
        """Take the next step towards a successor, so that the lease outlives the resource. Returns the one to use."""
        spec, successor, health = rental.spec, rental.second, self._template.health_path
        if spec is None:
            return rental
        try:
            if successor is None:
                if time.monotonic() > rental.asked_for_successor_at + SUCCESSOR_RETRY_SECONDS:
                    rental.asked_for_successor_at = time.monotonic()
                    await self._adopt(spec.tag, await self._create(replace(spec, expires_at=rental.ends_at)))
            elif (root := await self._advance(successor)) and await self._relay.is_ready(root, health, spec.api_key):
                if successor.ends_at <= rental.ends_at:
                    raise RentalFailed(f"{successor.id} ends no later")
                self._route(successor, root)
                successor.spec, successor.second, rental.second = spec, rental, None
                return successor
        except (RentalFailed, UnsafeUrl, CannotDeliver, CallFailed) as error:
            log.warning("lease %d: %s ends soon, and has no successor yet: %s", spec.tag.lease, rental.id, error)
            if successor and not isinstance(error, CallFailed) and await self._end_or_warn(successor.id):
                rental.second = None
        return rental

    def _route(self, rental: Rental, root: str) -> None:
        tag = rental.node.tag
        rental.node, rental.root = Node(tag, NodeState.RUNNING, self._relay.route(tag, root), f"at {root}"), root

    async def _end(self, resource: str) -> None:
        if resource not in self._ended:
            await self._destroy(resource)
            self._ended.append(resource)

    async def _end_or_warn(self, resource: str) -> bool:
        try:
            await self._end(resource)
        except CallFailed as error:
            log.warning("%s could not be ended yet, and may still bill: %s", resource, error)
        return resource in self._ended

    def _lock(self, subject: object) -> asyncio.Lock:
        return self._locks.setdefault(subject, asyncio.Lock())


def _is_ending(rental: Rental) -> bool:
    return rental.node.state == NodeState.RUNNING and time.time() > rental.ends_at - HAND_OVER_SECONDS
