import numpy as np

from tidegate.backtest.candidate import default_pool, with_changes
from tidegate.backtest.scenario import Conditions, Scenario
from tidegate.backtest.workload import HOUR, Workload, from_rates


def scenario_for(workload, *, slots=4, start=0, schedule=(), conditions=None, **sections):
    conditions = Conditions(**conditions or {})
    pool = with_changes(default_pool("model", slots, workload, conditions), **sections)
    return Scenario(workload, pool, conditions, start, workload.span, schedule)


def by_the_hour(*nodes):
    """Poisson requests of 20 s that fill this many nodes of 4 slots in each hour."""
    return from_rates("test", np.array(nodes) * 4 / 20, HOUR, 20)


def exactly(arrivals, span, seconds=20):
    count = len(arrivals)
    return Workload("test", span, np.array(arrivals, "f8"), np.full(count, seconds, "f4"), np.full(count, 1000, "i4"))


def fleet_at(scenario, result, time):
    return round(result.fleet[int((time - scenario.start) / (scenario.end - scenario.start) * len(result.fleet))], 6)


def outlasting_their_claims(scenario):
    """The share of requests that no fleet could serve on chain."""
    return (scenario.workload.seconds > scenario.pool.serving.claim_seconds).mean()
