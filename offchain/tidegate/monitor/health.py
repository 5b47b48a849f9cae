"""Probes one pool's leases and attests them."""

import asyncio
import logging
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

from tidegate.chain.enums import State
from tidegate.chain.sender import Sender
from tidegate.chain.view import PoolView
from tidegate.client import AsyncClient
from tidegate.inference import Inference, parse_object
from tidegate.monitor.conduct import Conduct
from tidegate.monitor.probe import NoAnswer, ProbeFailed, probe
from tidegate.probing import probe_request
from tidegate.web.outbound import KeeperCaller

log = logging.getLogger(__name__)

LEASES_PER_ATTESTATION = 256
LATENCY_SAMPLES = 5


@dataclass(frozen=True)
class Verdict:
    fault: str | None = None
    silent_since: float | None = None
    """When the probe began, if nothing at all came back."""


@dataclass
class PoolMonitor:
    view: PoolView
    sender: Sender
    keepers: KeeperCaller
    client: AsyncClient
    probe_seconds: float
    idle_seconds: float

    def __post_init__(self) -> None:
        self._conduct = Conduct(self.sender.address)
        self._probes: dict[int, asyncio.Task[Verdict]] = {}
        self._last_round = self._last_contact = 0.0
        self._excused_at: dict[int, float] = {}
        self._latencies: dict[int, deque[float]] = defaultdict(lambda: deque(maxlen=LATENCY_SAMPLES))
        self.view.listeners.append(self._conduct.hear)

    async def step(self) -> None:
        """Start the probes that are due and report those that have ended, so that a slow one delays no other."""
        view, now = self.view, self.view.now()
        leases = {lease_id: lease for lease_id, lease in view.leases.items() if lease.expiry > now}
        able = [i for i, lease in leases.items() if lease.state == State.ACTIVE and not view.was_struck(i)]
        self._conduct.watch(view.book, able, now)

        # Running leases are probed together, so that one transaction renews them all.
        leasing, _ = await view.recent(view.pool.allocator.get_settings())
        interval = leasing.term_seconds / 4
        new_round = now - self._last_round >= interval
        self._last_round = now if new_round else self._last_round
        for lease_id, lease in leases.items():
            # What another monitor has only just attested needs no second transaction.
            due = new_round and (now - lease.attested_at > interval / 4 or lease.strikes)
            due = due or lease.state == State.STARTING or (view.was_struck(lease_id) and not lease.strikes)
            if due and lease_id not in self._probes:
                seconds = min(self.probe_seconds, interval)
                self._probes[lease_id] = asyncio.create_task(self._examine(lease_id, lease, seconds))
        if self._probes:
            await asyncio.wait(self._probes.values(), timeout=2 * view.chain.profile.poll_seconds)
        await self._report({i: self._probes.pop(i) for i, task in list(self._probes.items()) if task.done()})
        await self._correct_a_latency()
        if self._conduct.wants_canary(leases):
            await self._send_canary()

    def close(self) -> None:
        for task in self._probes.values():
            task.cancel()

    async def _examine(self, lease_id: int, lease: Any, seconds: float) -> Verdict:
        may_run_batch = lease.slots > (await self.view.serving()).reserved_slots
        offer, started = await self.view.offer(lease.offer), time.monotonic()
        try:
            self._latencies[lease.offer].append(await probe(self.keepers, self.view.pool, offer, lease_id, seconds))
            fault = self._conduct.fault(lease_id, self.view.now(), self.idle_seconds, may_run_batch)
        except NoAnswer as error:
            return Verdict(f"its probe got {error}", silent_since=started)
        except ProbeFailed as error:
            fault = f"its probe failed: {error}"
        self._last_contact = time.monotonic()
        return Verdict(fault)

    async def _report(self, probes: dict[int, asyncio.Task[Verdict]]) -> None:
        faults: dict[int, str | None] = {}
        for lease_id, task in probes.items():
            lease = self.view.leases.get(lease_id)
            if error := task.exception():
                log.warning("lease %d could not be judged: %s", lease_id, error)
            elif lease and self._counts(lease_id, lease, task.result()):
                faults[lease_id] = task.result().fault
        ids = list(faults)
        for start in range(0, len(ids), LEASES_PER_ATTESTATION):
            batch = ids[start : start + LEASES_PER_ATTESTATION]
            call = self.view.pool.allocator.attest([i for i in batch if not faults[i]], [i for i in batch if faults[i]])
            # If this fails, the next step probes again rather than a round later.
            last_round, self._last_round = self._last_round, 0.0
            await self.view.reach((await self.sender.send(call)).block)
            self._last_round = last_round

    def _counts(self, lease_id: int, lease: Any, verdict: Verdict) -> bool:
        if verdict.fault is None:
            return True
        if lease.state == State.STARTING:
            log.debug("lease %d is not ready: %s", lease_id, verdict.fault)
            return False
        is_silent = verdict.silent_since is not None and verdict.silent_since > self._last_contact
        # An offer gets the benefit of the doubt once a day, or going dark would earn it a minimum term each time.
        if is_silent and self._is_excused(lease):
            # A lease that really is dead is not renewed either, and so ends at its expiry.
            log.warning("lease %d gave no answer, but neither has any other; it gets no strike", lease_id)
            return False
        log.warning("lease %d is unhealthy: %s", lease_id, verdict.fault)
        return True

    def _is_excused(self, lease: Any) -> bool:
        now = self.view.now()
        self._excused_at = {offer: at for offer, at in self._excused_at.items() if at > now - 86400}
        return bool(lease.opened_at <= self._excused_at.setdefault(lease.offer, now))

    async def _correct_a_latency(self) -> None:
        """The quickest of several probes leaves out queueing. Small differences are not worth a transaction."""
        for offer_id in [i for i, samples in self._latencies.items() if len(samples) == LATENCY_SAMPLES]:
            measured = min(max(round(min(self._latencies.pop(offer_id)) * 1000), 1), 65_535)
            offer = await self.view.offer(offer_id)
            if abs(measured - (offer.measured_latency_ms or offer.latency_ms)) > max(250, measured / 4):
                await self.sender.send(self.view.deployment.registry.correct_latency(offer_id, measured))
                return

    async def _send_canary(self) -> None:
        """Private, like most requests, so that a keeper that can't reach the gateways fails it too."""
        path, body = probe_request(self.view.pool.model, self.view.pool.api)
        await self.client.submit(Inference.check(path, parse_object(body)))
