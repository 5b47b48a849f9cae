"""Checks the benchmark's measurements against cases with known answers."""

import json
import math

import pytest

from tidegate.scheduling import Limits, SlotScheduler


def test_with_no_flood_utilisation_is_the_load_and_latency_the_service_time(flood):
    run = flood.trial(SlotScheduler(Limits(8)), flood.Workload(1500, load=0.3), seed=0, flood=False)
    trial = flood.run_in_virtual_time(run)
    assert trial.utilisation == pytest.approx(0.3, rel=0.05)
    assert trial.latency.p95 == pytest.approx(math.exp(1.645 * 0.5 - 0.5**2 / 2), rel=0.05)


def test_cancelled_attempts_do_not_count_as_utilisation(flood):
    # With seven slots on loan, every slot is always busy, yet much of that work is thrown away.
    scheduler = SlotScheduler(Limits(8, reserved=7, batch_weight=1), borrow=True)
    trial = flood.run_in_virtual_time(flood.trial(scheduler, flood.Workload(300), seed=0, flood=True))
    assert trial.retries_per_batch_item > 1
    assert trial.utilisation < 0.8


def test_slow_requests_do_not_waste_the_node(flood):
    def run(batch, **settings):
        scheduler = SlotScheduler(Limits(8), borrow=True, **settings)
        return flood.run_in_virtual_time(
            flood.trial(scheduler, flood.Workload(900, request_seconds=10), 0, flood=batch)
        )

    quiet, flooded, impatient = run(False), run(True), run(True, wait_target=2)
    assert flooded.utilisation > impatient.utilisation + 0.08
    assert flooded.latency.p95 < 1.2 * quiet.latency.p95


def test_the_headline_is_borrowing_at_30_percent(flood):
    figures = json.loads(json.dumps(flood.flood_figures(seeds=1, length=40)))
    row = figures["flood_by_load"]["30%"]["borrowing"]
    assert (figures["flood_p95_ratio"], figures["flood_utilisation"]) == (
        row["p95_ratio"],
        row["utilisation"],
    )
