"""Who may store and fetch private payloads. The chain decides: a body goes to the lease that holds its ticket,
and an answer to the account that paid for it."""

from collections.abc import Collection, Sequence

from aiohttp import web

from tidegate.chain.abi import Event
from tidegate.chain.tickets import Ticket
from tidegate.chain.view import PoolView
from tidegate.gateway.store import BundleKey, PayloadStore, Payment
from tidegate.inference import MAX_ANSWER_BYTES, MAX_REQUEST_BYTES
from tidegate.payloads import wire
from tidegate.payloads.commitments import Sealed
from tidegate.payloads.remote import MAX_TRANSFER_BYTES, PAGE_BYTES, input_bytes_paid_for
from tidegate.web.serving import ApiError, too_large
from tidegate.web.throttle import Throttle
from tidegate.web.tokens import authenticate

LONGEST_CLAIM_SECONDS = 86400
ANSWERS_PER_CLAIM = 4
"""A keeper that is restarted runs its tickets again, and so stores another."""
_EVERY_INDEX = range(2**24)


class PayloadRoutes:
    """One pool's."""

    def __init__(self, view: PoolView, store: PayloadStore, audiences: Collection[str], answer_seconds: int) -> None:
        self._view, self._store, self._audiences, self._answer_seconds = view, store, audiences, answer_seconds
        self._new_payers, self._refreshes = Throttle(per_second=20, burst=200), Throttle(per_second=20, burst=200)
        self._answers: dict[tuple[int, int], set[str]] = {}
        """By ticket and the expiry of its claim, the commitments that were stored."""
        view.listeners.append(self._keep_what_was_paid_for)

    def routes(self) -> list[web.RouteDef]:
        root, number, digest = f"/payloads/{self._view.pool.queue_address}", r"\d{1,25}", "[0-9a-f]{64}"
        held = f"{root}/tickets/{{ticket:{number}}}/{{payer}}/{{input:{digest}}}"
        return [
            web.put(f"{root}/inputs/{{name:{digest}(/labels)?}}", self._put_inputs),
            web.get(f"{root}/inputs/{{name:{digest}/labels}}", self._get_own),
            web.get(held, self._get_inputs),
            web.put(f"{held}/answers/{{commitment:{digest}}}", self._put_answers),
            web.get(f"{root}/answers/{{name:{number}/{digest}}}", self._get_own),
        ]

    async def _put_inputs(self, request: web.Request) -> web.Response:
        payer = authenticate(request, self._audiences)
        if not self._store.knows(self._view.pool.queue_address, payer):
            # Keys are free, so without this anyone could fill the space for uploads from endless accounts.
            self._new_payers.take()
            if not await self._view.chain.balance(payer):
                raise ApiError(402, f"{payer} has no coin for gas, so it could not submit this")
        self._store.put(self._key(payer, request.match_info["name"]), await _items(request, MAX_REQUEST_BYTES))
        return web.json_response({})

    async def _get_own(self, request: web.Request) -> web.Response:
        key = self._key(authenticate(request, self._audiences), request.match_info["name"])
        return _reply(self._store.get(key, _EVERY_INDEX))

    async def _get_inputs(self, request: web.Request) -> web.Response:
        ticket = await self._held_ticket(request)
        return _reply(self._store.get(self._key(ticket.payer, ticket.input.hex()), ticket.indices))

    async def _put_answers(self, request: web.Request) -> web.Response:
        ticket, commitment = await self._held_ticket(request), request.match_info["commitment"]
        stored = self._answers.setdefault((ticket.id, ticket.expiry), set())
        if commitment not in stored and len(stored) >= ANSWERS_PER_CLAIM:
            raise ApiError(403, f"a claim may store at most {ANSWERS_PER_CLAIM} different answers")
        stored.add(commitment)
        items = await _items(request, MAX_ANSWER_BYTES)
        if any(item.index not in ticket.indices for item in items):
            raise ApiError(400, "an answer's index is outside the ticket")
        key = self._key(ticket.payer, f"{ticket.id}/{commitment}")
        self._store.put(key, items, Payment(key, self._answer_seconds, MAX_TRANSFER_BYTES))
        return web.json_response({})

    async def _held_ticket(self, request: web.Request) -> Ticket:
        caller, named = authenticate(request, self._audiences), request.match_info
        for is_fresh in (False, True):
            if is_fresh:
                # The keeper may have seen its claim before we have.
                self._refreshes.take()
                await self._view.refresh()
            ticket = self._view.book.tickets.get(int(named["ticket"]))
            is_same = ticket and (ticket.payer, ticket.input.hex()) == (named["payer"], named["input"])
            if ticket and is_same and await self._holds(caller, ticket):
                return ticket
        raise ApiError(409, f"no lease of {caller} holds ticket {named['ticket']}")

    async def _holds(self, caller: str, ticket: Ticket) -> bool:
        view = self._view
        if (lease := view.leases.get(ticket.lease)) is None:
            return False
        provider = (await view.offer(lease.offer)).provider
        return caller in (provider, (await view.recent(view.deployment.registry.get_provider(provider))).keeper)

    def _keep_what_was_paid_for(self, events: list[Event]) -> None:
        self._answers = {claim: names for claim, names in self._answers.items() if claim[0] in self._view.book.tickets}
        payments = []
        for event in events:
            if event.name in ("Submitted", "JobSubmitted"):
                name = event["input" if event.name == "Submitted" else "input_root"].hex()
                seconds = event["deadline"] + LONGEST_CLAIM_SECONDS - self._view.now()
                size = input_bytes_paid_for(event.values.get("inputs", 1), event["units"])
                payments.append(Payment(self._key(event["payer"], name), seconds, size))
                if event.name == "JobSubmitted":
                    labels = self._key(event["payer"], f"{name}/labels")
                    payments.append(Payment(labels, seconds + self._answer_seconds, size))
        if payments:
            self._store.mark_paid(payments)

    def _key(self, payer: str, name: str) -> BundleKey:
        return BundleKey(self._view.pool.queue_address, payer, name)


async def _items(request: web.Request, largest_item: int) -> list[Sealed]:
    limit = PAGE_BYTES + largest_item + 2 * wire.MAX_HEADER_BYTES
    if (request.content_length or 0) > limit:
        raise too_large(limit)
    try:
        return wire.decode(await request.clone(client_max_size=limit).read())
    except ValueError:
        raise ApiError(400, "the body is not a list of sealed payloads") from None


def _reply(items: Sequence[bytes]) -> web.Response:
    if not items:
        raise ApiError(404, "no such payload for this account; it may have been deleted after its time")
    return web.Response(body=b"".join(items), content_type="application/jsonl")
