"""The flood in real time, through a gateway and a keeper, on llama.cpp. Batch items are flex requests.

Unlike the simulated slots, these share one processor, so a full node is slower for everyone.
"""

import asyncio
import math
import os
import random
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.flood import BATCH_LENGTH, BATCH_OUTSTANDING, FIRST_SEED, HEADLINE_LOAD, SIGMA, SLOTS
from benchmarks.one_node import OneNode, one_node
from tidegate.drivers import NodeTemplate
from tidegate.scheduling import Percentiles

MODEL = "real"
INTERACTIVE_TOKENS = 12
CALIBRATION_SECONDS = 10
PHASE_SECONDS = 60


@dataclass(frozen=True)
class Answer:
    seconds: float
    slot_seconds: float
    """As llama.cpp timed it."""
    ended: float


async def real_flood_figures(server: str, weights: str, folder: Path) -> dict[str, Any]:
    threads = max(1, (os.cpu_count() or 1) - 1)
    command = [server, "--model", weights, "--alias", "{model}", "--host", "{host}", "--port", "{port}"]
    command += ["--parallel", "{slots}", "--ctx-size", str(1024 * SLOTS), "--threads", str(threads)]
    async with one_node(folder, MODEL, NodeTemplate(command=command, api_key_env="LLAMA_API_KEY"), SLOTS) as system:
        rate = HEADLINE_LOAD * await _capacity(system)
        quiet, _ = await _phase(system, rate, batch_clients=0)
        flooded, utilisation = await _phase(system, rate, BATCH_OUTSTANDING)
    before, during = _summary(quiet), _summary(flooded)
    return {
        "p95_ratio": round(during["p95_seconds"] / before["p95_seconds"], 2),
        "utilisation": round(utilisation, 3),
        "quiet": before,
        "flooded": during,
        "model": Path(weights).name,
        "threads": threads,
        "requests_per_second": round(rate, 2),
        "phase_seconds": PHASE_SECONDS,
    }


async def _ask(system: OneNode, rng: random.Random, mean_tokens: int, tier: str = "default") -> Answer:
    tokens = max(1, round(rng.lognormvariate(math.log(mean_tokens) - SIGMA**2 / 2, SIGMA)))
    body = {"model": MODEL, "prompt": "Once upon a time", "max_tokens": tokens, "ignore_eos": True}
    started = time.monotonic()
    async with system.http.post("/v1/completions", json=body | {"service_tier": tier}) as reply:
        timings = (await reply.json())["timings"]
    ended = time.monotonic()
    return Answer(ended - started, (timings["prompt_ms"] + timings["predicted_ms"]) / 1000, ended)


async def _capacity(system: OneNode) -> float:
    """Interactive requests a second with every slot busy."""
    rng, started, answered = random.Random(FIRST_SEED), time.monotonic(), 0

    async def client() -> None:
        nonlocal answered
        while time.monotonic() < started + CALIBRATION_SECONDS:
            await _ask(system, rng, INTERACTIVE_TOKENS)
            answered += 1

    await asyncio.gather(*(client() for _ in range(SLOTS)))
    return answered / (time.monotonic() - started)


async def _phase(system: OneNode, rate: float, batch_clients: int) -> tuple[list[Answer], float]:
    """The interactive answers, and the share of slot time that went to work that completed."""
    arrivals, sizes, batch_sizes = (random.Random(f"{name} {FIRST_SEED}") for name in ("arrivals", "sizes", "batch"))
    start = due = time.monotonic()
    end = start + PHASE_SECONDS
    batch: list[Answer] = []

    async def supply_batch() -> None:
        while time.monotonic() < end:
            batch.append(await _ask(system, batch_sizes, BATCH_LENGTH * INTERACTIVE_TOKENS, "flex"))

    async with asyncio.TaskGroup() as tasks:
        for _ in range(batch_clients):
            tasks.create_task(supply_batch())
        requests = []
        while (due := due + arrivals.expovariate(rate)) < end:
            await asyncio.sleep(due - time.monotonic())
            requests.append(tasks.create_task(_ask(system, sizes, INTERACTIVE_TOKENS)))
    interactive = [request.result() for request in requests]
    useful = sum(max(0, a.slot_seconds - max(0, a.ended - end)) for a in interactive + batch)
    return interactive, useful / (SLOTS * PHASE_SECONDS)


def _summary(answers: list[Answer]) -> dict[str, float]:
    latency = Percentiles.of(answer.seconds for answer in answers)
    outside = Percentiles.of(answer.seconds - answer.slot_seconds for answer in answers)
    return {
        "requests": len(answers),
        "p50_seconds": round(latency.p50, 3),
        "p95_seconds": round(latency.p95, 3),
        "p95_seconds_outside_slot": round(outside.p95, 3),
    }
