"""`make audit` must fail when its tools find something."""

import pytest

from audit.analysis import halmos_problems, slither_problems


def finding(check, contract, function):
    parent = {"name": function, "type_specific_fields": {"parent": {"name": contract}}}
    variable = {"name": "total", "type_specific_fields": {"parent": parent}}
    return {"check": check, "description": "", "elements": [variable]}


def test_an_explanation_covers_only_its_own_check_and_sites():
    explanations = [{"check": "reentrancy-eth", "sites": ["Funds.withdraw"], "why": "It comes last."}]
    known = finding("reentrancy-eth", "Funds", "withdraw")
    assert slither_problems([known], explanations) == []
    for new in (finding("reentrancy-eth", "Funds", "_send"), finding("tx-origin", "Funds", "withdraw")):
        (problem,) = slither_problems([known, new], explanations)
        assert problem.startswith("unexplained")
    assert slither_problems([], explanations) == ["explained, but not found: reentrancy-eth in Funds.withdraw"]


@pytest.mark.parametrize(
    ("name", "exitcode", "cut_loops", "proved"),
    [("check_a()", 0, 0, True), ("check_a()", 1, 0, False), ("check_a()", 0, 1, False), ("check_b()", 0, 0, False)],
)
def test_a_proof_counts_only_if_it_ran_and_passed_on_every_path(name, exitcode, cut_loops, proved):
    report = {"test_results": {"Proofs": [{"name": name, "exitcode": exitcode, "num_bounded_loops": cut_loops}]}}
    assert halmos_problems(report, ["check_a"]) == ([] if proved else ["not proved: check_a"])
