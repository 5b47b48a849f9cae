import pytest

from tests.offchain.drivers.fakes.devices import ioid  # noqa: F401
from tests.platforms.cluster import plane  # noqa: F401


@pytest.fixture
async def closing():
    """Closes each driver that it is given, after the test."""
    drivers = []
    yield lambda driver: drivers.append(driver) or driver
    for driver in drivers:
        await driver.close()
