"""Encodes calls, and decodes results, events and reverts, from the packaged contracts. Does no I/O.

Structs go in as mappings with snake_case keys (or as sequences), and come out as named tuples.
"""

import json
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from importlib.resources import files
from typing import Any, Self

from eth_abi.abi import decode, encode, is_encodable
from eth_abi.exceptions import DecodingError
from eth_utils.abi import collapse_if_tuple
from eth_utils.address import to_checksum_address
from eth_utils.crypto import keccak
from pydantic.alias_generators import to_snake

from tidegate.errors import TidegateError

CONTRACTS = (
    "Authority",
    "ProviderRegistry",
    "PaymentChannels",
    "JobProofs",
    "Scaler",
    "RequestQueue",
    "NodeAllocator",
)
ARTIFACTS = (*CONTRACTS, "IToken")
ZERO_ADDRESS = "0x" + "00" * 20

Parameter = Mapping[str, Any]
checksummed: Callable[[str | bytes], str] = lru_cache(maxsize=4096)(to_checksum_address)

_BUILT_IN_ERRORS = [
    {"type": "error", "name": "Error", "inputs": [{"name": "reason", "type": "string"}]},
    {"type": "error", "name": "Panic", "inputs": [{"name": "code", "type": "uint256"}]},
]


class Reverted(TidegateError):
    """A contract refused a call. `name` is its error's, and `values` are that error's arguments."""

    def __init__(self, name: str, values: Mapping[str, Any]) -> None:
        self.name, self.values = name, values
        if name == "OutOfRange":
            setting = to_snake(values["name"].rstrip(b"\0").decode())
            message = f"{setting} is {values['value']}, but must be from {values['min']} to {values['max']}"
        else:
            message = f"{name}({', '.join(f'{key}={value}' for key, value in values.items())})"
        super().__init__(message)


class Codec:
    """One list of ABI parameters."""

    def __init__(self, parameters: Sequence[Parameter], name: str = "Values") -> None:
        self.types = [collapse_if_tuple(dict(parameter)) for parameter in parameters]
        self._tuple = {"type": "tuple", "name": name, "components": parameters}
        self._shape = _shaper(self._tuple)

    def encode(self, values: Sequence[Any]) -> bytes:
        return encode(self.types, _plain(self._tuple, values))

    def decode(self, data: bytes) -> Any:
        return self._shape(decode(self.types, data))


def _element(array: Parameter) -> Parameter:
    return {**array, "type": array["type"].rpartition("[")[0]}


def _plain(parameter: Parameter, value: Any) -> Any:
    if parameter["type"].endswith("]"):
        element = _element(parameter)
        return [_plain(element, item) for item in value]
    if parameter["type"] != "tuple":
        if not is_encodable(parameter["type"], value):
            raise TidegateError(f"{to_snake(parameter['name'])} is {value!r}, which is no {parameter['type']}")
        return value
    members = parameter["components"]
    if isinstance(value, Mapping):
        value = [value[to_snake(member["name"])] for member in members]
    return [_plain(member, item) for member, item in zip(members, value, strict=True)]


def _shaper(parameter: Parameter) -> Callable[[Any], Any]:
    if parameter["type"].endswith("]"):
        shape = _shaper(_element(parameter))
        return lambda items: [shape(item) for item in items]
    if parameter["type"] != "tuple":
        return checksummed if parameter["type"] == "address" else lambda value: value
    members = parameter["components"]
    record: Any = namedtuple("record", [to_snake(member["name"]) for member in members], rename=True)  # type: ignore[misc]
    shapes = [_shaper(member) for member in members]
    return lambda values: record._make(shape(value) for shape, value in zip(shapes, values, strict=True))


class Entry:
    """A function, event, error or constructor."""

    def __init__(self, item: Mapping[str, Any]) -> None:
        self.name: str = item.get("name", "constructor")
        self.item = item
        types = ",".join(collapse_if_tuple(dict(parameter)) for parameter in item["inputs"])
        self.topic = keccak(text=f"{self.name}({types})")
        self.selector = self.topic[:4]

    @cached_property
    def inputs(self) -> Codec:
        return Codec(self.item["inputs"], self.name)

    @cached_property
    def outputs(self) -> Codec:
        return Codec(self.item["outputs"])

    @cached_property
    def logged(self) -> tuple[Codec, Codec]:
        """An event's indexed parameters, and its others."""
        inputs = self.item["inputs"]
        return Codec([p for p in inputs if p["indexed"]]), Codec([p for p in inputs if not p["indexed"]])


@dataclass(frozen=True)
class Call:
    """A transaction or a view call that is ready to send. `to` is None for a deployment."""

    to: str | None
    data: bytes = field(repr=False)
    label: str
    value: int = 0
    outputs: Codec | None = field(default=None, repr=False)

    def paying(self, value: int) -> Self:
        return replace(self, value=value)

    def decode(self, returned: bytes) -> Any:
        """None, the one value, or a named tuple of several."""
        if self.outputs is None or not self.outputs.types:
            return None
        try:
            values = self.outputs.decode(returned)
        except DecodingError:
            raise TidegateError(f"{self.to} does not answer {self.label}; is this the right chain?") from None
        return values[0] if len(values) == 1 else values


@dataclass(frozen=True)
class Event:
    """A decoded log. Its arguments read by snake_case name: `event["lease"]`."""

    name: str
    address: str
    values: Mapping[str, Any]
    block: int = 0

    def __getitem__(self, name: str) -> Any:
        return self.values[name]


class Artifact:
    """A compiled contract."""

    def __init__(self, name: str, abi: Sequence[Mapping[str, Any]], bytecode: str) -> None:
        self.name = name
        self.bytecode = bytes.fromhex(bytecode.removeprefix("0x"))

        def entries(kind: str) -> list[Entry]:
            return [Entry(item) for item in abi if item["type"] == kind]

        self.functions = {to_snake(entry.name): entry for entry in entries("function")}
        self.events = {entry.topic: entry for entry in entries("event")}
        self.errors = {entry.selector: entry for entry in entries("error")}
        self._constructors = entries("constructor")

    def deploy(self, *arguments: Any) -> Call:
        encoded = b"".join(constructor.inputs.encode(arguments) for constructor in self._constructors)
        return Call(None, self.bytecode + encoded, f"deploy {self.name}")

    def topic(self, event: str) -> bytes:
        return next(topic for topic, entry in self.events.items() if entry.name == event)


@cache
def artifact(name: str) -> Artifact:
    compiled = json.loads((files(__package__) / "artifacts" / f"{name}.json").read_bytes())
    return Artifact(name, compiled["abi"], compiled["bytecode"])


@dataclass(frozen=True)
class Contract:
    """A contract at an address. `contract.get_lease(7)` builds the `Call` to `getLease`; it sends nothing."""

    artifact: Artifact
    address: str

    def __getattr__(self, function: str) -> Callable[..., Call]:
        if function.startswith("_") or function not in self.artifact.functions:
            raise AttributeError(function)
        return partial(self._call, self.artifact.functions[function])

    def decode_event(self, topics: Sequence[bytes], data: bytes, block: int = 0) -> Event:
        entry = self.artifact.events[bytes(topics[0])]
        indexed, others = entry.logged
        values = indexed.decode(b"".join(topics[1:]))._asdict() | others.decode(data)._asdict()
        return Event(entry.name, self.address, values, block)

    def _call(self, entry: Entry, *arguments: Any) -> Call:
        data = entry.selector + entry.inputs.encode(arguments)
        return Call(self.address, data, f"{self.artifact.name}.{entry.name}", outputs=entry.outputs)


def decode_revert(data: bytes) -> Reverted:
    """Name the error in a revert's data, whichever of the contracts raised it."""
    known = [artifact(name).errors for name in ARTIFACTS]
    known.append({entry.selector: entry for entry in map(Entry, _BUILT_IN_ERRORS)})
    for errors in known:
        if entry := errors.get(data[:4]):
            try:
                return Reverted(entry.name, entry.inputs.decode(data[4:])._asdict())
            except DecodingError:
                break
    return Reverted("Reverted", {"data": "0x" + data[:132].hex()})
