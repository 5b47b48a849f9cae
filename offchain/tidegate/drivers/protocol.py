"""What a keeper asks of a compute platform. Nothing here knows of the chain."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum
from typing import Protocol, Self

from tidegate.errors import TidegateError

# The longest scope with the largest lease makes a name of 62 characters; a DNS label holds 63.
_SCOPE = re.compile(r"[0-9a-f]{1,32}")
_LEASE_LIMIT = 2**64
_NAME = re.compile(rf"tidegate-({_SCOPE.pattern})-(0|[1-9][0-9]{{0,19}})")


class DriverError(TidegateError):
    """The platform call failed. Calling again is safe and may succeed."""


class DriverConfigError(TidegateError, ValueError):
    """The driver's name, options, credentials or template are wrong. Only the operator can fix that."""


class CannotDeliver(DriverError):
    """Raised by `start` when trying again would not help: decline the lease.

    Nothing is left running, unless `list` comes to show it.
    """


@dataclass(frozen=True, order=True)
class NodeTag:
    """Names one lease's node. `scope` stands for one provider in one pool on one chain."""

    scope: str
    lease: int

    def __post_init__(self) -> None:
        if not _SCOPE.fullmatch(self.scope):
            raise ValueError(f"a scope is 1 to 32 lower-case hex digits, not {self.scope!r}")
        if not 0 <= self.lease < _LEASE_LIMIT:
            raise ValueError(f"a lease number is an unsigned 64-bit integer, not {self.lease}")

    def __str__(self) -> str:
        return f"tidegate-{self.scope}-{self.lease}"

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """Invert `str(tag)`. Any other name belongs to someone else and gives None."""
        match = _NAME.fullmatch(name)
        return cls(match[1], int(match[2])) if match and int(match[2]) < _LEASE_LIMIT else None


@dataclass(frozen=True)
class NodeSpec:
    """The node that a lease calls for."""

    tag: NodeTag
    model: str
    slots: int
    gpu: str
    region: str
    api_key: str = field(repr=False)
    expires_at: float
    """Unix time after which the node may stop itself, so that a dead keeper leaves no bill running."""
    dollars_per_hour: Decimal | None = None
    """The lease's rent, and so the most that the node is worth. None if the pool's currency has no dollar rate."""


class NodeState(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    """The platform runs it. Only the node itself can say whether its model has loaded."""
    FAILED = "failed"


@dataclass(frozen=True)
class Node:
    """A node as its platform sees it."""

    tag: NodeTag
    state: NodeState
    url: str | None
    """The server's root, without /v1. Always set while RUNNING."""
    detail: str = ""


class Driver(Protocol):
    """One compute platform. Every call is idempotent, and may raise `DriverError`."""

    async def start(self, spec: NodeSpec) -> None:
        """Ask for the node unless its tag is already listed, in any state. Does not wait for it to load."""

    async def renew(self, spec: NodeSpec) -> None:
        """Move the node's expiry to `spec.expires_at`. Never starts a node."""

    async def stop(self, tag: NodeTag) -> None:
        """End the node and free all that it holds. An unknown tag is not an error."""

    async def list(self, scope: str) -> Sequence[Node]:
        """Every node of the scope that was started and not yet stopped, whichever process started it."""

    def preview(self, spec: NodeSpec) -> str:
        """What `start` would send, with secrets masked. Sends nothing."""

    async def check(self) -> str:
        """Try the credentials without changing anything, and say what was found. An error says what to fix."""

    async def close(self) -> None:
        """Release the driver's own connections. Its nodes keep running."""
