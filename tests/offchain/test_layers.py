import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tidegate

PACKAGE = Path(tidegate.__file__).parent


def imports(folder):
    """(file, module) for each absolute import."""
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield path, node.module


def test_only_the_chain_package_talks_to_web3():
    users = {path.relative_to(PACKAGE).parts[0] for path, module in imports(PACKAGE) if module.split(".")[0] == "web3"}
    assert users == {"chain"}


@pytest.mark.parametrize(
    ("package", "barred"), [("drivers", ("tidegate.chain", "tidegate.settings")), ("scheduling", "tidegate")]
)
def test_a_package_keeps_to_its_layer(package, barred):
    found = list(imports(PACKAGE / package))
    assert found
    assert [(path.name, module) for path, module in found if module.startswith(barred)] == []


def test_help_loads_nothing_heavy():
    code = (
        "import sys, tidegate.cli; print(*{'web3', 'eth_abi', 'aiohttp', 'pydantic', 'ape', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
