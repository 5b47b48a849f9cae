from tests.offchain.drivers.conftest import closing, ioid, plane  # noqa: F401
