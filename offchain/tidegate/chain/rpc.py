"""Reads a chain through one JSON-RPC endpoint."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from web3 import AsyncHTTPProvider
from web3.types import RPCEndpoint

from tidegate.chain.abi import Call, Contract, Event, decode_revert
from tidegate.chain.deployment import LOCAL_CHAIN_IDS
from tidegate.errors import TidegateError
from tidegate.retrying import retrying

REQUEST_SECONDS = 30
LOG_RANGE = 2000
"""Blocks per log query, at first. An endpoint that refuses a range is asked for half of it."""

Topics = Sequence[bytes | Sequence[bytes] | None]


class RpcError(TidegateError):
    """The endpoint refused a request."""


class RpcUnreachable(TidegateError):
    """No answer came. A transaction may have been received all the same."""


@dataclass(frozen=True)
class Block:
    number: int
    timestamp: int
    hash: str
    base_fee: int | None


class Chain:
    def __init__(self, provider: AsyncHTTPProvider, host: str) -> None:
        self._provider = provider
        self._log_range = LOG_RANGE
        # The rest of the URL often holds an API key, so no message shows it.
        self.host = host
        self.id = 0

    @property
    def is_local(self) -> bool:
        return self.id in LOCAL_CHAIN_IDS

    async def request(self, method: str, *params: object) -> Any:
        reply: Mapping[str, Any] = await retrying(RpcUnreachable)(self._post, method, params)
        if error := reply.get("error"):
            error = error if isinstance(error, Mapping) else {"message": error}
            data = error.get("data")
            if isinstance(data, str) and data.startswith("0x") and "revert" in str(error.get("message")).lower():
                raise decode_revert(bytes.fromhex(data[2:]))
            raise RpcError(f"{self.host} refused {method}: {error.get('message')}")
        return reply.get("result")

    async def read(self, call: Call, block: int | str = "latest", sender: str | None = None) -> Any:
        """What `call` returns, without sending it."""
        tag = hex(block) if isinstance(block, int) else block
        return call.decode(bytes.fromhex((await self.request("eth_call", as_request(call, sender), tag))[2:]))

    async def block(self, number: int | None = None) -> Block:
        found = await self.request("eth_getBlockByNumber", "latest" if number is None else hex(number), False)
        if found is None:
            raise RpcError(f"{self.host} does not have block {number}")
        base_fee = int(found["baseFeePerGas"], 16) if found.get("baseFeePerGas") else None
        return Block(int(found["number"], 16), int(found["timestamp"], 16), found["hash"], base_fee)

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

    async def events(self, contract: Contract, topics: Topics, first: int, last: int) -> list[Event]:
        """The contract's events that match `topics`, in blocks `first` to `last`, oldest first."""
        encoded = [_hex(t) if t is None or isinstance(t, bytes) else [_hex(one) for one in t] for t in topics]
        events: list[Event] = []
        while first <= last:
            end = min(last, first + self._log_range - 1)
            query = {
                "address": contract.address,
                "topics": encoded,
                "fromBlock": hex(first),
                "toBlock": hex(end),
            }
            try:
                logs = await self.request("eth_getLogs", query)
            except RpcError:
                # Endpoints word their limits on range and on results in many ways.
                if end == first:
                    self._log_range = LOG_RANGE
                    raise
                self._log_range = (end - first + 1) // 2
                continue
            events += [decode_log(contract, entry) for entry in logs]
            first = end + 1
        return events

    async def _post(self, method: str, params: Sequence[object]) -> Any:
        try:
            return await self._provider.make_request(RPCEndpoint(method), list(params))
        except aiohttp.ClientResponseError as error:
            kind = RpcUnreachable if error.status == 429 or error.status >= 500 else RpcError
            raise kind(f"{self.host} answered {method} with HTTP {error.status}") from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise RpcUnreachable(f"no JSON-RPC answer from {self.host} ({type(error).__name__})") from None


@asynccontextmanager
async def connect(url: str, chain_id: int | None = None) -> AsyncIterator[Chain]:
    """Open `url`, and refuse it unless it serves `chain_id`."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise TidegateError("the RPC URL must start with http:// or https://")
    timeout = aiohttp.ClientTimeout(total=REQUEST_SECONDS)
    provider = AsyncHTTPProvider(url, {"timeout": timeout}, exception_retry_configuration=None)
    # web3's own session opens a new connection for each request.
    async with aiohttp.ClientSession() as session:
        await provider.cache_async_session(session)
        chain = Chain(provider, parts.netloc.rpartition("@")[2])
        chain.id = int(await chain.request("eth_chainId"), 16)
        if chain_id not in (None, chain.id):
            raise TidegateError(f"{chain.host} serves chain {chain.id}, but the deployment is on {chain_id}")
        yield chain


def as_request(call: Call, sender: str | None) -> dict[str, str]:
    fields = {"from": sender, "to": call.to, "data": _hex(call.data), "value": hex(call.value)}
    return {name: value for name, value in fields.items() if value is not None}


def decode_log(contract: Contract, entry: Mapping[str, Any]) -> Event:
    topics = [bytes.fromhex(topic[2:]) for topic in entry["topics"]]
    return contract.decode_event(topics, bytes.fromhex(entry["data"][2:]), int(entry["blockNumber"], 16))


def _hex(data: bytes | None) -> str | None:
    return None if data is None else "0x" + data.hex()
