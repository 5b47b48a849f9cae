"""One try of one request on one lease: hold the money, relay the reply, and charge for it."""

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

import aiohttp
from aiohttp import web

from tidegate.gateway.channels import Channels
from tidegate.gateway.ledger import Ledger
from tidegate.gateway.order import Order
from tidegate.gateway.pools import Route, ServedPool
from tidegate.gateway.usage import BadReply, StreamTally, Tally
from tidegate.inference import MAX_ANSWER_BYTES, BadRequest, parse_object
from tidegate.web.handoff import ABANDON, FROM_NODE, NODE_DROPPED, Handoff
from tidegate.web.outbound import KeeperCaller, ReplyTooLarge, UnsafeUrl, read_limited
from tidegate.web.serving import EVENT_STREAM_HEADERS, ApiError, hang_up, interruption, postpone

NOTE_SECONDS = 1
"""How often a stream's cost so far is written down, and so the most of it that a crash leaves unpaid."""
BACKLOG_SECONDS = 1
"""How long to go on reading a stream whose client fell behind and left, to count what had piled up."""
_MAX_MESSAGE_CHARACTERS = 1000
_LAST_WORD_SECONDS = 2
_TAIL_SECONDS = 0.1
_ABANDON_SECONDS = 10
_NUMBERS = itertools.count(1)
_UNREACHED = (aiohttp.ClientConnectionError, UnsafeUrl)
_FAULTS = (aiohttp.ClientError, TimeoutError, UnsafeUrl, ReplyTooLarge, BadReply)


class Miss(Enum):
    BUSY = auto()
    DOWN = auto()
    DROPPED = auto()
    """The node closed the connection. It may have crashed on this request, or only have closed an idle socket."""
    FAILED = auto()
    """The node took the request and gave no answer, so the request itself may be the cause."""


class NotServed(Exception):
    """Nothing has reached the client, and nothing was charged, so another lease may be tried."""

    def __init__(self, miss: Miss, message: str = "") -> None:
        super().__init__(message)
        self.miss = miss


@dataclass
class Relay:
    """What all attempts share."""

    keepers: KeeperCaller
    ledger: Ledger
    channels: Channels
    silence_seconds: float
    draining: bool = False
    cutting_off: bool = False
    """The gateway is about to close its connections, so one that ends is no longer its client's doing."""

    def require_running(self) -> None:
        if self.draining:
            raise ApiError(503, "the gateway is stopping", {"Retry-After": "2"}, code="shutting_down")


@dataclass(slots=True)
class Attempt:
    relay: Relay
    request: web.Request
    order: Order
    pool: ServedPool
    route: Route
    _units: int = 0
    _held: int = 0
    _stream: web.StreamResponse | None = None
    _unmetered: Handoff | None = None
    """Set while the keeper has the request and none of its output has been counted."""

    async def run(self, wait_seconds: float) -> web.StreamResponse:
        """Raises `ApiError` if the request is at fault, and `NotServed` if the lease is."""
        order, route, silence = self.order, self.route, self.relay.silence_seconds
        self._units = order.allowance(self.pool)
        body = order.body_for(self.pool, self._units)
        handoff = Handoff(order.lane, order.account.channel, order.is_live, wait_seconds, silence, next(_NUMBERS))
        call = self.relay.keepers.post(route.offer, route.payee.lease, order.inference.path, body, handoff.headers())
        self._unmetered = handoff
        limit = asyncio.timeout(wait_seconds + silence)
        self._held = self.pool.cost_up(order.lane, self._units)
        order.account.held += self._held
        route.in_flight[order.lane].add(limit)
        try:
            async with limit, call as answer:
                if answer.status != 200:
                    raise await self._refusal(answer)
                return await (self._relay_stream(answer, limit) if order.is_live else self._relay_whole(answer))
        except _FAULTS as error:
            # aiohttp's messages can quote what was sent or received.
            ours = isinstance(error, UnsafeUrl | ReplyTooLarge | BadReply)
            reason = str(error) if ours else type(error).__name__
            if self._stream is None:
                if isinstance(error, (*_UNREACHED, TimeoutError)):
                    route.suspect(reason)
                raise NotServed(Miss.DOWN if isinstance(error, _UNREACHED) else Miss.FAILED, reason) from None
            if not isinstance(error, TimeoutError):  # which a client that stops reading also causes
                route.suspect(reason)
            await self._end_with_error(self._stream, f"the node's answer broke off ({reason})")
            return self._stream
        finally:
            route.in_flight[order.lane].discard(limit)
            self._unmetered = None
            self._release()

    async def abandon(self) -> bool:
        """For when the client has gone. True if the node has work that is still to be counted, and that `run` will."""
        if self._client_is_behind():
            return True
        if self._unmetered and not self.relay.cutting_off:
            route, headers = self.route, self._unmetered.headers()
            call = self.relay.keepers.post(route.offer, route.payee.lease, ABANDON, b"", headers)
            with suppress(*_FAULTS):
                async with asyncio.timeout(_ABANDON_SECONDS), call as answer:
                    return answer.status == 200
        return False

    async def _relay_whole(self, answer: aiohttp.ClientResponse) -> web.Response:
        body = await read_limited(answer, MAX_ANSWER_BYTES)
        if self.relay.channels.must_finish(self.order.account):
            # Too late to settle, so its owner could otherwise give notice and get the answer for nothing.
            raise ApiError(401, "the key's channel closed before the answer was ready", code="expired_api_key")
        tally: Tally
        if self.order.stream:
            tally = StreamTally(*self._allowance(), self.order.show_usage)
            body, headers = tally.read_stream(body), EVENT_STREAM_HEADERS
        else:
            tally = Tally(*self._allowance())
            tally.read_answer(body, echoes_prompt=bool(self.order.inference.body.get("echo")))
            headers = {"Content-Type": "application/json"}
        self.relay.ledger.charge(self.order.account, self.route.payee, self._cost(tally))
        return web.Response(body=body, headers=headers | self._headers() | {"Tidegate-Units": str(tally.units())})

    async def _relay_stream(self, answer: aiohttp.ClientResponse, limit: asyncio.Timeout) -> web.StreamResponse:
        order, ledger, payee = self.order, self.relay.ledger, self.route.payee
        tally = StreamTally(*self._allowance(), order.show_usage)
        clock = asyncio.get_running_loop().time
        stream = web.StreamResponse(headers=EVENT_STREAM_HEADERS | self._headers())
        note, note_due, pieces, events = None, 0.0, 0, b""
        try:
            while True:
                if not (piece := await answer.content.readany()):
                    raise BadReply("the stream ended early")
                if not (events := tally.feed(piece)):
                    continue
                if self._stream is None:
                    with suppress(ConnectionError):
                        await stream.prepare(self.request)
                    self._stream = stream
                if tally.ended:
                    break
                # Only output counts as progress, or a node could hold a client with empty events for ever.
                if tally.least > pieces:
                    pieces, now, self._unmetered = tally.least, clock(), None
                    postpone(limit, now + self.relay.silence_seconds)
                    if now >= note_due:
                        note = ledger.note_stream(order.account, payee, self._cost(tally), note)
                        note_due = now + NOTE_SECONDS
                # A client that has gone still pays for its prompt, once output shows that the node has read it.
                if not await _write(stream, events) and pieces:
                    return stream
                if self.relay.channels.must_finish(order.account):
                    await self._end_with_error(stream, "the key's channel is closing")
                    return stream
        finally:
            # Before the last event goes out, so that a whole answer is always paid for.
            if self._stream is not None:
                try:
                    if self._client_is_behind():
                        await _count_backlog(answer, tally)
                finally:
                    ledger.charge(order.account, payee, self._cost(tally), note)
                    self._release()
        with suppress(ConnectionError):
            await stream.write_eof(events)
        if not answer.content.at_eof():
            # A connection can be used again only if it was read to its end.
            with suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(_TAIL_SECONDS):
                    await answer.content.readany()
        return stream

    async def _end_with_error(self, stream: web.StreamResponse, message: str) -> None:
        try:
            async with asyncio.timeout(_LAST_WORD_SECONDS):
                await stream.write_eof(interruption(self.order.inference.path, message))
        except (ConnectionError, TimeoutError):
            hang_up(self.request)

    async def _refusal(self, answer: aiohttp.ClientResponse) -> Exception:
        status, said = answer.status, _error_fields(await read_limited(answer, MAX_ANSWER_BYTES))
        message = said.get("message") or f"HTTP {status}"
        if status == 429:
            return NotServed(Miss.BUSY)
        if FROM_NODE in answer.headers and status in (400, 404, 413, 422, 501):
            return ApiError(400 if status == 501 else status, message, code=said.get("code"), param=said.get("param"))
        if said.get("code") == NODE_DROPPED:
            return NotServed(Miss.DROPPED, message)
        if status != 500:
            self.route.suspect(f"HTTP {status}")
        return NotServed(Miss.FAILED if status in (500, 504) else Miss.DOWN, message)

    def _client_is_behind(self) -> bool:
        """The node then runs ahead of the meter, by as much as the sockets between them can hold."""
        return self._stream is not None and self.request.protocol.writing_paused and not self.relay.cutting_off

    def _allowance(self) -> tuple[int, int]:
        """For the prompt, and for the answer."""
        return self.order.inference.prompt_units, self._units - self.order.inference.prompt_units

    def _cost(self, tally: Tally) -> int:
        # The price may have risen since the money was held.
        return min(self.pool.cost_up(self.order.lane, tally.units()), self._held)

    def _release(self) -> None:
        self.order.account.held -= self._held
        self._held = 0

    def _headers(self) -> dict[str, str]:
        headers = {"Tidegate-Model": self.pool.model, "Tidegate-Lease": str(self.route.payee.lease)}
        if self.pool.model != self.order.model:
            headers["Tidegate-Fallback-For"] = self.order.model
        return headers


async def _write(stream: web.StreamResponse, events: bytes) -> bool:
    """Waits while the client's buffer is full. False if the client has gone, which is not the lease's fault."""
    try:
        await stream.write(events)
    except ConnectionError:
        return False
    return True


async def _count_backlog(answer: aiohttp.ClientResponse, tally: StreamTally) -> None:
    with suppress(*_FAULTS):
        async with asyncio.timeout(BACKLOG_SECONDS):
            while not tally.ended and (piece := await answer.content.readany()):
                tally.feed(piece)


def _error_fields(body: bytes) -> dict[str, str]:
    """The text fields of an error. Some servers nest them under "error", and some do not."""
    try:
        fields = parse_object(body)
    except BadRequest:
        return {}
    inner = fields.get("error", fields)
    fields = inner if isinstance(inner, dict) else {"message": inner}
    return {name: text[:_MAX_MESSAGE_CHARACTERS] for name, text in fields.items() if isinstance(text, str)}
