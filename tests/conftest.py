import pytest
from hypothesis.internal.constants_ast import Constants

from tidegate.devnet.stack import local_chain


@pytest.fixture(scope="session", autouse=True)
def _same_examples_in_every_run():
    """Hypothesis draws constants from whichever of our modules are loaded, which depends on the tests that ran before
    in the same process. It has no setting for that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hypothesis.internal.conjecture.providers._get_local_constants", Constants)
        yield


@pytest.fixture
async def local(tmp_path):
    """A new anvil chain."""
    async with local_chain(tmp_path) as started:
        yield started
