"""Finds every mutant of a Solidity file in solc's syntax tree. Each rule applies wherever it can."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, Literal

Node = dict[str, Any]
Kind = Literal["statement", "expression", "guard"]

OPERATORS = {
    "+": ["-"],
    "-": ["+"],
    "*": ["/"],
    "/": ["*"],
    "%": ["/"],
    "**": ["*"],
    "<<": [">>"],
    ">>": ["<<"],
    "|": ["&"],
    "&": ["|"],
    "^": ["|"],
    "<": ["<=", ">="],
    "<=": ["<", ">"],
    ">": [">=", "<="],
    ">=": [">", "<"],
    "==": ["!="],
    "!=": ["=="],
    "+=": ["-=", "="],
    "-=": ["+=", "="],
    "|=": ["&=", "="],
}
UNARY = {"!": "", "~": "", "++": "--", "--": "++"}
CALLS = {
    "Math.min": "Math.max({}, {})",
    "Math.max": "Math.min({}, {})",
    "Math.ceilDiv": "(uint256({}) / ({}))",
}
# What each modifier runs before the body. A modifier can't be switched off, but this call can.
GUARDS = {"restricted": "_checkCanCall(_msgSender(), _msgData());", "onlyOwner": "_checkOwner();"}
SIMPLE_STATEMENTS = {"ExpressionStatement", "EmitStatement", "RevertStatement", "Return", "Break", "Continue"}


@dataclass
class Mutant:
    name: str
    """Made of the code alone, so that it outlasts edits elsewhere in the file."""
    text: str
    """What stands in for its whole site."""


@dataclass
class Site:
    """A statement or a whole expression, by byte offsets. A guard spans a modifier's name."""

    kind: Kind
    start: int
    end: int
    function: str
    mutants: list[Mutant] = field(default_factory=list)
    body: int = 0
    """For a guard, where its function's body begins."""


def span(node: Node) -> tuple[int, int]:
    start, length, _ = map(int, node["src"].split(":"))
    return start, start + length


def children(node: Node) -> Iterator[Node]:
    values = [each for value in node.values() for each in (value if isinstance(value, list) else [value])]
    return iter(sorted((each for each in values if isinstance(each, dict) and "id" in each), key=span))


def descendants(node: Node) -> Iterator[Node]:
    yield node
    for child in children(node):
        yield from descendants(child)


class Finder:
    """`declarations` holds the nodes of every file by id."""

    def __init__(self, path: str, source: str, declarations: Mapping[int, Node]) -> None:
        self._stem, self._source, self._declarations = PurePosixPath(path).stem, source.encode(), declarations
        self._function = ""
        self._names: Counter[str] = Counter()

    def sites(self, tree: Node) -> Iterator[Site]:
        for node in descendants(tree):
            if node["nodeType"] in ("FunctionDefinition", "ModifierDefinition") and node.get("body"):
                self._function = f"{self._stem}.{node['name'] or node['kind']}"
                for modifier in node.get("modifiers", []):
                    if modifier["kind"] == "modifierInvocation" and self._text(modifier) in GUARDS:
                        mutant = self._mutant(self._text(modifier), "", "")
                        yield Site("guard", *span(modifier), self._function, [mutant], span(node["body"])[0] + 1)
                yield from self._statement(node["body"])

    def _statement(self, node: Node, deletable: bool = True) -> Iterator[Site]:
        kind = node["nodeType"]
        if kind in SIMPLE_STATEMENTS:
            start, end = span(node)
            site = self._site("statement", start, self._source.index(b";", end - 1) + 1, node)
            if deletable and self._may_go(node):
                site.mutants.append(self._mutant(self._text(node), "", ""))
            yield site
        elif kind == "InlineAssembly":
            yield Site("statement", *span(node), self._function, [self._mutant(self._text(node), "", "")])
        elif kind == "VariableDeclarationStatement":
            yield from self._expression(node.get("initialValue"))
        elif kind == "IfStatement":
            yield from self._expression(node["condition"], constants=("true", "false"))
            # Deleting the only statement of a plain `if` would repeat the mutant whose condition is false.
            yield from self._statement(node["trueBody"], deletable="falseBody" in node)
            if "falseBody" in node:
                yield from self._statement(node["falseBody"])
        elif kind in ("ForStatement", "WhileStatement", "DoWhileStatement"):
            first = node.get("initializationExpression") or {}
            step = node.get("loopExpression") or {}
            for part in (first.get("initialValue"), first.get("expression"), step.get("expression")):
                yield from self._expression(part)
            yield from self._expression(node.get("condition"), constants=("false",))
            yield from self._statement(node["body"])
        elif kind == "TryStatement":
            site = self._site("statement", *span(node), node["externalCall"])
            site.mutants.append(self._mutant("try " + self._text(node["externalCall"]), "", ""))
            yield site
            for clause in node["clauses"]:
                yield from self._statement(clause["block"])
        elif kind in ("Block", "UncheckedBlock"):
            for statement in node["statements"]:
                yield from self._statement(statement)
        elif kind != "PlaceholderStatement":
            raise NotImplementedError(f"no rule mutates a {kind}, found in {self._function}")

    def _may_go(self, statement: Node) -> bool:
        """Not a return value, nor the target of a storage pointer, which the compiler insists on."""
        expression = statement.get("expression") or {}
        if statement["nodeType"] == "Return":
            return not expression
        target = expression.get("leftHandSide", {})
        targets = [each for each in target.get("components", [target]) if each]
        return not any(each["nodeType"] == "Identifier" and "storage pointer" in _type(each) for each in targets)

    def _expression(self, node: Node | None, constants: tuple[str, ...] = ()) -> Iterator[Site]:
        if node:
            site = self._site("expression", *span(node), node)
            site.mutants += [self._mutant(self._text(node), value, value) for value in constants]
            yield site

    def _site(self, kind: Kind, start: int, end: int, root: Node) -> Site:
        site = Site(kind, start, end, self._function)

        def visit(node: Node, parent: Node) -> None:
            # A leaf is named with its parent, since `1` alone says little.
            is_leaf = node["nodeType"] in ("Literal", "Identifier", "MemberAccess")
            shown = parent if is_leaf else node
            for replacement in self._replacements(node):
                after = self._replace(*span(shown), node, replacement)
                site.mutants.append(
                    self._mutant(self._text(shown), after, self._replace(start, end, node, replacement))
                )
            for child in children(node):
                visit(child, node)

        visit(root, root)
        return site

    def _replacements(self, node: Node) -> list[str]:
        kind, text, operator = node["nodeType"], self._text(node), node.get("operator", "")
        if kind == "BinaryOperation" and operator in ("&&", "||"):
            return [self._text(side) for side in children(node)]
        if kind in ("BinaryOperation", "Assignment"):
            left, right = map(self._text, children(node))
            return [f"{left} {other} {right}" for other in OPERATORS.get(operator, [])]
        if kind == "UnaryOperation" and operator in UNARY:
            return [text.replace(operator, UNARY[operator], 1)]
        if kind == "Conditional":
            return [f"({self._text(node[branch])})" for branch in ("trueExpression", "falseExpression")]
        if kind == "FunctionCall" and (template := CALLS.get(self._text(node["expression"]))):
            return [template.format(*map(self._text, node["arguments"]))]
        if kind == "Literal" and node["kind"] == "bool":
            return ["false" if text == "true" else "true"]

        declaration = self._declarations.get(node.get("referencedDeclaration", -1), {})
        is_number = kind == "Literal" and node["kind"] == "number"
        if is_number or text == "block.timestamp" or (declaration.get("constant") and "int" in _type(node)):
            return [f"({text} + 1)"]
        if kind == "MemberAccess" and _type(node["expression"]).startswith("type(enum"):
            enum = self._declarations[node["expression"]["referencedDeclaration"]]
            members = [member["name"] for member in enum["members"]]
            following = members[(members.index(node["memberName"]) + 1) % len(members)]
            return [f"{self._text(node['expression'])}.{following}"]
        return []

    def _mutant(self, before: str, after: str, text: str) -> Mutant:
        name = " ".join(f"{self._function}: {before} => {after or 'deleted'}".split())
        self._names[name] += 1
        return Mutant(name if self._names[name] == 1 else f"{name} #{self._names[name]}", text)

    def _text(self, node: Node) -> str:
        return self._source[slice(*span(node))].decode()

    def _replace(self, start: int, end: int, node: Node, replacement: str) -> str:
        low, high = span(node)
        return self._source[start:low].decode() + replacement + self._source[high:end].decode()


def _type(node: Node) -> str:
    return node.get("typeDescriptions", {}).get("typeString") or ""
