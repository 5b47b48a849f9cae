"""Reads a chain."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import aiohttp

from tidegate.chain.abi import Call, Contract, Event
from tidegate.chain.deployment import Deployment
from tidegate.chain.endpoints import Endpoints, RpcError, RpcUnreachable
from tidegate.chain.profiles import LOCAL_CHAIN_IDS, ChainProfile, profile_for
from tidegate.errors import TidegateError

__all__ = ["Block", "Chain", "RpcError", "RpcUnreachable", "as_request", "connect", "decode_log"]

STALL_BLOCKS = 5
"""An endpoint whose head stands still for this many block times is left for the next."""

Topics = Sequence[bytes | Sequence[bytes] | None]


@dataclass(frozen=True)
class Block:
    number: int
    timestamp: int
    hash: str
    parent: str
    base_fee: int | None


class Chain:
    def __init__(self, endpoints: Endpoints, chain_id: int, profile: ChainProfile) -> None:
        self.endpoints, self.id, self.profile = endpoints, chain_id, profile
        self.is_local = chain_id in LOCAL_CHAIN_IDS
        self._log_range = profile.log_range
        self._highest, self._advanced_at = 0, time.monotonic()

    @property
    def host(self) -> str:
        return self.endpoints.current.host

    async def request(self, method: str, *params: object) -> Any:
        return await self.endpoints.request(method, params)

    async def read(self, call: Call, block: int | str | Block = "latest", sender: str | None = None) -> Any:
        """What `call` returns, without sending it. A `Block` is named by its hash, so no reorg can swap it."""
        at = {"blockHash": block.hash} if isinstance(block, Block) else hex(block) if isinstance(block, int) else block
        returned = await self.request("eth_call", as_request(call, sender), at)
        return call.decode(bytes.fromhex((returned or "0x")[2:]))

    async def block(self, number: int | None = None) -> Block:
        endpoint = self.endpoints.current
        found = await self.request("eth_getBlockByNumber", "latest" if number is None else hex(number), False)
        if found is None:
            self.endpoints.leave(endpoint, f"{endpoint.host} lags")
            raise RpcUnreachable(f"{endpoint.host} does not have block {number} yet")
        base_fee = int(found["baseFeePerGas"], 16) if found.get("baseFeePerGas") else None
        number_and_time = int(found["number"], 16), int(found["timestamp"], 16)
        block = Block(*number_and_time, found["hash"], found["parentHash"], base_fee)
        if number is None:
            stalled = time.monotonic() - self._advanced_at > max(STALL_BLOCKS * self.profile.block_seconds, 3)
            if block.number > self._highest or stalled:
                self._advanced_at = time.monotonic()
            if block.number < self._highest - 1 or (stalled and block.number <= self._highest):
                self.endpoints.leave(endpoint, f"{endpoint.host} lags at block {block.number}")
            self._highest = block.number if stalled else max(self._highest, block.number)
        return block

    async def first_block_after(self, timestamp: int, low: int, high: int) -> int:
        """The first block from `low` to `high` that is no older than `timestamp`, or else `high`."""
        if low < high and (await self.block(low)).timestamp >= timestamp:
            return low
        while low < high:
            middle = (low + high) // 2
            if (await self.block(middle)).timestamp < timestamp:
                low = middle + 1
            else:
                high = middle
        return high

    async def balance(self, address: str) -> int:
        return int(await self.request("eth_getBalance", address, "latest"), 16)

    async def nonce(self, address: str, block: str = "pending") -> int:
        return int(await self.request("eth_getTransactionCount", address, block), 16)

    async def events(
        self, contracts: Contract | Sequence[Contract], topics: Topics, first: int, last: int
    ) -> list[Event]:
        """The events that match `topics` in blocks `first` to `last`, oldest first."""
        events: list[Event] = []
        while first <= last:
            end = min(last, first + self._log_range - 1)
            try:
                events += await self._logs(contracts, topics, {"fromBlock": hex(first), "toBlock": hex(end)})
                first = end + 1
            except RpcError:
                # Endpoints word their limits on range and on results in many ways.
                if end == first:
                    self._log_range = self.profile.log_range
                    raise
                self._log_range = (end - first + 1) // 2
        return events

    async def events_in(self, contracts: Sequence[Contract], topics: Topics, block: Block) -> list[Event]:
        """An endpoint that lacks the block fails this query, where it would answer a range with nothing."""
        return await self._logs(contracts, topics, {"blockHash": block.hash})

    async def _logs(
        self, contracts: Contract | Sequence[Contract], topics: Topics, where: Mapping[str, str]
    ) -> list[Event]:
        sources = {c.address.lower(): c for c in ([contracts] if isinstance(contracts, Contract) else contracts)}
        encoded = [_hex(t) if t is None or isinstance(t, bytes) else [_hex(one) for one in t] for t in topics]
        logs = await self.request("eth_getLogs", {"address": list(sources), "topics": encoded, **where})
        return [decode_log(sources[entry["address"].lower()], entry) for entry in logs]


@asynccontextmanager
async def connect(urls: str, deployment: Deployment | None = None, chain_id: int | None = None) -> AsyncIterator[Chain]:
    """Open one or more URLs, separated by commas. Refuses a chain without `deployment`, or with another id."""
    timeout = min(max(5 * deployment.chain.block_seconds, 5), 30) if deployment else 30
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout)) as session:
        endpoints = Endpoints(session, urls, deployment.chain_id if deployment else chain_id)
        # One that is down for now is checked when its turn comes.
        for fault in await asyncio.gather(*map(endpoints.identify, endpoints.all), return_exceptions=True):
            if fault and not isinstance(fault, RpcUnreachable):
                raise fault
        chain_id = endpoints.chain_id or int(await endpoints.request("eth_chainId", []), 16)
        chain = Chain(endpoints, chain_id, deployment.chain if deployment else profile_for(chain_id))
        contracts = deployment.contracts() if deployment else []
        codes = await asyncio.gather(*(chain.request("eth_getCode", c.address, "latest") for c in contracts))
        for contract, code in zip(contracts, codes, strict=True):
            if code in (None, "0x"):
                problem = f"{chain.host} has no {contract.artifact.name} at {contract.address}"
                raise TidegateError(f"{problem}; the deployment file is for another chain, or this one was reset")
        yield chain


def as_request(call: Call, sender: str | None) -> dict[str, str]:
    fields = {"from": sender, "to": call.to, "data": _hex(call.data), "value": hex(call.value)}
    return {name: value for name, value in fields.items() if value is not None}


def decode_log(contract: Contract, entry: Mapping[str, Any]) -> Event:
    topics = [bytes.fromhex(topic[2:]) for topic in entry["topics"]]
    return contract.decode_event(topics, bytes.fromhex(entry["data"][2:]), int(entry["blockNumber"], 16))


def _hex(data: bytes | None) -> str | None:
    return None if data is None else "0x" + data.hex()
