"""Runs the serving benchmarks and writes their figures: `python -m benchmarks.serving`.

The flood on a real model runs if TIDEGATE_LLAMA_SERVER and TIDEGATE_REAL_MODEL name llama.cpp's server and a model.
"""

import argparse
import json
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.flood import flood_figures
from benchmarks.litellm_proxy import install
from benchmarks.overhead import overhead_figures
from benchmarks.real_flood import real_flood_figures
from tidegate.cli.running import run
from tidegate.web.serving import allow_many_connections

AT_MOST = {"flood_p95_ratio": 1.2, "latency_vs_litellm": 0.2}
AT_LEAST = {"flood_utilisation": 0.85, "throughput_vs_litellm": 10}


def _real_flood(folder: Path) -> dict[str, Any]:
    server = shutil.which(os.environ.get("TIDEGATE_LLAMA_SERVER", ""))
    weights = os.environ.get("TIDEGATE_REAL_MODEL", "")
    if not (server and Path(weights).is_file()):
        print("Not run: TIDEGATE_LLAMA_SERVER must name a program, and TIDEGATE_REAL_MODEL a file.", file=sys.stderr)
        return {"real_model_flood": None}
    return {"real_model_flood": run(real_flood_figures(server, weights, folder))}


PARTS: dict[str, Callable[[Path], dict[str, Any]]] = {
    "overhead": lambda folder: run(overhead_figures(install(), folder)),
    "real-flood": _real_flood,
    "flood": lambda _: flood_figures(),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="print this part's figures, and write no file")
    only = parser.parse_args().only
    allow_many_connections()
    figures: dict[str, Any] = {}
    load_average = {"at_start": round(os.getloadavg()[0], 2)}
    for name in [only] if only else PARTS:
        print(f"Measuring {name}...", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="tidegate-bench-") as folder:
            figures |= PARTS[name](Path(folder))
        load_average[f"after_{name}"] = round(os.getloadavg()[0], 2)
    machine = {"cores": os.cpu_count(), "platform": platform.machine(), "python": platform.python_version()}
    headline = {key: figures[key] for key in sorted(AT_MOST | AT_LEAST) if key in figures}
    text = json.dumps(headline | figures | {"machine": machine, "load_average": load_average}, indent=2)
    if only:
        print(text)
    else:
        Path(__file__).with_suffix(".json").write_text(text + "\n")
    for key, value in headline.items():
        target = f"at most {AT_MOST[key]}" if key in AT_MOST else f"at least {AT_LEAST[key]}"
        met = value <= AT_MOST[key] if key in AT_MOST else value >= AT_LEAST[key]
        print(f"{key:<24}{value:<8}{target:<16}{'met' if met else 'MISSED'}", file=sys.stderr)


if __name__ == "__main__":
    main()
