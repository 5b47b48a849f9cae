"""Writes a node as Akash's Stack Definition Language."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from tidegate.drivers.protocol import CannotDeliver, NodeSpec
from tidegate.drivers.relay import MAX_BODY_BYTES
from tidegate.drivers.template import NodeTemplate

SERVICE = "node"
DENOM = "uact"
_BLOCKS_PER_HOUR = 600
_UACT_PER_DOLLAR = 1_000_000
_MAX_PRICE = 10_000_000
_GPU = re.compile(r"(?:nvidia[ -]*)?(?P<model>[a-z0-9 -]*?)(?:[ -]+(?P<ram>\d+) ?g(?:b|ib?))?")


def price_per_block(dollars_per_hour: Decimal) -> int:
    """In uact, rounded down."""
    return min(int(dollars_per_hour * _UACT_PER_DOLLAR / _BLOCKS_PER_HOUR), _MAX_PRICE)


def write_sdl(
    template: NodeTemplate, spec: NodeSpec, ceiling: int, region: str, auditors: Sequence[str], masked: bool = False
) -> str:
    """As JSON, which is YAML in which no text can be mistaken for a number."""
    command, env = template.render_container(spec, masked)
    size = template.resources
    ingress = {"port": template.port, "as": 80, "to": [{"global": True}]}
    service: dict[str, Any] = {
        "image": template.image,
        "env": [f"{name}={value}" for name, value in env.items()],
        "expose": [ingress | {"http_options": {"max_body_size": MAX_BODY_BYTES}}],
    }
    storage: list[dict[str, Any]] = [{"size": f"{size.storage_gib}Gi"}]
    resources = {"cpu": {"units": size.cpus}, "memory": {"size": f"{size.memory_gib}Gi"}, "storage": storage}
    placement: dict[str, Any] = {"pricing": {SERVICE: {"denom": DENOM, "amount": ceiling}}}
    if command:
        service["command"] = command
    if size.shared_memory_gib:
        in_memory = {"class": "ram", "persistent": False}
        storage.append({"name": "shm", "size": f"{size.shared_memory_gib}Gi", "attributes": in_memory})
        service["params"] = {"storage": {"shm": {"mount": "/dev/shm"}}}
    if size.gpus:
        resources["gpu"] = {"units": size.gpus, "attributes": {"vendor": {"nvidia": _gpu_models(spec.gpu)}}}
    if region:
        placement["attributes"] = {"region": region}
    if auditors:
        placement["signedBy"] = {"anyOf": list(auditors)}
    sdl = {
        "version": "2.0",
        "services": {SERVICE: service},
        "profiles": {"compute": {SERVICE: {"resources": resources}}, "placement": {"offer": placement}},
        "deployment": {SERVICE: {"offer": {"profile": SERVICE, "count": 1}}},
    }
    return json.dumps(sdl, indent=2)


def _gpu_models(gpu: str) -> list[dict[str, str]] | None:
    """Reads "a100", "RTX 4090" or "NVIDIA A100 80GB". None stands for any model."""
    match = _GPU.fullmatch(gpu.strip().lower())
    if match is None:
        raise CannotDeliver(f"the offer's GPU {gpu!r} is no Akash model; write it like a100, rtx4090 or a100 80GB")
    model = re.sub("[ -]", "", match["model"])
    return [{"model": model} | ({"ram": f"{match['ram']}Gi"} if match["ram"] else {})] if model else None
