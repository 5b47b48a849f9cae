"""Decides how much each of a keeper's leases should claim. Does no I/O."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tidegate.scheduling import Limits, choose_lane


@dataclass
class Appetite:
    """One lease, as it will stand once its finished work is delivered."""

    lease: int
    limits: Limits
    """On what the chain lets it hold."""
    held_requests: int
    held_chunks: int
    interactive_load: int
    """Requests on its node or on their way, from the chain and the fast lane."""
    batch_load: int
    requests: int = 0
    chunks: int = 0

    def wants_request(self) -> bool:
        held = self.held_requests + self.requests
        # The fast lane can fill the node, but must not shut out requests on chain altogether.
        has_room = self.interactive_load + self.requests < self.limits.slots or held == 0
        return has_room and held + self.held_chunks + self.chunks < self.limits.slots

    def wants_chunk(self, chunk_size: int) -> bool:
        held = self.held_requests + self.requests, self.held_chunks + self.chunks
        allowed = choose_lane(self.limits, *held, interactive_waits=False, batch_waits=True, credit=0)[0] is not None
        return allowed and (self.batch_load + self.chunks * chunk_size < self.limits.slots or not any(held))


def holding_limits(limits: Limits, multiple: int) -> Limits:
    return replace(
        limits,
        slots=limits.slots * multiple,
        reserved=limits.reserved * multiple,
        batch_quota=limits.batch_quota * multiple,
    )


def share_out(leases: Sequence[Appetite], requests: int, chunks: int, chunk_size: int) -> None:
    """Give each waiting ticket to the least loaded lease that has room. The chain picks the lane of each claim."""
    weighted = any(lease.limits.batch_weight for lease in leases)
    # Under weights the chain may give batch a turn while requests wait, so room must be left to ask for it.
    for is_chunk, waiting in sorted([(False, requests), (True, chunks)], reverse=weighted):
        heap = sorted((_fullness(lease, is_chunk, chunk_size), position) for position, lease in enumerate(leases))
        while heap and waiting:
            lease = leases[position := heapq.heappop(heap)[1]]
            if lease.wants_chunk(chunk_size) if is_chunk else lease.wants_request():
                lease.chunks += is_chunk
                lease.requests += not is_chunk
                waiting -= 1
                heapq.heappush(heap, (_fullness(lease, is_chunk, chunk_size), position))


def _fullness(lease: Appetite, is_chunk: bool, chunk_size: int) -> float:
    load = lease.batch_load + lease.chunks * chunk_size if is_chunk else lease.interactive_load + lease.requests
    return load / lease.limits.slots
