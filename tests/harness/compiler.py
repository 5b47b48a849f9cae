"""Compiles test-only Solidity, once for each version of the sources, and swaps the product's bytecode."""

import hashlib
import json
import os
import posixpath
import re
import subprocess
from functools import cache
from pathlib import Path

from filelock import FileLock

from tidegate.chain.abi import Artifact, artifact

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = Path(__file__).resolve().parent / "solidity"
CACHE = ROOT / ".build" / "harness"
SETTINGS = {"evmVersion": "cancun", "viaIR": True, "optimizer": {"enabled": True, "runs": 200}}

_IMPORT = re.compile(r'^import\b[^"]*"([^"]+)"', re.MULTILINE)
_swapped = {}


class CompileError(Exception):
    def __init__(self, errors):
        super().__init__("\n".join(error["formattedMessage"] for error in errors))
        self.errors = errors


def gather_sources(names):
    """The text of each file, named from the project's root, and of all that they import."""
    sources, pending = {}, list(names)
    while pending:
        if (name := pending.pop()) in sources:
            continue
        sources[name] = (ROOT / ("node_modules" if name.startswith("@") else "") / name).read_text("utf-8")
        for target in _IMPORT.findall(sources[name]):
            relative = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
            pending.append(relative if target.startswith(".") else target)
    return sources


def run_solc(sources, settings):
    """solc's standard JSON output, cached by its input and the pinned toolchain."""
    contents = {name: {"content": text} for name, text in sources.items()}
    request = json.dumps({"language": "Solidity", "sources": contents, "settings": settings}, sort_keys=True)
    key = hashlib.sha256(request.encode() + (ROOT / "package.json").read_bytes()).hexdigest()
    CACHE.mkdir(parents=True, exist_ok=True)
    cached = CACHE / f"{key}.json"
    with FileLock(CACHE / f"{key}.lock"):
        if not cached.exists():
            command = ["node", ROOT / "toolchain" / "solc.js", "--standard-json"]
            output = subprocess.run(command, input=request.encode(), stdout=subprocess.PIPE, check=True).stdout
            partial = cached.with_suffix(".partial")
            partial.write_bytes(output)
            partial.replace(cached)
    output = json.loads(cached.read_bytes())
    if errors := [error for error in output.get("errors", []) if error["severity"] == "error"]:
        raise CompileError(errors)
    return output


@cache
def compile_solidity(path):
    """Each contract in the file, by name. It may import "contracts/..." and "@openzeppelin/contracts/..."."""
    name = (ROOT / path).resolve().relative_to(ROOT).as_posix()
    selection = {name: {"*": ["abi", "evm.bytecode.object"]}}
    compiled = run_solc(gather_sources([name]), SETTINGS | {"outputSelection": selection})["contracts"][name]
    return {key: Artifact(key, item["abi"], item["evm"]["bytecode"]["object"]) for key, item in compiled.items()}


@cache
def _fixture(name):
    declaration = re.compile(rf"^contract {name}\b", re.MULTILINE)
    for path in [*FIXTURES.glob("*.sol"), *ROOT.glob("contracts/examples/*.sol")]:
        if declaration.search(path.read_text("utf-8")):
            return compile_solidity(path)[name]
    raise LookupError(f"no contract {name} in {FIXTURES}")


def fixture_artifact(name):
    """A contract from `solidity/`, such as "TestToken", or one of the product's examples."""
    return _swapped.get(name) or _fixture(name)


def use_bytecode(name, abi, bytecode):
    """Makes this process deploy `bytecode` wherever it would deploy the contract `name`."""
    _swapped[name] = Artifact(name, abi, bytecode)
    if (ROOT / "offchain/tidegate/chain/artifacts" / f"{name}.json").exists():
        artifact(name).bytecode = _swapped[name].bytecode


if folder := os.environ.get("TIDEGATE_ARTIFACTS"):
    for file in Path(folder).iterdir():
        use_bytecode(file.stem, **json.loads(file.read_bytes()))
