"""Probes leases and attests them."""

import asyncio
import logging
from collections import defaultdict, deque
from contextlib import aclosing
from typing import Any

from pydantic import Field

from tidegate.chain.deployment import Deployment
from tidegate.chain.enums import Role, State
from tidegate.chain.sender import Sender
from tidegate.chain.upkeep import upkeep
from tidegate.chain.view import PoolView
from tidegate.errors import TidegateError
from tidegate.files import Section
from tidegate.inference import Inference
from tidegate.monitor.conduct import Conduct
from tidegate.monitor.probe import ProbeFailed, probe
from tidegate.retrying import repeat
from tidegate.web.outbound import KeeperCaller, UrlPolicy
from tidegate.web.tokens import TokenIssuer

log = logging.getLogger(__name__)

LEASES_PER_ATTESTATION = 64
LATENCY_SAMPLES = 5
CANARY = "Name a colour."


class MonitorConfig(Section):
    poll_seconds: float = Field(default=5, gt=0)
    probe_seconds: float = Field(default=60, gt=0)
    """How long a probe may take, waiting for a slot included."""
    idle_seconds: float = Field(default=120, gt=0)
    """How long a lease may hold nothing while work waits."""
    allow_http: bool = False
    allow_private_addresses: bool = False


class PoolMonitor:
    def __init__(self, view: PoolView, sender: Sender, keepers: KeeperCaller, config: MonitorConfig) -> None:
        self._view, self._sender, self._keepers, self._config = view, sender, keepers, config
        self._conduct = Conduct(sender.address)
        self._probes: dict[int, asyncio.Task[str | None]] = {}
        self._last_round = 0.0
        self._latencies: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=LATENCY_SAMPLES))
        view.listeners.append(self._conduct.hear)

    async def step(self) -> None:
        """Start the probes that are due and report those that have ended, so that a slow one delays no other."""
        view = self._view
        await view.refresh()
        now = view.now()
        leases = {lease_id: lease for lease_id, lease in view.leases.items() if lease.expiry > now}
        able = [i for i, lease in leases.items() if lease.state == State.ACTIVE and not view.was_struck(i)]
        self._conduct.watch(view.book, able, now)

        # Running leases are probed together, so that one transaction renews them all.
        leasing, _ = await view.recent(view.pool.allocator.get_settings())
        term = leasing.term_seconds
        new_round = now - self._last_round >= term / 4
        self._last_round = now if new_round else self._last_round
        for lease_id, lease in leases.items():
            due = new_round or lease.state == State.STARTING or (view.was_struck(lease_id) and not lease.strikes)
            if due and lease_id not in self._probes:
                seconds = min(self._config.probe_seconds, term / 3)
                self._probes[lease_id] = asyncio.create_task(self._examine(lease_id, lease, seconds))
        if self._probes:
            await asyncio.wait(self._probes.values(), timeout=self._config.poll_seconds)
        await self._report({i: self._probes.pop(i) for i, task in list(self._probes.items()) if task.done()})
        await self._correct_latencies()
        if self._conduct.wants_canary(leases) and view.pool.api == "chat":
            await self._send_canary()

    def close(self) -> None:
        for task in self._probes.values():
            task.cancel()

    async def _examine(self, lease_id: int, lease: Any, seconds: float) -> str | None:
        """What is wrong with the lease, if anything."""
        offer = await self._view.offer(lease.offer)
        try:
            latency = await probe(self._keepers, self._view.pool, offer, lease_id, seconds)
        except ProbeFailed as error:
            return f"its probe failed: {error}"
        self._latencies[lease.offer].append(latency)
        return self._conduct.fault(lease_id, self._view.now(), self._config.idle_seconds)

    async def _report(self, probes: dict[int, asyncio.Task[str | None]]) -> None:
        verdicts = {}
        for lease_id, task in probes.items():
            lease = self._view.leases.get(lease_id)
            if error := task.exception():
                log.warning("lease %d could not be judged: %s", lease_id, error)
            elif lease and task.result() and lease.state == State.STARTING:
                log.info("lease %d is not ready: %s", lease_id, task.result())
            elif lease:
                verdicts[lease_id] = task.result()
                if task.result():
                    log.warning("lease %d is unhealthy: %s", lease_id, task.result())
        ids = list(verdicts)
        for start in range(0, len(ids), LEASES_PER_ATTESTATION):
            batch = ids[start : start + LEASES_PER_ATTESTATION]
            healthy, unhealthy = [i for i in batch if not verdicts[i]], [i for i in batch if verdicts[i]]
            try:
                receipt = await self._sender.send(self._view.pool.allocator.attest(healthy, unhealthy))
            except TidegateError:
                self._last_round = 0.0
                raise
            await self._view.reach(receipt.block)

    async def _correct_latencies(self) -> None:
        """The quickest of several probes leaves out queueing. Small differences are not worth a transaction."""
        for offer_id in [i for i, samples in self._latencies.items() if len(samples) == LATENCY_SAMPLES]:
            measured = min(max(round(min(self._latencies.pop(offer_id)) * 1000), 1), 65_535)
            offer = await self._view.chain.read(self._view.deployment.registry.get_offer(offer_id))
            if abs(measured - (offer.measured_latency_ms or offer.latency_ms)) > max(250, measured / 4):
                await self._sender.send(self._view.deployment.registry.correct_latency(offer_id, measured))

    async def _send_canary(self) -> None:
        view, queue = self._view, self._view.pool.queue
        units = Inference.chat(CANARY).prompt_units + 8
        fee = await view.chain.read(queue.quote_inline(units, 0))
        await self._sender.pay(view.deployment, queue.submit_inline(CANARY.encode(), units, 0, fee), fee)


async def run_monitor(sender: Sender, deployment: Deployment, config: MonitorConfig) -> None:
    """Watches every pool of the deployment until it is cancelled."""
    chain = sender.chain
    if not (await chain.read(deployment.authority.has_role(Role.MONITOR, sender.address)))[0]:
        raise TidegateError(f"{sender.address} does not hold this deployment's monitor role")
    policy = UrlPolicy(config.allow_http or chain.is_local, config.allow_private_addresses or chain.is_local)

    async def watch(view: PoolView, keepers: KeeperCaller) -> None:
        monitor = PoolMonitor(view, sender, keepers, config)
        log.info("monitoring the pool for %s", view.pool.model)
        try:
            async with asyncio.TaskGroup() as loops:
                loops.create_task(repeat("attesting", monitor.step, config.poll_seconds))
                loops.create_task(repeat("upkeep", lambda: upkeep(view, sender), config.poll_seconds))
        finally:
            monitor.close()

    keepers = KeeperCaller(deployment, TokenIssuer(sender.signer), policy)
    async with aclosing(keepers), asyncio.TaskGroup() as pools:
        for pool in deployment.pools:
            pools.create_task(watch(PoolView(chain, deployment, pool), keepers))
