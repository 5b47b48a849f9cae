"""The settings page has every key with its true default, and the pages name only commands that exist."""

import inspect
import re
import shlex
from typing import get_args

import click
import pytest
from click.testing import CliRunner
from pydantic import BaseModel, TypeAdapter

from tests.docs.pages import HOW_TO, page
from tests.e2e.support import ROOT
from tidegate.chain.profiles import profile_for
from tidegate.cli import main
from tidegate.client import Client
from tidegate.drivers import NodeTemplate
from tidegate.drivers.template import Resources
from tidegate.files import read_file
from tidegate.gateway.config import GatewayConfig
from tidegate.keeper.config import KeeperConfig
from tidegate.monitor.program import MonitorConfig
from tidegate.settings import PoolSettings, Settings
from tidegate.solo import Solo, SoloOffer


def nested(model, prefix=""):
    for key, field in model.model_fields.items():
        kinds = [field.annotation]
        for kind in kinds:
            kinds += get_args(kind)
            if inspect.isclass(kind) and issubclass(kind, BaseModel):
                yield f"`{prefix}{key}`", kind
                yield from nested(kind, f"{prefix}{key}.")


SECTIONS = dict(nested(Settings)) | {"`solo`": Solo, "`solo.offer`": SoloOffer, "The deployment's file": Settings}
SECTIONS |= {"The keeper's file": KeeperConfig, "The monitor's file": MonitorConfig}


def table_under(name, heading):
    """The first one's rows, as lists of cells."""
    text = re.search(rf"(?ms)^#+ {re.escape(heading)}\n.*?^\| ---[^\n]*\n(.*?)(\n\n|\Z)", page(name))[1]
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in text.splitlines()]


@pytest.mark.parametrize("heading", SECTIONS)
def test_a_section_lists_each_key_and_its_default(heading):
    fields = SECTIONS[heading].model_fields
    listed = {key: row[1] for row in table_under("settings", heading) for key in re.findall(r"`(\w+)`", row[0])}
    assert listed.keys() == fields.keys()
    for key, field in fields.items():
        if field.is_required():
            assert listed[key] == "required"
        elif isinstance(field.default, int | float | str) and field.default != "" and heading != "`chain`":
            assert TypeAdapter(field.rebuild_annotation()).validate_python(listed[key].strip("`")) == field.default


@pytest.mark.parametrize(
    ("name", "heading", "keys"),
    [
        ("gateway", "Running one", [*GatewayConfig.model_fields]),
        ("platforms/README", "The node template", [*NodeTemplate.model_fields.keys() - {"preset"}]),
        ("platforms/README", "The node template", [*Resources.model_fields]),
        ("settings", "Commands and the Python client", [*inspect.signature(Client).parameters]),
    ],
)
def test_the_other_tables_list_each_key(name, heading, keys):
    listed = " ".join(row[0] for row in table_under(name, heading))
    assert [key for key in keys if f"`{key}`" not in listed] == []


def test_the_presets_are_as_listed():
    rows = re.findall(r"(?m)^\| (\w+) \| (\d+), (\d+) \| (.*) \|$", page("settings"))
    assert len(rows) == 7
    for name, *ids, cells in rows:
        for found in map(profile_for, map(int, ids)):
            actual = [found.coin, f"{found.block_seconds:g} s", str(found.confirmations), f"{found.log_range:,}"]
            assert (found.name, [*actual, f"{found.max_fee_gwei:,} gwei"]) == (name, cells.split(" | "))


@pytest.mark.parametrize("name", [*HOW_TO, "settings"])
def test_a_page_names_only_real_commands_options_and_files(name):
    for line in re.findall(r"(?m)(?:`|^\$ )tidegate ([^`\n]+)", page(name)):
        command, words = main, shlex.split(line)
        while isinstance(command, click.Group) and words:
            command = command.commands[words.pop(0)]
        assert {word for word in words if word.startswith("--")} <= {o for p in command.params for o in p.opts}, line
    for link in re.findall(r"\]\(([^)#]+)", page(name)):
        assert (ROOT / "docs" / link).exists(), link


def test_what_init_writes_is_valid_and_holds_the_defaults(tmp_path):
    for options in (["pool.yaml"], ["keeper.yaml", "--keeper"]):
        assert CliRunner().invoke(main, ["init", str(tmp_path / options[0]), *options[1:]]).exit_code == 0
    assert read_file(tmp_path / "keeper.yaml", KeeperConfig).node.preset == "vllm"
    (pool,) = read_file(tmp_path / "pool.yaml", Settings).pools
    assert pool.model_dump() == PoolSettings(model=pool.model).model_dump()
