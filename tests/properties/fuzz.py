"""Runs the state machine. `python -m tests.properties.fuzz` is the long run behind `make fuzz`."""

import time

import click
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.properties.machine import PoolMachine
from tests.properties.rig import Tally

TOKENS = (None, "TestToken")
SITUATIONS = {
    *(f"{kind} {end}" for kind in ("request", "chunk") for end in ("delivered", "refused", "unavailable")),
    *(f"{kind} {end}" for kind in ("request", "chunk") for end in ("expired", "abandoned", "retried")),
    *(f"lease ended: {reason}" for reason in ("cancelled", "drained", "expired")),
    *(f"lease ended: {reason}" for reason in ("missed_start", "declined", "unhealthy")),
    *(f"fleet short: {cause}" for cause in ("offers", "budget", "ceiling")),
    "batch held to its quota",
    "batch kept out of reserved slots",
    "batch won a weighted turn",
    "callback failed",
    "callback ran",
    "channel charged",
    "chunk served in part",
    "claim held up by dead entries",
    "client re-entered",
    "demand forecast",
    "ended under earlier prices",
    "interactive went before batch",
    "job cancelled",
    "lease full",
    "lease too small",
    "provider slashed",
    "renewal could not be paid",
    "rent paid from fees",
    "ring came round to a held request",
    "ring came round to a waiting request",
    "token re-entered",
}
"""An invariant means little until the runs have been where it could break."""


def run_batch(tally, number, runs, shrink=True):
    """Even batches pay in the native coin, and odd ones in a token."""
    options = settings(
        max_examples=runs,
        stateful_step_count=100,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
    )

    @seed(number)
    def machine():
        return PoolMachine(tally, TOKENS[number % 2])

    run_state_machine_as_test(machine, settings=options)


def unreached(tally):
    return sorted(situation for situation in SITUATIONS if not tally.seen[situation])


@click.command()
@click.option("--calls", default=1_000_000, show_default=True, help="Transactions that must succeed.")
@click.option("--seed", "first", default=1000, show_default=True, help="The first batch's seed.")
@click.option("--minutes", default=60, show_default=True, help="Fail if the calls take longer than this.")
@click.option("--shrink", is_flag=True, help="Spend up to five minutes making a failing run shorter.")
def main(calls, first, minutes, shrink):
    """Check the ten invariants until enough transactions have succeeded."""
    tally, number, began = Tally(), first, time.monotonic()
    while tally.calls.total() < calls and time.monotonic() - began < minutes * 60:
        run_batch(tally, number, runs=100, shrink=shrink)
        click.echo(f"seed {number}: {tally.calls.total():,} calls in {time.monotonic() - began:.0f} s")
        number += 1
    for title, counts in (("Situations", tally.seen), ("Reverts", tally.refusals), ("Calls", tally.calls)):
        click.echo(f"\n{title}")
        for name, count in counts.most_common():
            click.echo(f"{count:>12,}  {name}")
    if tally.calls.total() < calls:
        raise click.ClickException(f"only {tally.calls.total():,} of {calls:,} calls succeeded")
    if missing := unreached(tally):
        raise click.ClickException(f"never reached: {', '.join(missing)}")
    click.echo(f"\n{tally.calls.total():,} calls succeeded and {tally.refusals.total():,} reverted as they may.")


if __name__ == "__main__":
    main()
