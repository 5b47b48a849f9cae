"""JSON-RPC over one or several URLs. One is in use at a time, and the next takes over when it fails."""

import logging
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from web3.providers.async_base import AsyncJSONBaseProvider
from web3.types import RPCEndpoint, RPCResponse

from tidegate.chain.abi import decode_revert
from tidegate.errors import TidegateError
from tidegate.retrying import retrying

log = logging.getLogger(__name__)

# A working endpoint answers every other method that Tidegate calls.
_REFUSABLE = ("eth_call", "eth_estimateGas", "eth_getLogs", "eth_sendRawTransaction")
# Errors that tell of the endpoint and not of the request. JSON-RPC has no agreed codes for them.
_ENDPOINT_TROUBLE = re.compile(
    r"rate.?limit|too many requests|timed? ?out|header not found|unknown block|block.*not found|BlockOutOfRange"
    r"|missing trie node|internal (server )?error|unavailable",
    re.IGNORECASE,
)


class RpcError(TidegateError):
    """The endpoint refused a request."""


class RpcUnreachable(TidegateError):
    """No usable answer came. A transaction may have been received all the same."""


class WrongChain(TidegateError):
    pass


class _SessionProvider(AsyncJSONBaseProvider):
    """web3's `AsyncHTTPProvider` takes a thread lock for each call. A cancelled call can leave it taken, and then
    every later call waits for ever."""

    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        super().__init__()
        self._session, self._url = session, url

    async def make_request(self, method: RPCEndpoint, params: Any) -> RPCResponse:
        body, headers = self.encode_rpc_request(method, params), {"Content-Type": "application/json"}
        async with self._session.post(self._url, data=body, headers=headers, raise_for_status=True) as reply:
            return self.decode_rpc_response(await reply.read())


class Endpoint:
    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise TidegateError("an RPC URL must start with http:// or https://")
        # The rest of the URL often holds an API key, so no message shows it.
        self.host = parts.netloc.rpartition("@")[2]
        self.chain_id: int | None = None
        self._provider = _SessionProvider(session, url)

    async def request(self, method: str, params: Sequence[object]) -> Any:
        try:
            reply: object = await self._provider.make_request(RPCEndpoint(method), list(params))
        except aiohttp.ClientResponseError as error:
            # Some endpoints refuse a log query that is too wide with a status of their own choosing.
            kind = RpcError if method == "eth_getLogs" and error.status in (400, 413) else RpcUnreachable
            raise kind(f"{self.host} answered {method} with HTTP {error.status}") from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise RpcUnreachable(f"no JSON-RPC answer from {self.host} ({type(error).__name__})") from None
        match reply:
            case {"error": fault} if fault:
                raise self._error(method, fault if isinstance(fault, Mapping) else {"message": fault})
            case {"result": result}:
                return result
        raise RpcUnreachable(f"{self.host} does not speak JSON-RPC")

    def _error(self, method: str, fault: Mapping[str, Any]) -> TidegateError:
        message, data = str(fault.get("message")), fault.get("data")
        if "revert" in message.lower() and isinstance(data, str) and re.fullmatch("0x([0-9a-fA-F]{2})*", data):
            return decode_revert(bytes.fromhex(data[2:]))
        is_trouble = method.startswith("eth_") and method not in _REFUSABLE
        kind = RpcUnreachable if is_trouble or _ENDPOINT_TROUBLE.search(message) else RpcError
        return kind(f"{self.host} refused {method}: {message}")


class Endpoints:
    def __init__(self, session: aiohttp.ClientSession, urls: str, chain_id: int | None) -> None:
        """`urls` are separated by commas or spaces. Each must serve `chain_id`, or else the same as the first."""
        self.all = [Endpoint(session, url) for url in urls.replace(",", " ").split() or [""]]
        self.current, self.chain_id = self.all[0], chain_id
        self._quiet_until = 0.0

    async def request(self, method: str, params: Sequence[object]) -> Any:
        unanswered: list[str] = []
        try:
            return await retrying(RpcUnreachable, attempts=3)(self._try_each, method, params, unanswered)
        except RpcError as refusal:
            if unanswered and method == "eth_sendRawTransaction":
                raise RpcUnreachable(f"{refusal}, but an earlier try may have got through") from None
            raise

    def leave(self, endpoint: Endpoint, reason: object) -> None:
        """Go on to the next endpoint, unless another task has already left this one."""
        if endpoint is self.current and len(self.all) > 1:
            self.current = self.all[(self.all.index(endpoint) + 1) % len(self.all)]
            # While all are down, every request goes round them all.
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + 10
                log.warning("changing to %s: %s", self.current.host, reason)

    async def identify(self, endpoint: Endpoint) -> None:
        if endpoint.chain_id is None:
            endpoint.chain_id = int(await endpoint.request("eth_chainId", []), 16)
        self.chain_id = self.chain_id or endpoint.chain_id
        if endpoint.chain_id != self.chain_id:
            raise WrongChain(f"{endpoint.host} serves chain {endpoint.chain_id}, but chain {self.chain_id} is needed")

    async def _try_each(self, method: str, params: Sequence[object], faults: list[str]) -> Any:
        for _ in self.all:
            endpoint = self.current
            try:
                await self.identify(endpoint)
                return await endpoint.request(method, params)
            except (RpcUnreachable, WrongChain) as error:
                faults.append(str(error))
                self.leave(endpoint, error)
        raise RpcUnreachable("; ".join(faults[-len(self.all) :]))
