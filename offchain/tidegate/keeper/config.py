"""A keeper's settings file."""

from typing import Any

from pydantic import Field

from tidegate.addresses import Address
from tidegate.drivers import NodeTemplate
from tidegate.files import Section
from tidegate.units import Duration


class KeeperConfig(Section):
    provider: Address | None = None
    """Whose leases to keep, if the keeper's key is not the provider's own."""
    model: str | None = None
    """Which pool, if the deployment has several."""
    driver: str = "local"
    options: dict[str, Any] = Field(default={}, repr=False)
    node: NodeTemplate
    host: str = "127.0.0.1"
    port: int = Field(default=8701, ge=1, le=65535)
    drain_seconds: Duration = 60
    """After SIGTERM or Ctrl-C, how long requests in hand get to finish."""
    upkeep_seconds: Duration = Field(default=60, gt=0)
    """How often to make the calls that the monitor would, in case it is away."""
    wait_target: float | None = Field(default=None, gt=0)
    """Seconds that an interactive request should wait for a slot at most. By default 2 to 15, as requests take."""
    max_answer_tokens: int = Field(default=4096, ge=1)
    """For requests on chain, whose answers must be ready before their claim lapses."""
    stop_nodes_on_exit: bool = False
    """Otherwise nodes run on, and a restarted keeper takes them over without losing their leases."""
