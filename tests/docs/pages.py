"""Reads the steps out of the manual's pages."""

import re
from dataclasses import dataclass

from tests.e2e.support import ROOT

HOW_TO = ("run-a-pool", "run-a-node", "use-a-pool")
_STEP = re.compile(r"(?m)^(?!#>)(.*<<END\n(?:.*\n)*?END|.+)\n((?:#> .*\n)*)")


@dataclass
class Step:
    language: str
    text: str
    expected: list[str]


def page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def steps(text):
    """A shell block has a step for each command. A Python block is one step."""
    for language, block in re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", text):
        for command, output in _STEP.findall(block) if language == "sh" else [(block, block)]:
            yield Step(language, command, re.findall(r"(?m)^#> (.*)", output))


def asides(text):
    """The steps of each `console` block. Such a block stands alone, outside the rehearsal."""
    for block in re.findall(r"(?ms)^```console\n(.*?)^```", text):
        yield [Step("sh", command, []) for command in re.findall(r"(?m)^\$ (.*)", block)]
