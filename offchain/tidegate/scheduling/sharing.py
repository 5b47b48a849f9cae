"""Keeps one client's long requests from shutting every other client out."""

import asyncio
from collections import Counter

from .waiting import Ticket


class Displaced(Exception):
    """The work was cancelled to give another client a slot, and is not repeatable."""


class Shares:
    """Running interactive attempts, each by the time-out scope it runs in, and the requests that are owed a slot."""

    def __init__(self) -> None:
        self._clients: dict[asyncio.Timeout, str] = {}
        self._owed: dict[str, Ticket] = {}

    def open(self, scope: asyncio.Timeout, client: str) -> None:
        self._clients[scope] = client

    def close(self, scope: asyncio.Timeout) -> None:
        self._clients.pop(scope, None)

    def make_room_for(self, ticket: Ticket, fair_share: int, now: float) -> None:
        """If its client has no slot and another has more than `fair_share`, cancel that one's youngest attempt."""
        held = Counter(self._clients.values())
        if ticket.client in held or ticket.client in self._owed:
            return
        for scope, client in reversed(self._clients.items()):
            if held[client] > fair_share:
                self._owed[ticket.client] = ticket
                self.close(scope)
                scope.reschedule(now)
                return

    def next_owed(self) -> Ticket | None:
        """It goes before the queue's order, which could give the slot straight back to the client that lost it."""
        return next((ticket for ticket in self._owed.values() if not ticket.granted.done()), None)

    def stop_waiting(self, ticket: Ticket) -> None:
        if self._owed.get(ticket.client) is ticket:
            del self._owed[ticket.client]
