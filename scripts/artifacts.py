"""`ape run artifacts`: copies the compiled contracts into the Python package."""

import json
from pathlib import Path

from ape import project

from tidegate.chain.abi import ARTIFACTS

FOLDER = Path(__file__).parent.parent / "offchain/tidegate/chain/artifacts"


def compiled_artifacts() -> dict[str, str]:
    """Each packaged file's name, and what it must hold, going by Ape's last build."""
    built, files = project.manifest.contract_types or {}, {}
    for name in ARTIFACTS:
        contract = built[name]
        abi = ",\n".join(item.model_dump_json(by_alias=True) for item in contract.abi)
        bytecode = contract.deployment_bytecode.bytecode if contract.deployment_bytecode else None
        files[f"{name}.json"] = f'{{"bytecode": {json.dumps(bytecode or "0x")},\n"abi": [\n{abi}\n]}}\n'
    return files


def main() -> None:
    # Ape's cache misses a change to a file that a contract only imports.
    project.load_contracts(use_cache=False)
    FOLDER.mkdir(exist_ok=True)
    for name, text in compiled_artifacts().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
