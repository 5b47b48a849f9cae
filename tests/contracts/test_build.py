"""The Python package matches the Solidity source, and other projects can build on that source."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic.alias_generators import to_snake

from tests.harness.compiler import ROOT
from tidegate.chain import enums

ENUM_SOURCES = {
    "Outcome": "interfaces/IRequestQueue.sol",
    "State": "interfaces/INodeAllocator.sol",
    "Reason": "interfaces/INodeAllocator.sol",
    "Level": "libraries/ScalingPolicy.sol",
    "Signal": "libraries/ScalingPolicy.sol",
    "Cause": "libraries/ScalingPolicy.sol",
}

CONSUMER = """// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;

import {InferenceConsumer} from "tidegate/InferenceConsumer.sol";
import {Oracle} from "tidegate/examples/Oracle.sol";
import {IRequestQueue} from "tidegate/interfaces/IRequestQueue.sol";

contract Poet is InferenceConsumer {
    string public poem;

    constructor(IRequestQueue queue_) InferenceConsumer(queue_) {}

    function write() external payable {
        _ask("Write a haiku.", 100, 200_000);
    }

    function _onAnswer(uint256, string calldata answer) internal override {
        poem = answer;
    }

    function _onFailure(uint256, IRequestQueue.Outcome) internal override {}
}
"""


@pytest.mark.parametrize(
    "name", [name for name in vars(enums) if name[0].isupper() and name not in ("IntEnum", "Role")]
)
def test_an_enum_has_the_members_of_its_solidity_twin_in_order(name):
    source = re.sub("//.*", "", (ROOT / "contracts" / ENUM_SOURCES[name]).read_text("utf-8"))
    members = re.search(rf"enum {name} {{(.*?)}}", source, re.DOTALL)[1].split(",")
    expected = [(to_snake(member.strip()).upper(), value) for value, member in enumerate(members)]
    assert [(member.name, member.value) for member in getattr(enums, name)] == expected


def test_the_admins_role_number_is_the_access_managers(world):
    assert world.read(world.authority.admin_role()) == enums.Role.ADMIN


def test_the_packaged_artifacts_equal_a_fresh_compile():
    # `make test` has just built afresh. Imported here, since importing Ape takes seconds.
    from scripts.artifacts import FOLDER, compiled_artifacts

    packaged = {path.name: path.read_text("utf-8") for path in FOLDER.iterdir()}
    fresh = compiled_artifacts()
    stale = sorted(name for name in packaged | fresh if packaged.get(name) != fresh.get(name))
    assert stale == [], "run `make artifacts`"


def test_ape_sees_every_source(project):
    """It stops looking after 500 files, its own copy of OpenZeppelin included."""
    ours = {path for path in (ROOT / "contracts").rglob("*.sol") if ".cache" not in path.parts}
    assert set(project.sources.paths) == ours


def test_a_consumer_compiles_in_a_separate_foundry_project_with_default_settings(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/Poet.sol").write_text(CONSUMER)
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/tidegate").symlink_to(ROOT / "contracts")
    (tmp_path / "lib/openzeppelin").symlink_to(ROOT / "node_modules/@openzeppelin/contracts")
    (tmp_path / "remappings.txt").write_text("tidegate/=lib/tidegate/\n@openzeppelin/contracts/=lib/openzeppelin/\n")
    solc = json.dumps(str(ROOT / "toolchain/solc.js"))
    (tmp_path / "foundry.toml").write_text(f"[profile.default]\nsolc = {solc}\noffline = true\n")

    forge = Path(sys.executable).with_name("forge")
    build = subprocess.run([forge, "build"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert build.returncode == 0, build.stdout + build.stderr
    for name in ("Poet", "Oracle"):
        assert len(json.loads((tmp_path / f"out/{name}.sol/{name}.json").read_text())["bytecode"]["object"]) > 1000
