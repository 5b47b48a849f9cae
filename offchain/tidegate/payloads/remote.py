"""Stores and fetches payloads at a deployment's gateways, and checks each against the chain."""

import asyncio
from collections.abc import Callable, Iterator, Sequence

import aiohttp

from tidegate.chain.deployment import Pool
from tidegate.chain.tickets import Ticket, job_of
from tidegate.errors import TidegateError
from tidegate.inference import BYTES_PER_UNIT, BadRequest, parse_object
from tidegate.payloads import wire
from tidegate.payloads.commitments import Sealed
from tidegate.retrying import retrying
from tidegate.web.outbound import read_limited
from tidegate.web.tokens import TokenIssuer, gateway_audience

MAX_TRANSFER_BYTES = 64 * 2**20
"""The most that one ticket's inputs, or its answers, can take."""
PAGE_BYTES = 2 * 2**20
"""An upload is sent in pages of this size, plus one item."""
_LABELS_PER_ITEM = 1000


class PayloadError(TidegateError):
    """No gateway did what was asked."""


class NoSuchPayload(PayloadError):
    """No gateway has it."""


class GatewayDown(PayloadError):
    """A gateway that might have done it gave no answer, or was not ready. Trying later may work."""


class AllGatewaysDown(GatewayDown):
    pass


def input_bytes_paid_for(inputs: int, units: int) -> int:
    """The most that inputs within their allowance take in transfer. Their path and model are not counted in units."""
    return inputs * (units * BYTES_PER_UNIT + 1024 + wire.MAX_HEADER_BYTES)


def largest_chunk(items: Sequence[Sealed], chunk_size: int) -> int:
    """The most bytes that one chunk of `items` takes in transfer."""
    sizes = [len(wire.encode(item)) for item in items]
    return max(sum(sizes[start : start + chunk_size]) for start in range(0, len(sizes), chunk_size))


class PayloadClient:
    def __init__(self, session: aiohttp.ClientSession, urls: Sequence[str], tokens: TokenIssuer, pool: Pool) -> None:
        self._session, self._urls, self._tokens = session, urls, tokens
        self._prefix = f"/payloads/{pool.queue_address}"

    async def store_inputs(self, committed: bytes, items: Sequence[Sealed]) -> None:
        await self._store(f"/inputs/{committed.hex()}", items)

    async def fetch_inputs(self, ticket: Ticket) -> list[Sealed]:
        limit = min(MAX_TRANSFER_BYTES, input_bytes_paid_for(len(ticket.indices), ticket.units))
        return await self._fetch(_held(ticket), _matches(ticket.id, ticket.input, ticket.indices), limit)

    async def store_answers(self, ticket: Ticket, committed: bytes, items: Sequence[Sealed]) -> None:
        await self._store(f"{_held(ticket)}/answers/{committed.hex()}", items)

    async def fetch_answers(self, ticket: int, committed: bytes, indices: range) -> list[Sealed]:
        return await self._fetch(f"/answers/{ticket}/{committed.hex()}", _matches(ticket, committed, indices))

    async def store_labels(self, root: bytes, labels: Sequence[str]) -> None:
        starts = range(0, len(labels), _LABELS_PER_ITEM)
        items = [Sealed.seal(i, {"labels": labels[i : i + _LABELS_PER_ITEM]}) for i in starts]
        await self._store(f"/inputs/{root.hex()}/labels", items)

    async def fetch_labels(self, root: bytes, inputs: int) -> list[str]:
        """Empty if the job has none. The chain knows nothing of labels, so the gateway is trusted for them."""

        def unpack(items: list[Sealed]) -> list[str]:
            return [str(label) for item in items for label in item.open().get("labels", [])]

        try:
            return unpack(await self._fetch(f"/inputs/{root.hex()}/labels", lambda items: len(unpack(items)) == inputs))
        except NoSuchPayload:
            return []

    async def _store(self, path: str, items: Sequence[Sealed]) -> None:
        """Every gateway gets a copy, since they share nothing. One that takes it is enough."""

        async def store_at(url: str) -> PayloadError | None:
            try:
                for page in _pages(items):
                    await retrying(GatewayDown, attempts=3)(self._call, "PUT", url, path, page)
            except PayloadError as error:
                return error
            return None

        faults = await asyncio.gather(*map(store_at, self._urls))
        if all(faults):
            raise _combined([fault for fault in faults if fault])

    async def _fetch(
        self, path: str, is_right: Callable[[list[Sealed]], bool], limit: int = MAX_TRANSFER_BYTES
    ) -> list[Sealed]:
        faults: list[PayloadError] = []
        for url in self._urls:
            try:
                items = wire.decode(await self._call("GET", url, path, limit=limit))
                if is_right(items):
                    return items
                faults.append(PayloadError(f"{url}: the payload does not match the chain"))
            except ValueError:
                faults.append(PayloadError(f"{url}: the payload is malformed"))
            except PayloadError as error:
                faults.append(error)
        raise _combined(faults)

    async def _call(self, method: str, url: str, path: str, body: bytes | None = None, limit: int = 2**16) -> bytes:
        headers = self._tokens.headers(gateway_audience(url))
        target = url.rstrip("/") + self._prefix + path
        try:
            async with self._session.request(
                method, target, data=body, headers=headers, allow_redirects=False
            ) as answer:
                reply = await read_limited(answer, limit if answer.status == 200 else 2**16)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise GatewayDown(f"{url} gave no answer ({type(error).__name__})") from None
        except TidegateError as error:
            raise PayloadError(f"{url}: {error}") from None
        if answer.status == 200:
            return reply
        # 409: the gateway's view of the chain may be a block behind ours.
        kind: type[PayloadError] = GatewayDown if answer.status in (409, 429) or answer.status >= 500 else PayloadError
        raise (NoSuchPayload if answer.status == 404 else kind)(f"{url}: {_message(reply) or f'HTTP {answer.status}'}")


def _held(ticket: Ticket) -> str:
    """Names the input too, since just after a reorganisation a gateway may know another request by this id."""
    return f"/tickets/{ticket.id}/{ticket.payer}/{ticket.input.hex()}"


def _matches(ticket: int, committed: bytes, indices: range) -> Callable[[list[Sealed]], bool]:
    return lambda items: (
        [item.index for item in items] == list(indices)
        and all(item.belongs_to(committed, job_of(ticket) != 0) for item in items)
    )


def _pages(items: Sequence[Sealed]) -> Iterator[bytes]:
    page, count = bytearray(), 0
    for item in items:
        if len(page) > PAGE_BYTES or count == wire.MAX_ITEMS:
            yield bytes(page)
            page, count = bytearray(), 0
        page += wire.encode(item)
        count += 1
    yield bytes(page)


def _message(reply: bytes) -> str | None:
    try:
        return str(parse_object(reply)["error"]["message"])
    except (BadRequest, KeyError, TypeError):
        return None


def _combined(faults: Sequence[PayloadError]) -> PayloadError:
    if not faults:
        return PayloadError("the deployment file names no gateway, which private requests need")
    kinds, message = set(map(type, faults)), "; ".join(map(str, faults))
    if GatewayDown in kinds:
        return AllGatewaysDown(message) if len(kinds) == 1 else GatewayDown(message)
    return NoSuchPayload(message) if kinds == {NoSuchPayload} else PayloadError(message)
