"""What a backtest assumes about the world, and which part of a workload it judges."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tidegate.backtest.state import Array
from tidegate.backtest.workload import DAY, Workload
from tidegate.chain.profiles import ChainProfile
from tidegate.errors import TidegateError
from tidegate.gateway.config import GatewayConfig
from tidegate.keeper.config import KeeperConfig
from tidegate.monitor.program import MonitorConfig
from tidegate.settings import PoolSettings

SIMULATED_SETTINGS: dict[str, Any] = {
    "window": True,
    "scaling": True,
    "serving": True,
    "intake": {"max_waiting", "request_lifetime", "max_jobs", "chunk_size"},
    "leasing": {"start_seconds", "term_seconds", "max_strikes", "max_changes"},
}
"""Those of a pool that a result depends on, as pydantic's `include` takes them."""


@dataclass(frozen=True)
class Conditions:
    lane: Literal["fast", "chain"] = "fast"
    """Which way interactive requests come."""
    start_seconds: float = 600
    block_seconds: float = 2
    decide_seconds: int = 5
    """How often the policy is asked. A monitor asks up to twice a block, which would take long and gain little."""
    wait_target: float = 30
    """A request that waits longer is a miss."""
    allowed_misses: float = 0.01
    """The share of requests that may miss, and of batch inputs that may be late."""
    patience: float = 300
    """When a client gives up. A request on chain waits for its deadline."""
    gateway_wait: float = GatewayConfig().wait_seconds
    """The gateway's `wait_seconds`, after which it turns a request away."""
    keeper_wait_target: float | None = KeeperConfig.model_fields["wait_target"].default
    """The keepers' `wait_target`."""
    probe_timeout: float = MonitorConfig().probe_seconds
    """The monitor's `probe_seconds`."""
    node_life: float = math.inf
    """Mean seconds between a node's failures."""
    failed_starts: float = 0
    """The share of nodes that never start."""
    dollars_per_node_hour: float = 2
    dollars_per_million_gas: float = 0.03
    seed: int = 0

    def as_json(self) -> dict[str, Any]:
        return {name: None if value == math.inf else value for name, value in asdict(self).items()}

    @property
    def fast_lane_patience(self) -> float:
        return min(self.patience, self.gateway_wait)

    @property
    def lease_overhead(self) -> float:
        """A lease opens a block after it is asked for, and serves a block after the first probe that it answers."""
        return 2 * self.block_seconds + self.poll_seconds

    @property
    def poll_seconds(self) -> float:
        return ChainProfile(block_seconds=self.block_seconds).poll_seconds


@dataclass(frozen=True)
class Scenario:
    """Only what happens from `start` to `end` is reported. The hours before it are simulated to warm up."""

    workload: Workload
    pool: PoolSettings
    conditions: Conditions
    start: float
    end: float
    schedule: Sequence[Sequence[int]] = ()
    """`ScalingPolicy.Shift`s. Only Tidegate has them."""

    def __post_init__(self) -> None:
        if self.start >= self.end:
            raise TidegateError(f"the warm-up leaves nothing of a trace of {self.workload.span:,.0f} s")
        if self.conditions.start_seconds >= self.pool.leasing.start_seconds:
            raise TidegateError("no node would start in time: leasing.start_seconds must be longer than --cold-start")

    @property
    def slots(self) -> int:
        return self.pool.scaling.node_slots

    @property
    def probe_every(self) -> float:
        """The monitor probes and renews all leases together, four times a term."""
        return self.pool.leasing.term_seconds / 4

    @property
    def first_second(self) -> int:
        """Earlier demand still reaches the daily profile. A job that is open at `start` is run from its arrival."""
        jobs = self.workload.jobs
        open_since = jobs["arrival"][jobs["deadline"] > self.start].min(initial=self.start)
        return int(max(min(self.start - max(DAY / 8, 4 * self.conditions.start_seconds), open_since), 0))

    @property
    def jobs(self) -> Array:
        """Those that are simulated."""
        jobs = self.workload.jobs
        return jobs[(jobs["arrival"] >= self.first_second) & (jobs["arrival"] < self.end)]


def default_warm_up(workload: Workload, conditions: Conditions) -> float:
    """A day where the trace can spare it, and otherwise two cold starts."""
    return DAY if workload.span >= 4 * DAY else min(2 * conditions.start_seconds, workload.span / 3)
