"""One lane's bounded queue: who goes next, and who is turned away."""

import asyncio
import math
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from .rules import adapted_wait_target, is_late, late_turn_is_due, mean_run_after


class WaitTarget:
    """How long an item should wait at most: fixed, or in step with how long recent ones took to run."""

    def __init__(self, fixed: float | None) -> None:
        if fixed is not None and not fixed > 0:
            raise ValueError(f"wait_target must be a positive number of seconds, not {fixed!r}")
        self._fixed = fixed
        self._mean_run = 0.0

    @property
    def seconds(self) -> float:
        return self._fixed or adapted_wait_target(self._mean_run)

    def record_run(self, seconds: float) -> None:
        self._mean_run = mean_run_after(self._mean_run, seconds)


class QueueFull(Exception):
    """The lane's queue is at its bound. The work was never started."""


@dataclass(eq=False, slots=True)
class Ticket:
    """One attempt's place in a queue."""

    client: str
    arrived: float
    sequence: int
    """Orders arrivals across lanes, even within one tick of the clock."""
    cancellable: bool
    is_retry: bool
    granted: asyncio.Future[None]
    alarm: asyncio.TimerHandle | None = None


class _RoundRobin:
    """Tickets in order of arrival, served one client after another."""

    def __init__(self) -> None:
        self.tickets: OrderedDict[Ticket, None] = OrderedDict()
        self.clients: OrderedDict[str, OrderedDict[Ticket, None]] = OrderedDict()

    def add(self, ticket: Ticket) -> None:
        own = self.clients.setdefault(ticket.client, OrderedDict())
        own[ticket] = self.tickets[ticket] = None
        if ticket.is_retry:
            self.tickets.move_to_end(ticket, last=False)
            own.move_to_end(ticket, last=False)

    def remove(self, ticket: Ticket) -> None:
        own = self.clients[ticket.client]
        del own[ticket], self.tickets[ticket]
        if not own:
            del self.clients[ticket.client]

    def peek(self) -> Ticket:
        return next(iter(next(iter(self.clients.values()))))

    def oldest(self) -> Ticket | None:
        return next(iter(self.tickets), None)

    def end_turn(self, client: str) -> None:
        if client in self.clients:
            self.clients.move_to_end(client)


class LaneQueue:
    """Clients take turns, and items still within `wait_target` go before those past it."""

    def __init__(self, bound: int, wait_target: WaitTarget) -> None:
        self._bound = bound
        self._wait_target = wait_target
        self._timely = _RoundRobin()
        self._late = _RoundRobin()
        self._per_client: Counter[str] = Counter()
        self._last_turn: dict[str, float] = {}
        self._oldest_passed_over = 0

    def __len__(self) -> int:
        return len(self._timely.tickets) + len(self._late.tickets)

    def __iter__(self) -> Iterator[Ticket]:
        """Oldest first."""
        return chain(self._late.tickets, self._timely.tickets)

    def add(self, ticket: Ticket) -> None:
        """Queue the ticket or raise QueueFull. A retry was admitted before, so it always fits."""
        if len(self) >= self._bound and not ticket.is_retry:
            self._make_room_for(ticket.client)
        self._timely.add(ticket)
        self._per_client[ticket.client] += 1

    def discard(self, ticket: Ticket) -> None:
        for group in (self._timely, self._late):
            if ticket in group.tickets:
                group.remove(ticket)
                self._per_client[ticket.client] -= 1
                if not self._per_client[ticket.client]:
                    del self._per_client[ticket.client]
                    self._last_turn.pop(ticket.client, None)

    def peek(self, now: float) -> Ticket:
        """The ticket whose turn it is. The queue must not be empty."""
        while (oldest := self._timely.oldest()) and is_late(oldest.arrived, now, self._wait_target.seconds):
            self._timely.remove(oldest)
            self._late.add(oldest)
        oldest_late = self._late.oldest()
        if oldest_late is None:
            return self._timely.peek()
        if late_turn_is_due(self._oldest_passed_over):
            return oldest_late
        late = self._late.peek()
        if not self._timely.tickets:
            return late
        timely = self._timely.peek()
        return late if self._would_lap(timely, late) else timely

    def take(self, ticket: Ticket, now: float) -> None:
        """Remove a ticket that is being served, and pass the turn on."""
        passed_over = self._late.oldest() not in (None, ticket)
        self._oldest_passed_over = self._oldest_passed_over + 1 if passed_over else 0
        self._last_turn[ticket.client] = now
        self.discard(ticket)
        self._timely.end_turn(ticket.client)
        self._late.end_turn(ticket.client)

    def _would_lap(self, timely: Ticket, late: Ticket) -> bool:
        """Whether `timely` would be its client's second turn ahead of a client with only late items.

        Without this, a client that keeps sending would always be timely and make the others late.
        """
        if late.client in self._timely.clients:
            return False
        return self._last_turn.get(timely.client, -math.inf) > self._last_turn.get(late.client, late.arrived)

    def _make_room_for(self, client: str) -> None:
        """Turn away the newest item of whichever client holds the most places, counting the newcomer."""
        full = QueueFull(f"the queue is at its bound of {self._bound} waiting items")
        [(heaviest, places)] = self._per_client.most_common(1)
        if places <= self._per_client[client] + 1:
            raise full
        newest = next(reversed(self._timely.clients.get(heaviest) or self._late.clients[heaviest]))
        if newest.is_retry:
            raise full
        self.discard(newest)
        if not newest.granted.cancelled():
            newest.granted.set_exception(full)
