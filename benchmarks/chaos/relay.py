"""An RPC endpoint in front of anvil that misbehaves on demand, and counts calls."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp import web
from eth_utils.crypto import keccak

from tidegate.devnet.processes import HOST, free_ports
from tidegate.web.serving import listening

_BLOCK_ARGUMENT = {"eth_call": 1, "eth_estimateGas": 1, "eth_getTransactionCount": 1, "eth_getBalance": 1}
_BLOCK_ARGUMENT["eth_getBlockByNumber"] = 0


@dataclass
class Relay:
    url: str
    upstream: str
    session: aiohttp.ClientSession
    calls: Counter[str] = field(default_factory=Counter)
    status: int = 200
    """Any other is the answer to everything."""
    swallow: tuple[str, ...] = ()
    """Methods, or "*", that are carried out and then never answered."""
    error: str | None = None
    """A JSON-RPC error for the methods in `refused`."""
    refused: tuple[str, ...] = ()
    drop_transactions: bool = False
    """They are acknowledged and thrown away."""
    stuck_at: int | None = None
    """Answer as a node would that has no later block."""
    max_log_range: int | None = None
    hide_base_fee: bool = False

    async def handle(self, request: web.Request) -> web.Response:
        call = await request.json()
        self.calls[call["method"]] += 1
        if self.status != 200:
            return web.Response(status=self.status)
        reply = await self._answer(call["method"], call["params"])
        while call["method"] in self.swallow or "*" in self.swallow:
            await asyncio.sleep(0.1)
            reply = {}
        if not reply:
            return web.Response(status=504)
        return web.json_response(reply | {"jsonrpc": "2.0", "id": call["id"]})

    async def _answer(self, method: str, params: list[Any]) -> dict[str, Any]:
        if method in self.refused:
            return {"error": {"code": -32000, "message": self.error}}
        if method == "eth_sendRawTransaction" and self.drop_transactions:
            return {"result": "0x" + keccak(hexstr=params[0]).hex()}
        query = params[0] if method == "eth_getLogs" else {}
        span = int(query["toBlock"], 16) - int(query["fromBlock"], 16) + 1 if "toBlock" in query else 0
        if self.max_log_range and span > self.max_log_range:
            return {"error": {"code": -32602, "message": f"query exceeds max block range {self.max_log_range}"}}
        if self.stuck_at is not None:
            return await self._answer_stale(method, params, self.stuck_at)
        reply = await self._ask(method, params)
        if self.hide_base_fee and method == "eth_getBlockByNumber":
            del reply["result"]["baseFeePerGas"]
        return reply

    async def _answer_stale(self, method: str, params: list[Any], head: int) -> dict[str, Any]:
        unknown = {"error": {"code": -32000, "message": "unknown block"}}
        place = _BLOCK_ARGUMENT.get(method, 0 if method == "eth_getLogs" else None)
        at = None if place is None else params[place]
        if isinstance(at, dict) and "blockHash" in at:
            block = (await self._ask("eth_getBlockByHash", [at["blockHash"], False])).get("result")
            if not block or int(block["number"], 16) > head:
                return unknown
        elif isinstance(at, dict):
            if int(at["fromBlock"], 16) > head:
                return {"result": []}
            at["toBlock"] = hex(min(int(at["toBlock"], 16), head))
        elif place is not None and at in ("latest", "pending"):
            params[place] = hex(head)
        elif at and int(at, 16) > head:
            return {"result": None} if method == "eth_getBlockByNumber" else unknown
        reply = await self._ask(method, params)
        if (
            method == "eth_getTransactionReceipt"
            and int((reply.get("result") or {}).get("blockNumber", "0"), 16) > head
        ):
            return {"result": None}
        return reply

    async def _ask(self, method: str, params: list[Any]) -> dict[str, Any]:
        body = {"jsonrpc": "2.0", "id": 0, "method": method, "params": params}
        async with self.session.post(self.upstream, json=body) as response:
            reply: dict[str, Any] = await response.json()
        return reply


@asynccontextmanager
async def relay_to(upstream: str) -> AsyncIterator[Relay]:
    (port,) = free_ports(1)
    async with aiohttp.ClientSession() as session:
        relay, app = Relay(f"http://{HOST}:{port}", upstream, session), web.Application(client_max_size=2**24)
        app.router.add_post("/{key:.*}", relay.handle)
        async with listening(app, HOST, port):
            yield relay
