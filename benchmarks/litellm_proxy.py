"""Installs LiteLLM's proxy in an environment of its own, and runs it in front of the benchmark's upstream."""

import json
import os
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.load import Target
from benchmarks.upstream import MODEL
from tidegate.devnet.processes import HOST, Child, free_ports, running

VERSION = "1.108.22"
# Without these it fetches data from the internet as it starts.
_LOCAL_DATA = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def install() -> Path:
    """The `litellm` command, in the user's cache. The first call downloads about 800 MB."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tidegate" / f"litellm-{VERSION}"
    uv = [sys.executable, "-m", "uv", "--quiet", "--no-config"]
    if not (folder / "pyvenv.cfg").exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    package = f"litellm[proxy]=={VERSION}"
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", folder, package], check=True)
    return folder / "bin" / "litellm"


@asynccontextmanager
async def litellm_proxy(command: Path, upstream_port: int, folder: Path) -> AsyncIterator[tuple[Target, Child]]:
    """With its defaults: one worker, and no database, so it checks a master key and stores no spending."""
    (port,), key = free_ports(1), f"sk-{secrets.token_hex(16)}"
    upstream = {"model": f"openai/{MODEL}", "api_base": f"http://{HOST}:{upstream_port}/v1", "api_key": "unused"}
    config = folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": upstream}]}))
    env = {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL_DATA} | {"LITELLM_MASTER_KEY": key}
    arguments = [str(command), "--config", str(config), "--host", HOST, "--port", str(port)]
    async with running("litellm", arguments, folder, env) as child:
        await child.wait_for_port(port)
        yield Target(port, key), child
