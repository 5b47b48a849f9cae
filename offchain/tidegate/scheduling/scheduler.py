"""Runs work in a bounded number of slots."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import count, islice
from typing import TypeVar

from .borrowing import LoadAverage, Loans
from .policy import Lane, Limits, require_count
from .rules import RECHECK_SECONDS, choose_or_lend, holds_batch_back, recall_time
from .sharing import Displaced, Shares
from .stats import LaneRecorder, LaneStats, Outcome
from .waiting import LaneQueue, QueueFull, Ticket, WaitTarget

T = TypeVar("T")
INTERACTIVE, BATCH = Lane.INTERACTIVE, Lane.BATCH

log = logging.getLogger("tidegate.scheduling")


class _RecalledError(Exception):
    """The attempt was cancelled to free its slot for an interactive request."""


class SlotScheduler:
    """Shares slots between two lanes on one event loop. Work runs in its caller's task.

    `max_queue` bounds each lane's waiting items. Interactive items that have waited longer than
    `wait_target` seconds, which by default follows their run time, yield to those that have not. With
    `borrow`, repeatable batch work may use the reserved slots and is cancelled, at most `max_retries`
    times, when interactive work needs one. With `share_after`, an interactive client that has waited that
    many seconds with no slot takes one from a client that holds more than half of them.
    """

    def __init__(
        self,
        limits: Limits,
        *,
        borrow: bool = False,
        max_queue: int = 1024,
        wait_target: float | None = None,
        max_retries: int = 16,
        share_after: float | None = None,
    ) -> None:
        require_count("max_queue", max_queue, 1)
        require_count("max_retries", max_retries, 0)
        if share_after is not None and not share_after > 0:
            raise ValueError(f"share_after must be a positive number of seconds, not {share_after!r}")
        self._wait_target = WaitTarget(wait_target)
        self._share_after = share_after
        self._borrow = borrow
        self._max_retries = max_retries
        self._running = [0, 0]
        self._queues = (LaneQueue(max_queue, self._wait_target), LaneQueue(max_queue, WaitTarget(math.inf)))
        self._recorders = (LaneRecorder(), LaneRecorder())
        self._sequence = count()
        self._credit = 0
        self._load = LoadAverage()
        self._loans = Loans()
        self._shares = Shares()
        self._alarm: asyncio.TimerHandle | None = None
        self.set_limits(limits)

    @property
    def limits(self) -> Limits:
        return self._limits

    def set_limits(self, limits: Limits) -> None:
        """Apply new limits at once. Work above a lowered limit is not cancelled on that account."""
        self._limits = limits
        self._limits_when_lending = replace(limits, reserved=0)
        self._dispatch()

    def running(self, lane: Lane) -> int:
        return self._running[lane]

    def waiting(self, lane: Lane) -> int:
        return len(self._queues[lane])

    def stats(self) -> dict[Lane, LaneStats]:
        return {lane: self._recorders[lane].summary(self.running(lane), self.waiting(lane)) for lane in Lane}

    async def run(
        self,
        lane: Lane,
        work: Callable[[], Awaitable[T]],
        *,
        client: str = "",
        task_id: object = None,
        repeatable: bool = True,
        fair_share: int | None = None,
    ) -> T:
        """Wait for a slot, await `work()` in it, and return its result or raise its error.

        `work` is called again if it is cancelled for an interactive request. With `repeatable=False`,
        batch work is never cancelled, and interactive work that is raises Displaced. Raises QueueFull,
        at once or while waiting, if the lane has no room for this `client`. Cancelling the caller gives
        up the place or the slot. `fair_share` is how many slots this request leaves to any other client
        under `share_after`, if not half of them.
        """
        if lane is not INTERACTIVE:
            lane = Lane(lane)
        clock = asyncio.get_running_loop().time
        arrived = clock()
        started = None
        retries = 0
        outcome: Outcome = "abandoned"
        try:
            while True:
                # Every change dispatches, so a free slot is one that nobody waiting may take.
                if lane is INTERACTIVE and self._free() > 0:
                    self._count_running(lane, +1, arrived)
                    cancellable = False
                else:
                    cancellable = await self._wait_for_slot(lane, client, arrived, repeatable, retries, fair_share)
                started = clock()
                recallable = cancellable or (lane is INTERACTIVE and self._share_after)
                try:
                    result = await (self._attempt_recallably(lane, work, client) if recallable else work())
                    outcome = "completed"
                    return result
                except _RecalledError:
                    if not repeatable:
                        raise Displaced("another client needed the slot") from None
                    self._recorders[lane].counts["retried"] += 1
                    started = None
                    retries += 1
                finally:
                    self._release(lane, clock())
        except Exception as error:
            outcome = "refused" if started is None and isinstance(error, QueueFull) else "failed"
            raise
        finally:
            ended = clock()
            duration = 0.0 if started is None else ended - started
            wait = (ended if started is None else started) - arrived
            self._recorders[lane].record(outcome, wait, duration)
            if lane is INTERACTIVE and outcome == "completed":
                self._wait_target.record_run(duration)
            if log.isEnabledFor(logging.DEBUG):
                line = "task %r lane=%s %s wait=%.3fs duration=%.3fs retries=%d"
                log.debug(line, task_id, lane.name.lower(), outcome, wait, duration, retries)

    async def _wait_for_slot(
        self, lane: Lane, client: str, arrived: float, repeatable: bool, retries: int, fair_share: int | None
    ) -> bool:
        """Return, holding a slot, whether the attempt may be cancelled."""
        loop = asyncio.get_running_loop()
        cancellable = self._borrow and lane is BATCH and repeatable and retries < self._max_retries
        ticket = Ticket(client, arrived, next(self._sequence), cancellable, retries > 0, loop.create_future())
        self._queues[lane].add(ticket)
        self._dispatch()
        if lane is INTERACTIVE:
            self._seek_share_later(ticket, (self._limits.slots + 1) // 2 if fair_share is None else fair_share)
        try:
            await ticket.granted
        except asyncio.CancelledError:
            granted = ticket.granted
            if granted.done() and not granted.cancelled() and granted.exception() is None:
                self._release(lane, loop.time())  # The slot arrived just before the cancellation.
            else:
                self._queues[lane].discard(ticket)
                self._dispatch()
            raise
        finally:
            if ticket.alarm:
                ticket.alarm.cancel()
                self._shares.stop_waiting(ticket)
        return ticket.cancellable

    def _seek_share_later(self, ticket: Ticket, fair_share: int) -> None:
        if self._share_after:
            ticket.alarm = asyncio.get_running_loop().call_later(
                self._share_after, self._seek_share, ticket, fair_share
            )

    def _seek_share(self, ticket: Ticket, fair_share: int) -> None:
        # Batch work gives way before any interactive request does.
        if not (ticket.granted.done() or self._limits.fifo or self._loans or self._loans.returning):
            self._shares.make_room_for(ticket, fair_share, asyncio.get_running_loop().time())
        self._seek_share_later(ticket, fair_share)

    async def _attempt_recallably(self, lane: Lane, work: Callable[[], Awaitable[T]], client: str) -> T:
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        scope = asyncio.timeout(None)
        try:
            async with scope:
                if lane is INTERACTIVE:
                    self._shares.open(scope, client)
                else:
                    self._loans.open(scope, asyncio.get_running_loop().time())
                    self._dispatch()  # A request may have arrived since the slot was granted.
                return await work()
        except Exception:
            # Clients may turn a cancellation into an error of their own, so any error counts as the
            # recall, unless the caller was cancelled too.
            if scope.expired() and task.cancelling() <= cancellations:
                raise _RecalledError from None
            raise
        finally:
            (self._shares if lane is INTERACTIVE else self._loans).close(scope)

    def _free(self) -> int:
        return self._limits.slots - self._running[INTERACTIVE] - self._running[BATCH]

    def _count_running(self, lane: Lane, change: int, now: float) -> None:
        if self._borrow and lane is INTERACTIVE:
            self._load.advance(now, self._running[INTERACTIVE])
        self._running[lane] += change

    def _release(self, lane: Lane, now: float) -> None:
        self._count_running(lane, -1, now)
        self._dispatch()

    def _dispatch(self) -> None:
        """Start all that may start, then take back the slots that interactive work still needs."""
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None
        if not any(self._queues):
            return
        loop = asyncio.get_running_loop()
        now = loop.time()
        while self._free() > 0 and (choice := self._oldest() if self._limits.fifo else self._choose(now)):
            lane, ticket = choice
            self._queues[lane].take(ticket, now)
            if not ticket.granted.cancelled():
                self._count_running(lane, +1, now)
                ticket.granted.set_result(None)
        if self._borrow and not self._limits.fifo:
            if self._queues[INTERACTIVE]:
                self._recall_loans(now)
            elif self._queues[BATCH] and self._free() > 0:
                # The load average falls with the clock alone, and may let more batch work in.
                self._alarm = loop.call_later(RECHECK_SECONDS, self._dispatch)

    def _oldest(self) -> tuple[Lane, Ticket] | None:
        heads = [(lane, next(iter(self._queues[lane]))) for lane in Lane if self._queues[lane]]
        return min(heads, key=lambda head: head[1].sequence, default=None)

    def _choose(self, now: float) -> tuple[Lane, Ticket] | None:
        if self._share_after and (owed := self._shares.next_owed()):
            return INTERACTIVE, owed
        interactive, batch = self._queues
        batch_waits = bool(batch) and not self._batch_is_held_back(now)
        # Only the next item may borrow: letting others past would starve one that cannot.
        cancellable = batch_waits and batch.peek(now).cancellable
        state = (self._running[INTERACTIVE], self._running[BATCH], bool(interactive), batch_waits, cancellable)
        lane, on_loan, self._credit = choose_or_lend(self._limits, self._limits_when_lending, *state, self._credit)
        if lane is None:
            return None
        ticket = self._queues[lane].peek(now)
        ticket.cancellable = on_loan
        return lane, ticket

    def _batch_is_held_back(self, now: float) -> bool:
        if not self._borrow:
            return False
        return holds_batch_back(self._limits, self._running[BATCH], self._load.advance(now, self._running[INTERACTIVE]))

    def _recall_loans(self, now: float) -> None:
        """Cancel one attempt for each waiting request that has no slot on its way back already."""
        limits, loans = self._limits, self._loans
        for ticket in islice(self._queues[INTERACTIVE], loans.returning, None):
            if not loans or self._running[INTERACTIVE] + loans.returning >= limits.slots:
                return
            staying = self._running[BATCH] - loans.returning
            due = recall_time(limits, staying, ticket.arrived, loans.youngest_began(), self._wait_target.seconds)
            if due > now:
                self._alarm = asyncio.get_running_loop().call_at(due, self._dispatch)
                return
            loans.recall_youngest(now)
