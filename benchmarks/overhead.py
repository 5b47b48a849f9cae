"""What a gateway and a keeper add to a request, beside LiteLLM's proxy on the same upstream.

The sides take turns in short rounds, so that other load on the machine falls on both alike.
"""

import asyncio
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks import upstream
from benchmarks.litellm_proxy import VERSION, litellm_proxy
from benchmarks.load import Target, connected, latencies, throughput
from benchmarks.one_node import KEEPER, OneNode, one_node
from tidegate.drivers import NodeTemplate

ROUNDS = 5
ROUND_SECONDS = 3
CLIENTS = 32
OPEN_STREAMS = 1000
SHORT_PROMPT, LONG_PROMPT = "tide " * 20, "tide " * 100_000
# The prompt, whether it streams, and how many are timed in each round.
LATENCY_CASES = {
    "plain_100B": (SHORT_PROMPT, False, 100),
    "streamed_100B": (SHORT_PROMPT, True, 30),
    "plain_500kB": (LONG_PROMPT, False, 20),
}


async def overhead_figures(litellm: Path, folder: Path) -> dict[str, Any]:
    port_file = folder / "upstream.port"
    node = NodeTemplate(command=[sys.executable, "-P", upstream.__file__, "{port}", str(port_file)], api_key_env="KEY")
    async with one_node(folder, upstream.MODEL, node, slots=1024) as system:
        direct, ours = Target(int(port_file.read_text()), ""), Target(system.port, system.key)
        async with litellm_proxy(litellm, direct.port, folder) as (theirs, _):
            sides = {"direct": direct, "tidegate": ours, "litellm": theirs}
            for target in sides.values():
                for stream in (False, True):
                    await throughput(target, target.request(SHORT_PROMPT, stream=stream), CLIENTS, 1)
            added, rates = await _added_latency(sides), await _throughput(sides)
        streams = await _open_streams(system, ours)
        return {
            "throughput_vs_litellm": min(row["ratio"] for row in rates.values()),
            "latency_vs_litellm": max(added[case]["ratio"] for case in ("plain_100B", "streamed_100B")),
            "requests_per_second": rates,
            "added_latency_ms": added,
            "open_streams": streams,
            "overhead_method": {
                "litellm": VERSION,
                "rounds": ROUNDS,
                "round_seconds": ROUND_SECONDS,
                "clients": CLIENTS,
                "chunks_per_stream": upstream.CHUNKS,
                "charged": system.stack.deployment.currency.format(int((await system.get("/v1/key"))["spent"])),
            },
        }


async def _added_latency(sides: dict[str, Target]) -> dict[str, dict[str, float]]:
    figures = {}
    for case, (prompt, stream, count) in LATENCY_CASES.items():
        samples: defaultdict[str, list[float]] = defaultdict(list)
        for _ in range(ROUNDS):
            for side, target in sides.items():
                samples[side] += await latencies(target, target.request(prompt, stream=stream), count)
        direct = median(samples.pop("direct"))
        row = {side: 1000 * (median(seconds) - direct) for side, seconds in samples.items()}
        row |= {"ratio": row["tidegate"] / row["litellm"], "direct_total": 1000 * direct}
        figures[case] = {name: round(value, 3) for name, value in row.items()}
    return figures


async def _throughput(sides: dict[str, Target]) -> dict[str, dict[str, Any]]:
    figures = {}
    for case, stream in (("plain", False), ("streamed", True)):
        rates = defaultdict(list)
        for _ in range(ROUNDS):
            for side, target in sides.items():
                request = target.request(SHORT_PROMPT, stream=stream)
                rates[side].append(await throughput(target, request, CLIENTS, ROUND_SECONDS))
        ratios = [ours / theirs for ours, theirs in zip(rates["tidegate"], rates["litellm"], strict=True)]
        figures[case] = {side: round(median(values), 1) for side, values in rates.items()} | {
            "ratio": round(median(ratios), 2),
            "ratio_by_round": [round(ratio, 2) for ratio in ratios],
        }
    return figures


async def _open_streams(system: OneNode, target: Target) -> dict[str, Any]:
    """Each process's highest resident memory while slow streams are open together."""
    request = target.request(upstream.SLOW, stream=True)
    processes = {name: psutil.Process(system.stack.children[name].process.pid) for name in ("gateway", KEEPER)}
    peaks = dict.fromkeys(processes, 0)
    open_now = most_open = 0

    async def stream() -> None:
        nonlocal open_now, most_open
        async with connected(target) as connection:
            head = await connection.begin(request)
            open_now += 1
            most_open = max(most_open, open_now)
            await connection.finish(head)
            open_now -= 1

    everything = asyncio.gather(*(stream() for _ in range(OPEN_STREAMS)))
    while not everything.done():
        peaks = {name: max(peaks[name], process.memory_info().rss) for name, process in processes.items()}
        await asyncio.wait([everything], timeout=0.25)
    completed = len(await everything)
    megabytes = {name: round(peak / 1e6) for name, peak in peaks.items()}
    return {"open_at_once": most_open, "completed": completed, "peak_resident_mb": megabytes}
