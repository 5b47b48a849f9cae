import pytest

from tidegate.drivers import DriverConfigError, load_driver, standin_template

PLUGIN = """
from tidegate.drivers import DriverOptions

class Cloud:
    class Options(DriverOptions):
        account: int

    def __init__(self, options, template):
        self.given = options.account, template
"""


@pytest.fixture
def cloud_package(tmp_path, monkeypatch):
    (tmp_path / "cloud_driver.py").write_text(PLUGIN)
    metadata = tmp_path / "cloud_driver-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: cloud-driver\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[tidegate.drivers]\ncloud = cloud_driver:Cloud\n")
    monkeypatch.syspath_prepend(tmp_path)


def test_another_package_can_supply_a_driver(cloud_package):
    assert load_driver("cloud", {"account": "7"}, standin_template()).given == (7, standin_template())


def test_an_unknown_name_lists_the_installed_drivers(cloud_package):
    with pytest.raises(DriverConfigError, match=r"unknown driver 'clod'; installed: .*cloud, .*local"):
        load_driver("clod", {}, standin_template())


def test_bad_options_are_all_named_and_never_quoted(cloud_package):
    with pytest.raises(DriverConfigError, match=r"account: .*; token: .*its options are account") as refusal:
        load_driver("cloud", {"account": "secret", "token": "secret"}, standin_template())
    assert "secret" not in str(refusal.value)
