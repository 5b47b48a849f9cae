"""The gas table meets its targets, and the files that quote it are current."""

import pytest

from tests.gas.figures import measure
from tests.gas.report import PAGE, ROWS, files, table
from tests.harness import AnvilChain, World
from tidegate.chain.abi import CONTRACTS

CODE_SIZE_LIMIT = 24_576


@pytest.fixture(scope="module")
def figures():
    return measure()


@pytest.mark.parametrize("key", [key for key, row in ROWS.items() if row.target])
def test_a_figure_meets_its_target(figures, key):
    assert figures[key] <= ROWS[key].target


def test_the_snapshot_and_the_page_are_current(figures):
    assert figures.keys() == ROWS.keys()
    for path, text in files(figures).items():
        assert path.read_text("utf-8") == text, "run `ape run gas`"
    assert table(figures) in PAGE.read_text("utf-8")


def test_each_contract_fits_the_size_limit():
    with AnvilChain() as chain:
        created = [receipt.address for receipt in World(chain).deployment_receipts if receipt.address]
        sizes = {address: len(chain.rpc("eth_getCode", address, "latest")) // 2 - 1 for address in created}
    assert len(sizes) == len(CONTRACTS)
    assert all(0 < size <= CODE_SIZE_LIMIT for size in sizes.values()), sizes
