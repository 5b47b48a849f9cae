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
from tidegate.chain.upkeep import LEASES_PER_CALL
from tidegate.chain.view import PoolView
from tidegate.drivers import CannotDeliver, Driver, DriverError, Node, NodeSpec, NodeState, NodeTag
from tidegate.errors import TidegateError
from tidegate.keeper.node import RunningNode, limits_for
from tidegate.probing import probe_request
from tidegate.retrying import gather_all
from tidegate.scheduling import Lane

log = logging.getLogger(__name__)

UNKNOWN_LEASE_SECONDS = 600
KEY_CHECK_SECONDS = 5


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
    wait_target: float | None

    def __post_init__(self) -> None:
        self.nodes: dict[int, RunningNode] = {}
        """By lease."""
        self._scope = scope_of(self.view.deployment, self.view.pool, self.provider)
        # Derived from the chain key, so that a restarted keeper knows its nodes' keys without having stored them.
        self._secret = self.sender.signer.sign_text(f"Tidegate: derive the keys of the nodes in {self._scope}")
        self._keys: dict[int, str] = {}
        """By lease, the key that its node was given or has accepted."""
        self._wanted_in: dict[int, int] = {}
        """By lease, the last block in which it was open and its node was there."""
        self._started_at = time.monotonic()
        self._declining: set[int] = set()
        self._renewed_until: dict[int, int] = {}

    async def reconcile(self) -> None:
        try:
            listed = {node.tag.lease: node for node in await self.driver.list(self._scope)}
        except DriverError as error:
            await self._decline_unstarted(f"its platform can't be used: {error}")
            raise
        # Judged by the clock as well as by the chain, so that nodes stop on time even if the chain is out of reach.
        wanted = {
            lease_id: lease
            for lease_id, lease in list(self.view.leases.items())
            if lease.expiry >= self.view.now() and (await self.view.offer(lease.offer)).provider == self.provider
        }
        self._declining &= wanted.keys()
        self._wanted_in = {i: block for i, block in self._wanted_in.items() if i in wanted or i in listed}
        self._keys = {i: key for i, key in self._keys.items() if i in wanted or i in listed}
        for lease_id in self.nodes.keys() - wanted.keys():
            del self.nodes[lease_id]
        steps = [self._stop_if_over(node) for lease_id, node in listed.items() if lease_id not in wanted]
        steps += [self._keep(lease_id, lease, listed.get(lease_id)) for lease_id, lease in wanted.items()]
        for fault in await asyncio.gather(*steps, return_exceptions=True):
            if fault:
                expected = isinstance(fault, TidegateError)
                log.warning("reconciling a node failed: %s", fault, exc_info=None if expected else fault)

    async def send_lease_changes(self) -> None:
        """Decline leases without a node and release idle draining ones. Apart from `reconcile`, so that a slow
        transaction never delays a node's start or stop."""
        view, allocator = self.view, self.view.pool.allocator
        calls = [allocator.decline(lease_id) for lease_id in self._declining if lease_id in view.leases]
        idle = [
            i for i in self.nodes if i in view.leases and view.leases[i].state == State.DRAINING and self._is_idle(i)
        ]
        if idle and await self.sender.simulate(release := allocator.release(idle[:LEASES_PER_CALL])):
            calls.append(release)
        receipts = await gather_all(map(self.sender.send, calls))
        await view.reach(max((receipt.block for receipt in receipts), default=0))

    async def stop_all(self) -> None:
        await gather_all(map(self._stop, await self.driver.list(self._scope)))

    async def _keep(self, lease_id: int, lease: Any, node: Node | None) -> None:
        spec = await self._spec(lease_id, lease)
        if node and self.view.head:
            self._wanted_in[lease_id] = self.view.head.number
        if lease_id in self._declining:
            return
        if node is None and lease.state == State.STARTING:
            log.info("lease %d: starting a node", lease_id)
            self._keys[lease_id] = spec.api_key
            try:
                await self.driver.start(spec)
            except CannotDeliver as error:
                self._decline(lease_id, str(error))
        elif node is None:
            # A node that this keeper never saw may be another keeper's, so the monitor must find it gone too.
            if lease_id in self._wanted_in or lease.strikes:
                self._decline(lease_id, "its node is gone")
        elif node.state == NodeState.FAILED:
            self._decline(lease_id, f"its node failed: {node.detail}")
        elif node.url and lease_id not in self._keys and await self._refuses_key(node.url, spec):
            self._decline(lease_id, "its node refuses this keeper; it was started with another key")
        else:
            if node.url and node.state == NodeState.RUNNING:
                await self._attach(lease_id, node.url, spec)
            if self._renewed_until.get(lease_id) != lease.expiry:
                await self.driver.renew(spec)
                self._renewed_until[lease_id] = lease.expiry

    async def _refuses_key(self, url: str, spec: NodeSpec) -> bool:
        """For a node that this process did not start. A server checks the key before it finds the request empty."""
        path, _ = probe_request(spec.model, self.view.pool.api)
        headers, timeout = {"Authorization": f"Bearer {spec.api_key}"}, aiohttp.ClientTimeout(KEY_CHECK_SECONDS)
        try:
            async with self.session.post(
                url + path, json={}, headers=headers, timeout=timeout, allow_redirects=False
            ) as reply:
                if reply.status in (401, 502, 503):  # With the last two, it is still loading.
                    return reply.status == 401
        except TimeoutError:
            pass  # Asking again would slow every round, and the monitor judges a node that hangs.
        except aiohttp.ClientError:
            return False
        self._keys[spec.tag.lease] = spec.api_key
        return False

    async def _attach(self, lease_id: int, url: str, spec: NodeSpec) -> None:
        limits = limits_for(spec.slots, await self.view.serving())
        node = self.nodes.get(lease_id)
        if node is None:
            self.nodes[lease_id] = RunningNode(
                self.session, self.view.pool, url, spec.api_key, limits, self.wait_target
            )
        else:
            node.url = url
            node.scheduler.set_limits(limits)

    def _decline(self, lease_id: int, reason: str) -> None:
        log.warning("lease %d: declining, since %s", lease_id, reason)
        self.nodes.pop(lease_id, None)
        self._declining.add(lease_id)

    async def _decline_unstarted(self, reason: str) -> None:
        """Otherwise the pool would wait out the start deadline before it took the next offer."""
        for lease_id, lease in list(self.view.leases.items()):
            is_new = lease.state == State.STARTING and lease_id not in self._wanted_in.keys() | self._declining
            if is_new and (await self.view.offer(lease.offer)).provider == self.provider:
                self._decline(lease_id, reason)

    async def _stop(self, node: Node) -> None:
        log.info("lease %d: stopping its node", node.tag.lease)
        await self.driver.stop(node.tag)
        self._renewed_until.pop(node.tag.lease, None)

    async def _spec(self, lease_id: int, lease: Any) -> NodeSpec:
        offer, tag = await self.view.offer(lease.offer), NodeTag(self._scope, lease_id)
        # The time tells apart leases of one name on a chain and on its fork, or on a chain that was reset.
        derived = hmac.new(self._secret, f"{tag} {lease.opened_at}".encode(), "sha256").hexdigest()
        api_key = self._keys.get(lease_id, derived)  # A reorganisation can move that time under a running node.
        expires_at = time.time() + lease.expiry - self.view.now()
        rent = self.view.deployment.currency.in_dollars(lease.price_per_hour)
        return NodeSpec(tag, self.view.pool.model, lease.slots, offer.gpu, offer.region, api_key, expires_at, rent)

    async def _stop_if_over(self, node: Node) -> None:
        if await self._is_over(node.tag.lease):
            await self._stop(node)

    async def _is_over(self, lease_id: int) -> bool:
        """Whether the lease is gone for good. A node that is stopped by mistake takes minutes to replace."""
        if lease_id in self.view.leases:
            return True
        if lease_id not in self._wanted_in:
            # Found at start-up. An endpoint that lags has not heard of the newest leases.
            if time.monotonic() > self._started_at + UNKNOWN_LEASE_SECONDS:
                return True
            lease = await self.view.chain.read(self.view.pool.allocator.get_lease(lease_id), self.view.head or "latest")
            return bool(lease.state != State.NONE)
        profile, head = self.view.chain.profile, self.view.head
        chain_is_away = head is not None and self.view.now() - head.timestamp > 10 * profile.block_seconds + 10
        return self.view.is_confirmed(self._wanted_in[lease_id] + 1) or chain_is_away

    def _is_idle(self, lease_id: int) -> bool:
        node = self.nodes.get(lease_id)
        return not self.view.book.held_by(lease_id) and not (node and any(map(node.load, Lane)))
