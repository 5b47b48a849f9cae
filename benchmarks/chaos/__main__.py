"""`make chaos` writes benchmarks/chaos.json. `--short` only prints, and is what CI runs."""

import json
import tempfile
from pathlib import Path

import click

from benchmarks.chaos.run import FULL, SHORT, run_chaos
from tidegate.cli.running import run

MUST_BE_ZERO = ("lost_requests", "double_charges", "uncharged_answers", "leaked_nodes", "unaccounted_wei")
AT_LEAST = {"faults": 200, "fewest_hits_of_a_kind": 5, "requests": 10_000, "delivered_share": 0.99}


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--short", is_flag=True, help="One fault of each kind.")
@click.option("--logs", type=click.Path(path_type=Path), help="A new folder in which to keep the programs' logs.")
def main(seed: int, short: bool, logs: Path | None) -> None:
    with tempfile.TemporaryDirectory(prefix="tidegate-chaos-") as scratch:
        if logs:
            logs.mkdir()
        figures = run(run_chaos((logs or Path(scratch)).resolve(), SHORT if short else FULL, seed))
    text = json.dumps(figures, indent=2) + "\n"
    click.echo(text)
    if not short:
        Path(__file__).parent.with_name("chaos.json").write_text(text)
    least = {"delivered_share": 0.9, "faults": 14} if short else AT_LEAST
    missed = [name for name in MUST_BE_ZERO if figures[name]] + [n for n, floor in least.items() if figures[n] < floor]
    if missed:
        raise click.ClickException(f"missed: {', '.join(missed)}")


main()
