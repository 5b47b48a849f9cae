"""The rules and the verdict of `audit.mutation`."""

from audit.mutation import problems
from audit.mutation_operators import Finder, descendants
from tests.harness.compiler import run_solc

SOURCE = """
contract Sample {
    function clamp(uint256 a, uint256 b) external pure returns (uint256) {
        if (a > b) a -= 1;
        return a;
    }
}
"""


def test_each_rule_applies_wherever_it_can():
    tree = run_solc({"Sample.sol": SOURCE}, {"outputSelection": {"*": {"": ["ast"]}}})["sources"]["Sample.sol"]["ast"]
    sites = Finder("Sample.sol", SOURCE, {node["id"]: node for node in descendants(tree)}).sites(tree)
    assert [[mutant.text for mutant in site.mutants] for site in sites] == [
        ["a >= b", "a <= b", "true", "false"],
        ["a += 1;", "a = 1;", "a -= (1 + 1);"],
        [],
    ]


def verdicts(killed, survived):
    return {f"killed {n}": "a test" for n in range(killed)} | {f"survivor {n}": None for n in range(survived)}


def test_the_run_passes_at_the_target_with_every_survivor_explained():
    assert problems(verdicts(19, 1), {"survivor 0"}) == []


def test_it_fails_below_the_target_and_on_a_missing_or_stale_explanation():
    assert problems(verdicts(18, 1), {"survivor 0"}) == ["fewer than 95% of the mutants were killed"]
    assert problems(verdicts(19, 1), {"killed 0"}) == [
        "no explanation for: survivor 0",
        "explained, but no survivor: killed 0",
    ]
