"""`python -m audit.analysis`: slither and the halmos proofs, in a pinned environment of their own.

Fails on a finding that `slither_findings.toml` does not explain, on an explanation that matches no finding, and on a
proof that halmos does not finish on every path. To move the pins:

    uv pip compile --universal --python-version 3.11 --no-header --no-annotate \\
        audit/requirements.in --output-file audit/requirements.lock
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
BUILD = ROOT / ".build" / "audit"
ENVIRONMENT = ROOT / ".build" / "audit-env"
PROJECT_TOOLS = Path(sys.executable).parent


def install_tools() -> None:
    uv = PROJECT_TOOLS / "uv"
    if not (ENVIRONMENT / "bin" / "python").exists():
        subprocess.run([uv, "venv", "--quiet", "--clear", "--python", sys.executable, ENVIRONMENT], check=True)
    subprocess.run([uv, "pip", "sync", "--quiet", "--python", ENVIRONMENT, HERE / "requirements.lock"], check=True)


def run_tool(tool: str, arguments: list[str], foundry: Mapping[str, str], quiet: bool = False) -> Any:
    """Returns the report that the tool writes to the file named by its last argument, which this appends."""
    folder = BUILD / tool
    folder.mkdir(parents=True, exist_ok=True)
    report = BUILD / f"{tool}.json"
    report.unlink(missing_ok=True)
    foundry = {"out": str(folder / "out"), "cache_path": str(folder / "cache"), **foundry}
    environment = os.environ | {f"FOUNDRY_{name.upper()}": value for name, value in foundry.items()}
    environment["PATH"] = os.pathsep.join([str(ENVIRONMENT / "bin"), str(PROJECT_TOOLS), os.environ["PATH"]])
    command = [str(ENVIRONMENT / "bin" / tool), *arguments, str(report)]
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=quiet, text=True, check=False)
    if not report.exists():
        raise click.ClickException(f"{tool} wrote no report\n{result.stderr or ''}")
    return json.loads(report.read_bytes())


def site_of(finding: Mapping[str, Any]) -> str:
    """`Contract.member`, which outlasts edits as a line number would not."""
    names, element = [], finding["elements"][0]
    while element:
        names.append(element["name"])
        element = element.get("type_specific_fields", {}).get("parent")
    return ".".join(names[::-1][:2])


def slither_problems(findings: Iterable[Mapping[str, Any]], explanations: Iterable[Mapping[str, Any]]) -> list[str]:
    explained = {(entry["check"], site) for entry in explanations if entry["why"] for site in entry["sites"]}
    problems, used = [], set()
    for finding in findings:
        check, site = finding["check"], site_of(finding)
        matches = explained & {(check, site), (check, "*")}
        used |= matches
        if not matches:
            problems.append(f"unexplained: {check} in {site}\n{finding['description']}")
    return problems + [f"explained, but not found: {check} in {site}" for check, site in sorted(explained - used)]


def halmos_problems(report: Mapping[str, Any], proofs: Iterable[str]) -> list[str]:
    """A path that the loop bound cut short is no proof, though halmos passes it with a warning."""
    proved = {
        result["name"].partition("(")[0]
        for results in (report["test_results"] or {}).values()
        for result in results
        if result["exitcode"] == 0 and not result["num_bounded_loops"]
    }
    return [f"not proved: {proof}" for proof in proofs if proof not in proved]


def run_slither() -> list[str]:
    report = run_tool("slither", [".", "--filter-paths", "node_modules", "--json"], {}, quiet=True)
    if not report["success"]:
        raise click.ClickException(f"slither failed: {report['error']}")
    findings = report["results"].get("detectors", [])
    explanations = tomllib.loads((HERE / "slither_findings.toml").read_text("utf-8"))["finding"]
    click.echo(f"slither: {len(findings)} findings")
    return slither_problems(findings, explanations)


def run_halmos() -> list[str]:
    # In the other order, Foundry drops the general one.
    remappings = [
        "@openzeppelin/contracts/=node_modules/@openzeppelin/contracts/",
        "@openzeppelin/contracts/utils/math/Math.sol=audit/proofs/PlainMath.sol",
    ]
    foundry = {"src": "audit/proofs", "remappings": "\n".join(remappings)}
    report = run_tool("halmos", ["--config", "audit/halmos.toml", "--json-output"], foundry)
    sources = "".join(path.read_text("utf-8") for path in HERE.glob("proofs/*.sol"))
    proofs = re.findall(r"function (check_\w+)", sources)
    click.echo(f"halmos: {len(proofs)} proofs")
    return halmos_problems(report, proofs)


@click.command()
@click.option("--only", type=click.Choice(["slither", "halmos"]), help="Run one of the two.")
def main(only: str | None) -> None:
    """Run slither and the halmos proofs."""
    install_tools()
    tools = {"slither": run_slither, "halmos": run_halmos}
    problems = [problem for name, run in tools.items() if only in (None, name) for problem in run()]
    if problems:
        raise click.ClickException("\n".join(["the audit failed", *problems]))
    click.echo("Passed.")


if __name__ == "__main__":
    main()
