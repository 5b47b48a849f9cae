"""What a backtest assumes about the world, and which part of a workload it judges."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from tidegate.backtest.state import Array
from tidegate.backtest.workload import DAY, Workload
from tidegate.chain.profiles import ChainProfile
from tidegate.errors import TidegateError
from tidegate.settings import PoolSettings


@dataclass(frozen=True)
class Conditions:
    lane: Literal["fast", "chain"] = "fast"
    """Which way interactive requests come."""
    start_seconds: float = 600
    block_seconds: float = 2
    decide_seconds: int = 5
    """How often the policy is asked. A monitor asks up to twice a block, which would take long and gain little."""
    wait_target: float = 30
    """A request that waits longer is a miss. Keepers are taken to have the same `wait_target`."""
    allowed_misses: float = 0.01
    """The share of requests that may miss, and of batch inputs that may be late."""
    patience: float = 300
    """When a client gives up, and the gateway's `wait_seconds`. A request on chain waits for its deadline."""
    node_life: float = math.inf
    """Mean seconds between a node's failures."""
    failed_starts: float = 0
    """The share of nodes that never start."""
    dollars_per_node_hour: float = 2
    dollars_per_million_gas: float = 0.03
    seed: int = 0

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
