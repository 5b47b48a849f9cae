"""A gateway's settings file."""

from pathlib import Path

from pydantic import Field

from tidegate.units import Duration
from tidegate.web.handoff import LONGEST_SECONDS
from tidegate.web.outbound import KeeperUrlSettings


class GatewayConfig(KeeperUrlSettings):
    host: str = "127.0.0.1"
    port: int = Field(default=8700, ge=1, le=65535)
    database: Path = Path("gateway.sqlite")
    answer_seconds: Duration = Field(default=14 * 86400, gt=0)
    """How long the answer to a request on chain can be fetched."""
    wait_seconds: Duration = Field(default=30, le=LONGEST_SECONDS)
    """How long a request may wait for a node and a slot."""
    flex_wait_seconds: Duration = Field(default=300, le=LONGEST_SECONDS)
    silence_seconds: Duration = Field(default=300, gt=0, le=LONGEST_SECONDS)
    """How long a node may take over a whole answer, or a stream may stand still."""
    default_max_tokens: int = Field(default=1024, ge=1)
    """For a request that sets no limit."""
    fallbacks: dict[str, str] = {}
    """For a model, the one that answers while it has no node."""
    cors_origins: list[str] = []
    settle_seconds: Duration = Field(default=600, gt=0)
    drain_seconds: Duration = 30
    """After SIGTERM or Ctrl-C, how long open requests get to finish."""
    demand_per_key_minute: int = Field(default=600, ge=1)
    """The most requests of one key that count towards a pool's size in a minute."""
    max_open_requests: int = Field(default=4096, ge=2)
    max_open_megabytes: int = Field(default=256, ge=8)
    """Of request bodies. One key may take half of this, and half of `max_open_requests`."""
