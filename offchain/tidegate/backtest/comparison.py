"""Runs Tidegate and its rivals over one scenario."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from tidegate.backtest.candidate import ThresholdPreset, Tidegate, rate_nodes
from tidegate.backtest.rivals import Clairvoyant, FixedFleet, Hpa, Kpa
from tidegate.backtest.scenario import SIMULATED_SETTINGS, Scenario
from tidegate.backtest.tuning import Trial, Tuner
from tidegate.settings import PoolSettings, Shift

TIDEGATE, THRESHOLD = "tidegate", "threshold"


@dataclass(frozen=True)
class Comparison:
    scenario: Scenario
    """The part that is reported."""
    tuned_on: Scenario | None
    settings: PoolSettings
    """Tidegate's, as reported."""
    chosen: dict[str, Trial]
    trials: dict[str, list[Trial]]
    """Every run of each policy on the reported part."""

    def as_json(self) -> dict[str, Any]:
        scenario, tuned_on = self.scenario, self.tuned_on
        return {
            "trace": scenario.workload.name,
            "reported_seconds": [scenario.start, scenario.end],
            "tuned_seconds": tuned_on and [tuned_on.start, tuned_on.end],
            "conditions": scenario.conditions.as_json(),
            "settings": self.settings.model_dump(mode="json", include=SIMULATED_SETTINGS),
            "policies": {
                name: trial.result.as_json()
                | {"meets_target": trial.result.worst_share <= scenario.conditions.allowed_misses}
                | {"choices": choices(trial.policy)}
                for name, trial in self.chosen.items()
            },
        }


def choices(policy: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(policy).items() if value is not None}


def halves(scenario: Scenario) -> tuple[Scenario, Scenario]:
    middle = (scenario.start + scenario.end) / 2
    return replace(scenario, end=middle), replace(scenario, start=middle)


def compare(scenario: Scenario, tune: bool, sweep: bool, tell: Callable[[str], None]) -> Comparison:
    """With `tune`, each policy is tuned on the first half and reported on the second. Without it, Tidegate runs as
    it is set, and each rival has its default windows and the least headroom that meets the target.

    `sweep` adds runs with other headrooms, for a picture of cost against misses.
    """
    least = min(scenario.pool.scaling.min_nodes, 1)
    policies: dict[str, Any] = {
        TIDEGATE: Tidegate(),
        "fixed": FixedFleet(),
        THRESHOLD: ThresholdPreset(),
        "hpa": Hpa(min_nodes=least if tune else 1),
        # With no scale-down delay, the search would rule out KPA's rate metric too soon.
        "kpa": Kpa(min_nodes=least, hold=600) if tune else Kpa(),
        "clairvoyant": Clairvoyant(tidegate_scheduler=not len(scenario.workload.jobs)),
    }
    first, reported = None, scenario
    if tune:
        first, reported = halves(replace(scenario, pool=rate_nodes(scenario.pool, scenario.workload)))
    chosen, trials = {}, {}
    for name, policy in policies.items():
        tell(name)
        tuner = Tuner(reported)
        if first and name != THRESHOLD:
            chosen[name] = tuner.run(Tuner(first, quickly=True).tune(policy).policy)
        else:
            chosen[name] = tuner.run(policy) if name in (TIDEGATE, THRESHOLD) else tuner.fit(policy)
        if sweep and name != THRESHOLD:
            headroom = chosen[name].policy.headroom
            capacity = 1 + (scenario.pool.scaling.headroom_bps / 10_000 if headroom is None else headroom)
            for factor in (0.8, 0.9, 1.15):
                tuner.run(replace(chosen[name].policy, headroom=min(capacity * factor - 1, 2)))
        trials[name] = list(tuner.trials.values())
    settings = chosen[TIDEGATE].policy.settings(reported.pool)
    if scenario.schedule:
        # A headroom that was tuned beside these shifts holds only with them.
        settings = settings.model_copy(update={"schedule": [Shift.unpack(*shift) for shift in scenario.schedule]})
    return Comparison(reported, first, settings, chosen, trials)
