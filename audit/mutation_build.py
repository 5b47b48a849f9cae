"""Compiles one build that holds every mutant behind a switch, since compiling each alone would take hours.

A site's switch is the balance of an address of its own: 0 runs the original code, and n its nth mutant. A balance
can be read in a view, and the EVM remembers which addresses were read, which tells the sites that a test reaches.
"""

import re
from dataclasses import dataclass
from typing import Any

from audit.mutation_operators import GUARDS, Finder, Mutant, Node, Site, descendants, span
from tests.harness.compiler import FIXTURES, ROOT, CompileError, gather_sources, run_solc

FIRST_SWITCH = 0x5317C4 << 136
# The least optimization under which via-IR moves variables from the stack to memory.
OPTIMIZER = {"enabled": True, "details": {"yulDetails": {"optimizerSteps": "u:"}, "cse": False, "inliner": False}}
SETTINGS = {"evmVersion": "cancun", "viaIR": True, "optimizer": OPTIMIZER}
SWITCH_FILE = "Switch.sol"
SWITCH = f"""// SPDX-License-Identifier: MIT
pragma solidity ^0.8.28;
function chosen(uint160 site) view returns (uint256) {{ return address({FIRST_SWITCH} + site).balance; }}
"""


@dataclass
class Build:
    sites: list[Site]
    contracts: dict[str, dict[str, Any]]
    """The ABI and bytecode of each, by name."""
    not_compiling: int


def build() -> Build:
    paths = [path for path in sorted(ROOT.glob("contracts/**/*.sol")) if ".cache" not in path.parts]
    product = [path.relative_to(ROOT).as_posix() for path in paths]
    # Fixtures that inherit from the product carry its mutants too.
    heirs = [path for path in sorted(FIXTURES.glob("*.sol")) if '"contracts/' in path.read_text("utf-8")]
    deployable = product + [path.relative_to(ROOT).as_posix() for path in heirs]
    sources = gather_sources(deployable)
    parsed = run_solc(sources, {"evmVersion": "cancun", "outputSelection": {"*": {"": ["ast"]}}})["sources"]
    declarations = {node["id"]: node for file in parsed.values() for node in descendants(file["ast"])}

    by_file = {}
    for name in product:
        found = Finder(name, sources[name], declarations).sites(parsed[name]["ast"])
        by_file[name] = [site for site in found if site.mutants]
    sites = [site for file in by_file.values() for site in file]
    numbers = {id(site): number for number, site in enumerate(sites)}
    generated = sum(len(site.mutants) for site in sites)

    selection = {name: {"*": ["abi", "evm.bytecode.object"]} for name in deployable}
    while True:
        switched = {name: _switched(sources[name], parsed[name]["ast"], by_file[name], numbers) for name in product}
        try:
            output = run_solc(
                sources | switched | {SWITCH_FILE: SWITCH},
                SETTINGS | {"outputSelection": selection},
            )
            break
        except CompileError as failure:
            rejected = [_blamed(error, switched, sites) for error in failure.errors]
            for site in sites:
                site.mutants = [mutant for mutant in site.mutants if mutant not in rejected]

    contracts = {
        name: {"abi": contract["abi"], "bytecode": contract["evm"]["bytecode"]["object"]}
        for file in output["contracts"].values()
        for name, contract in file.items()
        if contract["evm"]["bytecode"]["object"]
    }
    return Build(sites, contracts, generated - sum(len(site.mutants) for site in sites))


def _switched(text: str, tree: Node, sites: list[Site], numbers: dict[int, int]) -> str:
    """The file with each site wrapped in its switch. Sites may nest, so the original code stays in place."""
    source = text.encode()
    edits: list[tuple[int, int, str]] = []
    for site in sites:
        number = numbers[id(site)]
        switch, original = f"chosen({number})", source[site.start : site.end].decode()
        choices = [(f"/*<{number} {n}*/ {switch} == {n}", each.text) for n, each in enumerate(site.mutants, 1)]
        if site.kind == "guard":
            edits += [
                (site.start, site.end, ""),
                (site.body, site.body, f" if ({switch} == 0) {GUARDS[original]}"),
            ]
            continue
        if site.kind == "statement":
            before = f"{{ if ({switch} == 0) {{ "
            after = " }" + "".join(f" else if ({test}) {{ {code} /*>*/ }}" for test, code in choices)
            after += " else revert(); }"
        else:
            before = f"({switch} == 0 ? ("
            after = ") : " + "".join(f"{test} ? ({code}) /*>*/ : " for test, code in choices) + f"({original}))"
        edits += [(site.start, site.start, before), (site.end, site.end, after)]

    for node in descendants(tree):
        if node["nodeType"] == "FunctionDefinition" and node["stateMutability"] == "pure":
            start = source.index(b"pure", span(node["parameters"])[1])
            edits.append((start, start + len("pure"), "view"))
    for start, end, replacement in sorted(edits, reverse=True):
        source = source[:start] + replacement.encode() + source[end:]
    return source.decode() + f'\nimport {{chosen}} from "{SWITCH_FILE}";\n'


def _blamed(error: Node, switched: dict[str, str], sites: list[Site]) -> Mutant:
    """The mutant in whose code the compiler found an error."""
    location = error.get("sourceLocation", {})
    source = switched.get(location.get("file"), "").encode()
    for marked in re.finditer(rb"/\*<(\d+) (\d+)\*/.*?/\*>\*/", source, re.DOTALL):
        if marked.start() <= location["start"] < marked.end():
            return sites[int(marked[1])].mutants[int(marked[2]) - 1]
    raise CompileError([error])
