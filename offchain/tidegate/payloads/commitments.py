"""Salted commitments and the Merkle trees over them, as `RequestQueue` checks them."""

import secrets
from collections.abc import Sequence
from typing import Any, Self

from eth_hash.auto import keccak
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from tidegate.inference import parse_object


class Sealed(BaseModel):
    """One input or answer. The salt keeps a guessable text from being confirmed against the chain."""

    model_config = ConfigDict(extra="forbid", ser_json_bytes="hex", val_json_bytes="hex")

    index: int = Field(ge=0, lt=2**24)
    """Its place in its job; 0 outside a job."""
    salt: bytes = Field(min_length=32, max_length=32)
    content: str
    """One line of JSON: `{"url", "body"}` for an input, `{"status_code", "body"}` for an answer."""
    proof: list[bytes] = Field(default=[], max_length=24)

    @classmethod
    def seal(cls, index: int, content: dict[str, Any]) -> Self:
        return cls(index=index, salt=secrets.token_bytes(32), content=to_json(content).decode())

    def open(self) -> dict[str, Any]:
        return parse_object(self.content.encode())

    def commitment(self) -> bytes:
        return keccak(self.salt + self.content.encode())

    def leaf(self) -> bytes:
        return keccak(keccak(self.index.to_bytes(32) + self.commitment()))

    def belongs_to(self, committed: bytes, in_job: bool) -> bool:
        """Whether this is what the chain holds: a job's or chunk's root, or else the commitment itself."""
        if not in_job:
            return self.commitment() == committed
        node = self.leaf()
        for sibling in self.proof:
            node = _parent(node, sibling)
        return node == committed


def commit(items: Sequence[Sealed], in_job: bool) -> bytes:
    """What goes on chain for `items`. In a job, each item is also given its proof."""
    if not in_job:
        (only,) = items
        return only.commitment()
    levels = [[item.leaf() for item in items]]
    while len(nodes := levels[-1]) > 1:
        # An odd node moves up unchanged.
        levels.append([*map(_parent, nodes[::2], nodes[1::2]), *nodes[len(nodes) // 2 * 2 :]])
    for position, item in enumerate(items):
        siblings = ((level, position >> height ^ 1) for height, level in enumerate(levels))
        item.proof = [level[sibling] for level, sibling in siblings if sibling < len(level)]
    return levels[-1][0]


def _parent(left: bytes, right: bytes) -> bytes:
    return keccak(min(left, right) + max(left, right))
