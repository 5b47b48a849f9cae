"""`ape run gas`: measures the gas table, prints it, and writes it to tests/gas/snapshot.json and docs/gas.md."""

import subprocess
import sys
from pathlib import Path


def main() -> None:
    # Run from the root, so that `tests` is this project's package and not one that a dependency ships.
    subprocess.run([sys.executable, "-m", "tests.gas.report"], cwd=Path(__file__).parent.parent, check=True)
