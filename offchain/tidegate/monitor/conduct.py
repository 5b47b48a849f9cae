"""Judges how leases treat the queue, which a probe can't show. Does no I/O."""

from collections import Counter
from collections.abc import Collection

from tidegate.chain.abi import Event
from tidegate.chain.enums import Outcome
from tidegate.chain.tickets import TicketBook, chunk_id, job_of

SUSPICIOUS_REFUSALS = 8


class Conduct:
    """A refusal alone proves nothing, since anyone can send bad input. So after a run of them the monitor sends a
    good request of its own, a canary, and only a lease that turns that down is at fault."""

    def __init__(self, monitor: str) -> None:
        self._monitor = monitor
        self._idle_since: dict[int, float] = {}
        self._waiting_since: dict[int, float] = {}
        self._refusals: Counter[int] = Counter()
        self._canaries: set[int] = set()
        self._refused_canary: set[int] = set()

    def hear(self, events: list[Event]) -> None:
        for event in events:
            match event.name:
                case "Submitted" if event["payer"] == self._monitor:
                    self._canaries.add(event["id"])
                case "Submitted":
                    # A reorganisation can give a canary's id to someone else's request.
                    self._canaries.discard(event["id"])
                case "Claimed":
                    self._idle_since.pop(event["lease"], None)
                case "Ended":
                    self._ended(event["id"], event["lease"], event["outcome"])

    def watch(self, book: TicketBook, able_to_claim: Collection[int], now: float) -> None:
        """Note since when each lease has held nothing, and since when each piece of work has waited."""
        waiting = [ticket.id for ticket in book.unheld.values() if ticket.deadline > now]
        waiting += [chunk_id(n, 0) for n, job in book.jobs.items() if job.unclaimed and job.template.deadline > now]
        self._waiting_since = {work: self._waiting_since.get(work, now) for work in waiting}
        idle = [lease for lease in able_to_claim if not book.held_by(lease)]
        self._idle_since = {lease: self._idle_since.get(lease, now) for lease in idle}

    def fault(self, lease: int, now: float, patience: float, may_run_batch: bool = True) -> str | None:
        if lease in self._refused_canary:
            return "it refused a good request"
        # A lease may rightly get nothing while others take each request within a block or two.
        waits = (since for work, since in self._waiting_since.items() if may_run_batch or not job_of(work))
        oldest = min(waits, default=now)
        if now - max(oldest, self._idle_since.get(lease, now)) > patience:
            return "it claims nothing while work waits"
        return None

    def wants_canary(self, open_leases: Collection[int]) -> bool:
        """True at most once for each run of refusals."""
        self._refused_canary.intersection_update(open_leases)
        self._refusals = Counter({lease: n for lease, n in self._refusals.items() if lease in open_leases})
        suspects = [lease for lease, count in self._refusals.items() if count >= SUSPICIOUS_REFUSALS]
        if self._canaries or not suspects:
            return False
        for lease in suspects:
            del self._refusals[lease]
        return True

    def _ended(self, ticket: int, lease: int, outcome: int) -> None:
        was_canary = ticket in self._canaries
        self._canaries.discard(ticket)
        if outcome == Outcome.DELIVERED:
            self._refusals.pop(lease, None)
        elif lease:
            self._refusals[lease] += 1
            if was_canary:
                self._refused_canary.add(lease)
