"""The gas that a simulated pool's transactions would use, whoever pays for it."""

import numpy as np

from tidegate.backtest.scenario import Scenario
from tidegate.backtest.state import Array, World
from tidegate.gateway.config import GatewayConfig

GAS = {
    "submit": 56_000,
    "exchange": 43_000,  # One `deliverAndClaim`, and below, each ticket that it claims and later delivers.
    "request": 28_500,
    "chunk": 58_000,
    "job": 114_000,
    "report": 54_000,
    "settle": 102_000,
    "attest": 58_000,
    "attest_lease": 3_500,
    "rebalance": 83_000,
    "open": 27_000,
    "release": 33_000,
}
"""Rounded from receipts, to which a test holds them."""
SETTLE_SECONDS = GatewayConfig().settle_seconds


def gas_used(scenario: Scenario, world: World, reports: Array) -> int:
    counts = world.pool[0]["counts"]
    within = np.searchsorted(scenario.workload.arrivals, [scenario.start, scenario.end])
    reports = reports[(reports >= scenario.start) & (reports < scenario.end)]
    fast = scenario.conditions.lane == "fast"
    jobs = scenario.workload.jobs["arrival"]
    rented_seconds = np.minimum(world.fleet, world.pool[0]["step_seconds"]).sum()
    transactions = {
        "submit": 0 if fast else within[1] - within[0],
        "exchange": counts["exchanges"],
        "request": counts["request_claims"],
        "chunk": counts["chunk_claims"],
        "job": ((jobs >= scenario.start) & (jobs < scenario.end)).sum(),
        "report": len(reports) if fast else 0,
        "settle": len(np.unique(reports // SETTLE_SECONDS)) if fast else 0,
        "attest": rented_seconds / scenario.probe_every + counts["activations"],
        "attest_lease": counts["node_seconds"] / scenario.probe_every,
        "rebalance": counts["rebalances"],
        "open": counts["launches"],
        "release": counts["releases"],
    }
    return round(sum(GAS[name] * float(count) for name, count in transactions.items()))
