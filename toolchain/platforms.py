"""Sets up, in .build/, the programs that `make test-platforms` tests against. What is there already is kept."""

import filecmp
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KUBERNETES_PACKAGES = ("kubernetes-server=1.34.3", "etcd=3.4.16")


def install_sdl_validator() -> None:
    source, target = ROOT / "toolchain" / "akash", ROOT / ".build" / "akash"
    installed = target / "installed-lock.json"
    if installed.exists() and filecmp.cmp(installed, source / "package-lock.json", shallow=False):
        return
    shutil.copytree(source, target, dirs_exist_ok=True)
    subprocess.run(
        ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"], cwd=target, check=True
    )
    shutil.copy(source / "package-lock.json", installed)


def install_kubernetes() -> None:
    target = ROOT / ".build" / "kubernetes"
    installed, wanted = target / "installed.txt", " ".join(KUBERNETES_PACKAGES)
    if os.environ.get("KUBERNETES_BIN") or (installed.exists() and installed.read_text() == wanted):
        return
    if shutil.which("micromamba") is None:
        sys.exit("Install micromamba, or set KUBERNETES_BIN to a folder with etcd, kube-apiserver and its controllers.")
    options = ["--yes", "--quiet", "--prefix", str(target), "--override-channels", "--channel", "conda-forge"]
    subprocess.run(["micromamba", "create", *options, *KUBERNETES_PACKAGES], check=True)
    installed.write_text(wanted)


if __name__ == "__main__":
    install_sdl_validator()
    install_kubernetes()
