import pytest

from tidegate.devnet.stack import local_chain


@pytest.fixture
async def local(tmp_path):
    """A new anvil chain."""
    async with local_chain(tmp_path) as started:
        yield started
