"""Each test deploys for itself, which takes milliseconds and lets a mutated constructor show."""

import pytest

from tests.contracts.support import deploy


@pytest.fixture
def world():
    return deploy()


@pytest.fixture
def token_world():
    return deploy(token="TestToken")


@pytest.fixture(params=[None, "TestToken"], ids=["native", "token"])
def each_world(request):
    """Once in the native coin, and once in a 6-decimal token."""
    return deploy(token=request.param)
