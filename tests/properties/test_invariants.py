from tests.properties.fuzz import run_batch, unreached
from tests.properties.rig import Tally


def test_the_ten_invariants_hold_in_every_situation():
    """Hypothesis mixes in constants from whatever code is loaded, so a rare situation may need more batches."""
    tally = Tally()
    for number in range(12):
        run_batch(tally, number, runs=10)
        if number >= 2 and not unreached(tally):
            break
    assert not unreached(tally)
