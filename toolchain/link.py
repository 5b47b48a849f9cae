"""Puts npm's solc, anvil and forge where Ape looks for them, all inside the virtual environment."""

import json
import shutil
import sys
import sysconfig
from pathlib import Path

root = Path(__file__).resolve().parent.parent
venv = Path(sys.prefix)
solc_version = json.loads((root / "package.json").read_text())["devDependencies"]["solc"]

links = {venv / "solcx" / f"solc-v{solc_version}": root / "toolchain" / "solc.js"}
for tool in ("anvil", "forge"):
    links[venv / "bin" / tool] = next(root.glob(f"node_modules/@foundry-rs/{tool}-*/bin/{tool}"))

for link, target in links.items():
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(target)
    target.chmod(0o755)

# Ape copies OpenZeppelin into contracts/.cache, and then sees only the first 500 files under contracts/. Half of the
# copy would be these prebuilt artifacts, which nothing here uses.
shutil.rmtree(root / "node_modules/@openzeppelin/contracts/build", ignore_errors=True)

# Python runs this line at start-up, so Ape finds the compiler without anything in the home folder.
Path(sysconfig.get_path("purelib"), "tidegate_solc.pth").write_text(
    "import os, sys; os.environ.setdefault('SOLCX_BINARY_PATH', os.path.join(sys.prefix, 'solcx'))\n"
)
