"""The package, installed away from the checkout, with no anvil at hand."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.support import ROOT

pytestmark = pytest.mark.install


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path):
    source = f"git+file://{ROOT}"
    if request.param == "wheel":
        run("uv", "build", "--wheel", "--out-dir", tmp_path, ROOT, check=True)
        (source,) = tmp_path.glob("*.whl")
    run("uv", "venv", "--python", sys.executable, tmp_path / "venv", check=True)
    run("uv", "pip", "install", "--compile-bytecode", "--python", tmp_path / "venv", source, check=True)
    return tmp_path / "venv/bin/tidegate"


def test_the_demo_runs_and_fetches_anvil(installed, tmp_path, cache):
    folders = [folder for folder in os.get_exec_path() if not Path(folder, "anvil").exists()]
    env = os.environ | {"PATH": os.pathsep.join(folders), "XDG_CACHE_HOME": str(cache)}
    assert shutil.which("anvil", path=env["PATH"]) is None

    nothing_at_hand = env | {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    refused = run(installed, "demo", "--json", cwd=tmp_path, env=nothing_at_hand)
    assert refused.returncode == 1
    assert "install Node.js, or install Foundry" in refused.stderr

    demo = run(installed, "demo", "--json", cwd=tmp_path, env=env)
    assert demo.returncode == 0, demo.stderr
    summary = json.loads(demo.stdout)
    assert summary["delivered"] == summary["submitted"] > 0
    assert list(cache.glob("tidegate/anvil*"))
