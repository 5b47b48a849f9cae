"""A node that does as each request says, and the keys that reach it."""

import asyncio
import json
import secrets
from collections import defaultdict

from aiohttp import web

from tidegate.chain.signer import KeySigner
from tidegate.gateway.keys import ApiKey
from tidegate.inference import CHAT, Inference

GATEWAY, STRANGER = (KeySigner(secrets.token_bytes(32)) for _ in range(2))
FLOOD_BYTES = 256 * 2**20
KEY, NOTICE, CLOSES_AT = ApiKey(1, bytes(32)), 3600, 10**6
REQUEST = {"model": "small", "prompt": "Hello", "max_tokens": 4}
MAX_TOKENS = 50
USAGE = {"prompt_tokens": 2, "completion_tokens": 3}


class Node:
    def __init__(self):
        self.started, self.written = [], 0
        self.finish = defaultdict(asyncio.Event)

    async def answer(self, request):
        name = await request.text()
        self.started.append(name)
        stream = web.StreamResponse()
        await stream.prepare(request)
        await stream.write(name.encode())
        while name == "flood" and self.written < FLOOD_BYTES:
            await stream.write(bytes(2**16))
            self.written += 2**16
        if name.startswith("hold"):
            await self.finish[name].wait()
        if name == "hold, then crash":
            request.transport.abort()
        return stream

    async def chat(self, request):
        """Three words, which wait for the test. A stream gives the first sooner if its name begins with "eager".
        A "verbose" one is more than the sockets can hold."""
        body = await request.json()
        name = body["messages"][0]["content"]
        self.started.append(name)
        if not body.get("stream"):
            await self.finish[name].wait()
            if name == "fail":
                return web.json_response({}, status=500)
            return web.json_response({"choices": [{"message": {"content": "a b c"}}], "usage": USAGE})
        stream = web.StreamResponse()
        await stream.prepare(request)
        await stream.write(event(role="assistant"))
        if name == "verbose":
            for self.written in range(1, MAX_TOKENS + 1):
                await stream.write(event(content="a" * 2**20))
            return stream
        if not name.startswith("eager"):
            await self.finish[f"prompt of {name}"].wait()
        await stream.write(event(content="a"))
        await self.finish[name].wait()
        counted = json.dumps({"choices": [], "usage": USAGE}).encode()
        await stream.write(event(content=" b") + event(content=" c") + b"data: %s\n\ndata: [DONE]\n\n" % counted)
        return stream


def stream_prompt_units(name):
    return Inference.check(CHAT, Inference.chat(name, MAX_TOKENS).body | {"stream": True}).prompt_units


def event(**delta):
    return b"data: %s\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta}]}).encode()
