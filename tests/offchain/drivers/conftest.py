import pytest

from tests.offchain.drivers.fakes.devices import ioid  # noqa: F401
from tests.offchain.drivers.fakes.dispersed import KEYS, dispersed_api
from tests.platforms.cluster import plane  # noqa: F401


@pytest.fixture
async def api(monkeypatch):
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)
    async with dispersed_api() as started:
        yield started


@pytest.fixture
async def closing():
    """Closes each driver that it is given, after the test."""
    drivers = []
    yield lambda driver: drivers.append(driver) or driver
    for driver in drivers:
        await driver.close()
