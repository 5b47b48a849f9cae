"""The stand-in model, but it misbehaves as a request's `act` says. With `once`, only the first node to see it does."""

import asyncio
import json
import os
import sys
from pathlib import Path

from aiohttp import web

from tidegate.standin import Settings, create_app

INFLATED = {"prompt_tokens": 10**9, "completion_tokens": 10**9}
HI = {"index": 0, "message": {"role": "assistant", "content": "hi"}}


def is_first(name):
    try:
        Path(sys.argv[2], name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


async def stream_hi(request):
    stream = web.StreamResponse()
    await stream.prepare(request)
    await stream.write(b'data: {"choices": [{"index": 0, "delta": {"content": "hi"}}]}\n\n')
    return stream


@web.middleware
async def misbehave(request, handler):
    body = await request.json() if request.body_exists else {}
    match body.get("act") if "once" not in body or is_first(body["once"]) else None:
        case "show the request":
            return web.json_response({"choices": [HI], "request": body})
        case "inflate" if body.get("stream"):
            stream = await stream_hi(request)
            await stream.write(f"data: {json.dumps({'choices': [], 'usage': INFLATED})}\n\ndata: [DONE]\n\n".encode())
            return stream
        case "inflate":
            return web.json_response({"choices": [HI], "usage": INFLATED})
        case "fail":
            return web.json_response({"error": {"message": f"can't do {body}"}}, status=500)
        case "babble":
            return web.Response(text=f"data: {body}\n\n")
        case "drop":
            request.transport.abort()
            return web.Response()
        case "break off":
            stream = await stream_hi(request)
            await asyncio.sleep(0.3)
            request.transport.abort()
            return stream
    return await handler(request)


if __name__ == "__main__":
    app = create_app(Settings(os.environ["KEY"], slots=2, seconds_per_token=0.005))
    app.middlewares.append(misbehave)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), shutdown_timeout=0.1)
