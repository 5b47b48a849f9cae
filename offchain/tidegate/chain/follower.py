"""Follows contracts' events block by block, through reorganisations."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from tidegate.chain.abi import Contract, Event
from tidegate.chain.rpc import Block, Chain, RpcUnreachable, Topics

UNDO_DEPTH = 64
"""Blocks that a reorganisation can replace cheaply. A deeper one means reading the history again."""
TIP_BLOCKS = 8
"""The newest blocks are read one by one, by hash. Older ones are read as a range."""


class Reorganised(RpcUnreachable):
    def __init__(self) -> None:
        super().__init__("the chain was reorganised while it was being read")


@dataclass(frozen=True)
class Stretch:
    """The events of the blocks after the stretch before it, up to `last`."""

    last: Block
    events: list[Event]


class Follower:
    """Only reads, and keeps nothing, so a read that fails halfway leaves no trace."""

    def __init__(self, chain: Chain, contracts: Sequence[Contract], topics: Topics) -> None:
        self._chain, self._contracts, self._topics = chain, contracts, topics

    async def standing(self, known: deque[Stretch], head: Block) -> int:
        """How many of `known` are ancestors of `head`."""
        for count in range(len(known), 0, -1):
            last = known[count - 1].last
            if last.hash in (head.hash, head.parent):
                return count
            if last.number < head.number - 1 and (await self._chain.block(last.number)).hash == last.hash:
                return count
        return 0

    async def read(self, after: Block | None, first: int, head: Block) -> list[Stretch]:
        """Blocks `first` to `head`, which must follow on from `after`."""
        tip = deque([head] if first <= head.number else [])
        while tip and tip[0].number > first and len(tip) <= TIP_BLOCKS:
            tip.appendleft(await self._chain.block(tip[0].number - 1))
            if tip[0].hash != tip[1].parent:
                raise Reorganised
        stretches = []
        if tip and tip[0].number > first:
            older = tip.popleft()
            stretches.append(
                Stretch(older, await self._chain.events(self._contracts, self._topics, first, older.number))
            )
            if (await self._chain.block(older.number)).hash != older.hash:
                raise Reorganised
        elif tip and after and tip[0].parent != after.hash:
            raise Reorganised
        for block in tip:
            stretches.append(Stretch(block, await self._chain.events_in(self._contracts, self._topics, block)))
        return stretches
