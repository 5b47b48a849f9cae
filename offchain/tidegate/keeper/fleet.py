"""The reconcile loop: starts and stops nodes until they agree with the provider's leases."""

import asyncio
import hashlib
import hmac
import logging
import time
from dataclasses import dataclass
from typing import Any

import aiohttp

from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.enums import State
from tidegate.chain.sender import Sender
from tidegate.chain.view import PoolView
from tidegate.drivers import CannotDeliver, Driver, Node, NodeSpec, NodeState, NodeTag
from tidegate.errors import TidegateError
from tidegate.keeper.node import RunningNode, limits_for
from tidegate.scheduling import Lane

log = logging.getLogger(__name__)


def scope_of(deployment: Deployment, pool: Pool, provider: str) -> str:
    """Marks the nodes of one provider in one pool, so that no other keeper's are ever touched."""
    name = f"{deployment.chain_id}/{pool.allocator_address}/{provider}"
    return hashlib.sha256(name.encode()).hexdigest()[:24]


@dataclass
class Fleet:
    view: PoolView
    sender: Sender
    driver: Driver
    provider: str
    session: aiohttp.ClientSession
    wait_target: float

    def __post_init__(self) -> None:
        self.nodes: dict[int, RunningNode] = {}
        """By lease."""
        self._scope = scope_of(self.view.deployment, self.view.pool, self.provider)
        # Derived from the chain key, so that a restarted keeper knows its nodes' keys without having stored them.
        self._secret = self.sender.signer.sign_text(f"Tidegate: derive the keys of the nodes in {self._scope}")
        self._providers: dict[int, str] = {}
        self._renewed_until: dict[int, int] = {}

    async def reconcile(self) -> None:
        listed = {node.tag.lease: node for node in await self.driver.list(self._scope)}
        # Judged by the clock as well as by the chain, so that nodes stop on time even if the chain is out of reach.
        wanted = {
            lease_id: lease
            for lease_id, lease in list(self.view.leases.items())
            if lease.expiry >= self.view.now() and await self._is_ours(lease)
        }
        for lease_id in self.nodes.keys() - wanted.keys():
            del self.nodes[lease_id]
        steps = [self._stop(node) for lease_id, node in listed.items() if lease_id not in wanted]
        steps += [self._keep(lease_id, lease, listed.get(lease_id)) for lease_id, lease in wanted.items()]
        for fault in await asyncio.gather(*steps, return_exceptions=True):
            if fault:
                expected = isinstance(fault, TidegateError)
                log.warning("reconciling a node failed: %s", fault, exc_info=None if expected else fault)

    async def stop_all(self) -> None:
        await asyncio.gather(*map(self._stop, await self.driver.list(self._scope)))

    async def _keep(self, lease_id: int, lease: Any, node: Node | None) -> None:
        spec = await self._spec(lease_id, lease)
        if lease.state == State.DRAINING and self._is_idle(lease_id):
            release = self.view.pool.allocator.release([lease_id])
            if await self.sender.simulate(release):
                await self.view.reach((await self.sender.send(release)).block)
                return
        if node is None and lease.state == State.STARTING:
            log.info("lease %d: starting a node", lease_id)
            try:
                await self.driver.start(spec)
            except CannotDeliver as error:
                await self._decline(lease_id, str(error))
        elif node is None or node.state == NodeState.FAILED:
            await self._decline(lease_id, f"its node failed: {node.detail}" if node else "its node is gone")
        else:
            if node.url and node.state == NodeState.RUNNING:
                await self._attach(lease_id, node.url, spec)
            if self._renewed_until.get(lease_id) != lease.expiry:
                await self.driver.renew(spec)
                self._renewed_until[lease_id] = lease.expiry

    async def _attach(self, lease_id: int, url: str, spec: NodeSpec) -> None:
        limits = limits_for(spec.slots, await self.view.serving())
        node = self.nodes.get(lease_id)
        if node is None:
            self.nodes[lease_id] = RunningNode(self.session, url, spec.api_key, limits, self.wait_target)
        else:
            node.url = url
            node.scheduler.set_limits(limits)

    async def _decline(self, lease_id: int, reason: str) -> None:
        log.warning("lease %d: declining, since %s", lease_id, reason)
        self.nodes.pop(lease_id, None)
        await self.view.reach((await self.sender.send(self.view.pool.allocator.decline(lease_id))).block)

    async def _stop(self, node: Node) -> None:
        log.info("lease %d: stopping its node", node.tag.lease)
        await self.driver.stop(node.tag)
        self._renewed_until.pop(node.tag.lease, None)

    async def _spec(self, lease_id: int, lease: Any) -> NodeSpec:
        offer, tag = await self.view.offer(lease.offer), NodeTag(self._scope, lease_id)
        api_key = hmac.new(self._secret, str(tag).encode(), "sha256").hexdigest()
        expires_at = time.time() + lease.expiry - self.view.now()
        return NodeSpec(tag, self.view.pool.model, lease.slots, offer.gpu, offer.region, api_key, expires_at)

    async def _is_ours(self, lease: Any) -> bool:
        if lease.offer not in self._providers:
            self._providers[lease.offer] = (await self.view.offer(lease.offer)).provider
        return self._providers[lease.offer] == self.provider

    def _is_idle(self, lease_id: int) -> bool:
        node = self.nodes.get(lease_id)
        return not self.view.book.held_by(lease_id) and not (node and any(map(node.load, Lane)))
