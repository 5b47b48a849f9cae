"""`python -m audit.mutation`: mutation testing of the contracts against the examples in tests/contracts.

Every mutant that the rules in `mutation_operators` give is run; none is sampled or left out. The command fails if
fewer than 95% are killed, or if `mutation_survivors.toml` does not explain exactly those that survive. A survivor
counts against the score even when it can't change behaviour.
"""

import json
import sys
import tomllib
from collections import Counter
from pathlib import Path

import click
import pytest

from audit.mutation_build import build
from audit.mutation_runner import Runner
from tests.harness.compiler import ROOT

TARGET = 0.95
EXPLANATIONS = Path(__file__).with_name("mutation_survivors.toml")
RESULT = Path(__file__).with_name("mutation_result.json")
# The examples that deploy on pyrevm. The switched build is too large for anvil.
TESTS = [
    str(path)
    for path in sorted(ROOT.glob("tests/contracts/test_*.py"))
    if "from tests.contracts.support import" in path.read_text("utf-8")
]
OPTIONS = ["-qq", "--capture=no", "-p", "no:ape_test", "-p", "no:cacheprovider"]


def problems(killers: dict[str, str | None], explained: set[str]) -> list[str]:
    survivors = {name for name, killer in killers.items() if killer is None}
    found = [f"no explanation for: {name}" for name in sorted(survivors - explained)]
    found += [f"explained, but no survivor: {name}" for name in sorted(explained - survivors)]
    if len(killers) - len(survivors) < TARGET * len(killers):
        found.append(f"fewer than {TARGET:.0%} of the mutants were killed")
    return found


def summary(killers: dict[str, str | None]) -> dict[str, object]:
    total = Counter(name.partition(".")[0] for name in killers)
    killed = Counter(name.partition(".")[0] for name, killer in killers.items() if killer)
    return {
        "mutants": total.total(),
        "killed": killed.total(),
        "killed_percent": round(100 * killed.total() / total.total(), 2),
        "by_file": {file: f"{killed[file]} of {total[file]}" for file in sorted(total)},
    }


@click.command(help=__doc__)
@click.option("--only", default="", help="Try just the mutants whose name holds this text, and judge nothing.")
def main(only: str) -> None:
    compiled = build()
    runner = Runner(compiled, only)
    if pytest.main([*TESTS, *OPTIONS], plugins=[runner]):
        sys.exit("the run did not finish")
    if not runner.killers:
        sys.exit(f"no mutant's name holds {only!r}")

    result = {"tests": runner.tests, "not_compiling": compiled.not_compiling} | summary(runner.killers)
    click.echo("{killed} of {mutants} mutants killed ({killed_percent}%)".format_map(result))
    click.echo(f"{runner.timed_out} of those by a test that did not end")
    if only:
        return
    RESULT.write_text(json.dumps(result, indent=2) + "\n", encoding="utf-8")
    groups = tomllib.loads(EXPLANATIONS.read_text("utf-8"))["survivors"]
    if found := problems(runner.killers, {name for group in groups if group["why"] for name in group["mutants"]}):
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
