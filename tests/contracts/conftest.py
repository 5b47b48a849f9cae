import pytest

from tests.contracts.support import deploy


@pytest.fixture(scope="session")
def deployed_with_coin():
    return deploy()


@pytest.fixture(scope="session")
def deployed_with_token():
    return deploy(token="TestToken")


@pytest.fixture
def world(deployed_with_coin):
    with deployed_with_coin.chain.isolated():
        yield deployed_with_coin


@pytest.fixture
def token_world(deployed_with_token):
    with deployed_with_token.chain.isolated():
        yield deployed_with_token


@pytest.fixture(params=["coin", "token"])
def each_world(request):
    """Once in the native coin, and once in a 6-decimal token."""
    deployed = request.getfixturevalue(f"deployed_with_{request.param}")
    with deployed.chain.isolated():
        yield deployed
