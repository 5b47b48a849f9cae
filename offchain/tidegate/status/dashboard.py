"""A read-only page about every pool. It is one document: no script, and nothing fetched from elsewhere."""

import asyncio
import logging
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from aiohttp import web
from jinja2 import Environment, PackageLoader

from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.rpc import Chain
from tidegate.retrying import in_background, repeat
from tidegate.status.snapshot import Snapshot, first_block_within, take_snapshot
from tidegate.status.wording import LEASE_COLUMNS, facts, lease_cells
from tidegate.web.serving import create_app, listening

log = logging.getLogger(__name__)

HISTORY_SECONDS = 6 * 3600
PAST_SIGNALS = 200
_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'", "Cache-Control": "no-store"}
_CHARTS = {
    "Requests an hour": ["requests_per_hour"],
    "Nodes": ["target", "active"],
    "Waiting": ["waiting", "batch_inputs_waiting"],
}
_NAMES = {"requests_per_hour": "demand", "waiting": "interactive", "batch_inputs_waiting": "batch"}


class Chart(NamedTuple):
    title: str
    top: int
    lines: dict[str, str]
    """By name, an SVG path in a box 100 wide and 100 high."""


@dataclass
class PoolHistory:
    pool: Pool
    now: Snapshot | None = None
    fault: str = ""
    samples: deque[tuple[int, dict[str, int]]] = field(default_factory=deque)

    def add(self, now: Snapshot) -> None:
        self.now, self.fault = now, ""
        self.samples.append((now.time, {name: getattr(now, name) for names in _CHARTS.values() for name in names}))
        while self.samples[0][0] < now.time - HISTORY_SECONDS:
            self.samples.popleft()

    def charts(self) -> list[Chart]:
        start = self.samples[0][0]
        span = max(self.samples[-1][0] - start, 1)
        charts = []
        for title, names in _CHARTS.items():
            top = max(1, *(values.get(name, 0) for _, values in self.samples for name in names))
            lines = {}
            for name in names:
                points = [((t - start) * 100 / span, 100 - v[name] * 100 / top) for t, v in self.samples if name in v]
                steps = "".join(f"H{x:.2f}V{y:.1f}" for x, y in points[1:])
                lines[_NAMES.get(name, name)] = "M{:.2f} {:.1f}".format(*points[0]) + steps + "H100"
            charts.append(Chart(title, top, lines))
        return charts


async def run_dashboard(chain: Chain, deployment: Deployment, host: str, port: int, seconds: float) -> None:
    """Samples every `seconds`, however many people are looking. Runs until it is cancelled."""
    histories = [PoolHistory(pool, samples=await _past_signals(chain, deployment, pool)) for pool in deployment.pools]
    environment = Environment(loader=PackageLoader("tidegate.status", "."), autoescape=True)
    environment.filters["clock"] = lambda time: f"{datetime.fromtimestamp(time, UTC):%H:%M:%S}"
    helpers = {"facts": facts, "lease_cells": lease_cells, "columns": LEASE_COLUMNS, "currency": deployment.currency}
    template, page = environment.get_template("dashboard.html", globals=helpers), ""

    async def sample() -> None:
        nonlocal page
        taken = (take_snapshot(chain, deployment, history.pool) for history in histories)
        results = await asyncio.gather(*taken, return_exceptions=True)
        for history, result in zip(histories, results, strict=True):
            if isinstance(result, Snapshot):
                history.add(result)
            else:
                history.fault = "The chain can't be read just now, so this is out of date."
        page = template.render(histories=histories, chain=chain.profile.name, refresh=max(round(seconds), 2))
        if faults := [result for result in results if isinstance(result, BaseException)]:
            raise faults[0]

    async def show(_: web.Request) -> web.Response:
        return web.Response(text=page, content_type="text/html", headers=_HEADERS)

    await sample()
    app = create_app(1024)
    app.router.add_get("/", show)
    async with listening(app, host, port), in_background(repeat("sampling", sample, seconds)):
        log.info("the dashboard is at http://%s:%d", host, port)
        await asyncio.Event().wait()


async def _past_signals(chain: Chain, deployment: Deployment, pool: Pool) -> deque[tuple[int, dict[str, int]]]:
    """The chain recalls demand and fleet only for the moments at which the fleet changed."""
    head, allocator = await chain.block(), pool.allocator
    first = first_block_within(chain, deployment, head, HISTORY_SECONDS)
    samples: deque[tuple[int, dict[str, int]]] = deque()
    for event in (await chain.events(allocator, [allocator.artifact.topic("ScaleSignal")], first, head.number))[
        -PAST_SIGNALS:
    ]:
        decision, active = event["decision"], event["fleet"].active
        values = {"requests_per_hour": decision.requests_per_hour, "target": decision.target, "active": active}
        samples.append(((await chain.block(event.block)).timestamp, values))
    return samples
