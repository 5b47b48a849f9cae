"""Runs nodes on the operator's own devices, each through its `tidegate device-agent`."""

import asyncio
import json
import logging
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

from pydantic import Field, model_validator

from tidegate.addresses import Address
from tidegate.drivers.api import BareUrl, CallFailed, PlatformApi, Refused, Reply, is_exposed
from tidegate.drivers.credentials import MASK
from tidegate.drivers.device_messages import Challenge, NodeList, Order, Proof, Renewal
from tidegate.drivers.loading import DriverOptions
from tidegate.drivers.polling import PollTimer
from tidegate.drivers.protocol import CannotDeliver, DriverError, Node, NodeSpec, NodeState, NodeTag

log = logging.getLogger(__name__)

CALL_SECONDS = 20
RETRY_SECONDS = 5
"""A silent device is left alone for this long, so that it does not slow down the care of the others."""


class NotTrusted(DriverError):
    """The device has not shown that it is what the configuration says."""


class Device(DriverOptions):
    url: BareUrl
    address: Address


class DeviceOptions(DriverOptions):
    devices: tuple[Device, ...] = Field(min_length=1, max_length=256)
    allow_plain_http: bool = False
    """Allows devices without TLS, which exposes prompts and the keeper's sign-in to the network."""
    poll_seconds: float = Field(default=2, ge=0, le=60)
    recheck_seconds: float = Field(default=300, ge=0, le=86400)
    patience_seconds: float = Field(default=60, ge=0, le=3600)
    """How long a device may be silent before its nodes count as gone."""

    @model_validator(mode="after")
    def _check_devices(self) -> Self:
        if len({device.address for device in self.devices}) < len(self.devices):
            raise ValueError("a device is listed twice")
        if not self.allow_plain_http and any(is_exposed(device.url) for device in self.devices):
            raise ValueError("a device on another machine takes https, or allow_plain_http")
        return self


class DeviceTrust(Protocol):
    """How keeper and device know each other. It is handed in, since it takes a chain key and a chain."""

    def sign_in(self, device: str) -> Mapping[str, str]:
        """Headers that only this device accepts."""

    async def verify(self, device: str, url: str, nonce: str, proof: Proof) -> None:
        """Raises `NotTrusted`, or another `DriverError` if there is no telling just now."""


@dataclass
class _Agent:
    address: str
    api: PlatformApi
    nodes: Sequence[Node] = ()
    heard_at: float = -math.inf
    silent_at: float = -math.inf
    last_fault: str = ""
    checked_at: float = -math.inf
    distrust: str | None = None
    """None until it has been checked, and empty if it passed."""


class DeviceDriver:
    def __init__(self, options: DeviceOptions, trust: DeviceTrust) -> None:
        self._options, self._trust = options, trust
        self._agents = [self._agent_for(device) for device in options.devices]
        self._placing = asyncio.Lock()
        self._timer = PollTimer(options.poll_seconds)

    async def start(self, spec: NodeSpec) -> None:
        async with self._placing:
            if await self._holders(spec.tag):
                return
            self._timer.expire(spec.tag.scope)
            refusals = []
            for agent in sorted(self._agents, key=lambda agent: len(agent.nodes)):
                if agent.distrust or agent.silent_at > agent.heard_at:
                    refusals.append(agent.distrust or agent.last_fault)
                    continue
                try:
                    body = _order(spec, spec.api_key)
                    await agent.api.call(Reply, "PUT", f"/v1/nodes/{spec.tag}", body=body, hide=[spec.api_key])
                    return
                except Refused as error:
                    refusals.append(str(error))
            raise CannotDeliver("; ".join(refusals))

    async def renew(self, spec: NodeSpec) -> None:
        body = Renewal(seconds_left=_seconds_left(spec)).model_dump()
        for agent in await self._holders(spec.tag):
            await agent.api.call(Reply, "PATCH", f"/v1/nodes/{spec.tag}", body=body)

    async def stop(self, tag: NodeTag) -> None:
        for agent in await self._holders(tag):
            await agent.api.call(Reply, "DELETE", f"/v1/nodes/{tag}")
            agent.nodes = [node for node in agent.nodes if node.tag != tag]

    async def list(self, scope: str) -> Sequence[Node]:
        if self._timer.is_due(scope):
            await self._hear_all()
            self._timer.polled(scope)
        # A node is on two devices only if one of them fell silent during its start. `stop` ends both.
        nodes = {node.tag: node for agent in self._agents for node in agent.nodes if node.tag.scope == scope}
        return [nodes[tag] for tag in sorted(nodes)]

    def preview(self, spec: NodeSpec) -> str:
        return f"PUT {self._agents[0].api.url}/v1/nodes/{spec.tag}\n{json.dumps(_order(spec, MASK), indent=2)}"

    async def check(self) -> str:
        models = []
        for agent in self._agents:
            await self._verify(agent)
            models.append(f"{agent.address} runs {', '.join((await _listing(agent)).models)}")
        return f"every device is registered and obeys this keeper: {'; '.join(models)}"

    async def close(self) -> None:
        for agent in self._agents:
            await agent.api.close()

    def _agent_for(self, device: Device) -> _Agent:
        name, address = f"device {device.address}", device.address
        api = PlatformApi(name, device.url, lambda _: self._trust.sign_in(address), seconds=CALL_SECONDS, attempts=2)
        return _Agent(address, api)

    async def _holders(self, tag: NodeTag) -> Sequence[_Agent]:
        def known() -> Sequence[_Agent]:
            return [agent for agent in self._agents if any(node.tag == tag for node in agent.nodes)]

        if not known():
            await self._hear_all()
        return known()

    async def _hear_all(self) -> None:
        await asyncio.gather(*map(self._hear, self._agents))

    async def _hear(self, agent: _Agent) -> None:
        if time.monotonic() > agent.silent_at + RETRY_SECONDS:
            try:
                await self._judge(agent)
                listing = await _listing(agent)
            except DriverError as error:
                # A device that can't be judged yet must not keep the others' nodes from being renewed.
                if not isinstance(error, CallFailed) and all(other.distrust is None for other in self._agents):
                    raise
                log.warning("%s", error)
                agent.silent_at, agent.last_fault = time.monotonic(), str(error)
            else:
                agent.heard_at = time.monotonic()
                tags = {entry.name: tag for entry in listing.nodes if (tag := NodeTag.parse(entry.name))}
                agent.nodes = [
                    _node(agent, tags[entry.name], entry.state, entry.detail)
                    for entry in listing.nodes
                    if entry.name in tags
                ]
                return
        if time.monotonic() > agent.heard_at + self._options.patience_seconds:
            agent.nodes = ()

    async def _judge(self, agent: _Agent) -> None:
        # After a silence, something else may be answering at the device's URL.
        interval = RETRY_SECONDS if agent.distrust else math.inf
        is_due = time.monotonic() >= agent.checked_at + min(interval, self._options.recheck_seconds)
        if not (is_due or agent.silent_at > agent.heard_at):
            return
        try:
            await self._verify(agent)
            agent.distrust = ""
        except NotTrusted as error:
            agent.distrust = str(error)
        except DriverError as error:
            if isinstance(error, CallFailed) or agent.distrust is None:
                raise
            log.warning("device %s keeps its last verdict: %s", agent.address, error)
        agent.checked_at = time.monotonic()

    async def _verify(self, agent: _Agent) -> None:
        challenge = Challenge(nonce=secrets.token_hex(32))
        proof = await agent.api.call(Proof, "POST", "/v1/identity", body=challenge.model_dump())
        await self._trust.verify(agent.address, agent.api.url, challenge.nonce, proof)


async def _listing(agent: _Agent) -> NodeList:
    return await agent.api.call(NodeList, "GET", "/v1/nodes")


def _node(agent: _Agent, tag: NodeTag, state: NodeState, detail: str) -> Node:
    if agent.distrust:
        return Node(tag, NodeState.FAILED, None, agent.distrust)
    return Node(tag, state, f"{agent.api.url}/nodes/{tag}" if state == NodeState.RUNNING else None, detail)


def _seconds_left(spec: NodeSpec) -> int:
    return max(0, math.ceil(spec.expires_at - time.time()))


def _order(spec: NodeSpec, api_key: str) -> dict[str, object]:
    return Order(model=spec.model, slots=spec.slots, api_key=api_key, seconds_left=_seconds_left(spec)).model_dump()
