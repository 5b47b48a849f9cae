"""The stand-in model with two faults. SIGUSR1 makes it answer garbage; a token file makes it never start.

Run as `python node.py TOKEN PORT MODEL SLOTS`.
"""

import os
import signal
import sys
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from tidegate.standin import Settings, create_app

SECONDS_PER_TOKEN = 0.02


def main(token: str, port: str, model: str, slots: str) -> None:
    try:
        Path(token).unlink()
        signal.pause()
    except FileNotFoundError:
        pass
    broken: list[int] = []
    signal.signal(signal.SIGUSR1, lambda number, _: broken.append(number))

    @web.middleware
    async def garble(request: web.Request, handler: Handler) -> web.StreamResponse:
        return web.json_response({"choices": os.urandom(8).hex()}) if broken else await handler(request)

    app = create_app(Settings(os.environ["STANDIN_API_KEY"], model, int(slots), 0, SECONDS_PER_TOKEN))
    app.middlewares.append(garble)
    web.run_app(app, host="127.0.0.1", port=int(port), print=None, shutdown_timeout=0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
