from tests.properties.fuzz import run_batch, unreached
from tests.properties.rig import Tally


def test_the_ten_invariants_hold_in_every_situation():
    """A change to the rules changes every draw, and a rare situation may then need more batches."""
    tally = Tally()
    for number in range(12):
        run_batch(tally, number, runs=10)
        if number >= 2 and not unreached(tally):
            break
    assert not unreached(tally)
