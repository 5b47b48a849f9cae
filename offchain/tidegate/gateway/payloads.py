"""Who may store and fetch private payloads. The chain decides: a body goes to the lease that holds its ticket,
and an answer to the account that paid for it."""

from collections.abc import Collection, Sequence

from aiohttp import web
from pydantic import ValidationError

from tidegate.chain.abi import Event
from tidegate.chain.tickets import Ticket
from tidegate.chain.view import PoolView
from tidegate.gateway.store import BundleKey, PayloadStore
from tidegate.payloads.commitments import SEALED_LIST, Sealed
from tidegate.web.serving import ApiError
from tidegate.web.tokens import authenticate

LONGEST_CLAIM_SECONDS = 86400
_EVERY_INDEX = range(2**24)


class PayloadRoutes:
    """One pool's."""

    def __init__(self, view: PoolView, store: PayloadStore, audiences: Collection[str], answer_seconds: int) -> None:
        self._view, self._store, self._audiences, self._answer_seconds = (
            view,
            store,
            audiences,
            answer_seconds,
        )
        view.listeners.append(self._keep_what_was_paid_for)

    def routes(self) -> list[web.RouteDef]:
        root = f"/payloads/{self._view.pool.queue_address}"
        ticket, commitment = r"/tickets/{ticket:\d{1,25}}", "{commitment:[0-9a-f]{64}}"
        return [
            web.put(f"{root}/inputs/{{name:[0-9a-f]{{64}}(/labels)?}}", self._put_inputs),
            web.get(f"{root}/inputs/{{name:[0-9a-f]{{64}}/labels}}", self._get_labels),
            web.get(f"{root}{ticket}/inputs", self._get_inputs),
            web.put(f"{root}{ticket}/answers/{commitment}", self._put_answers),
            web.get(f"{root}{ticket}/answers/{commitment}", self._get_answers),
        ]

    async def _put_inputs(self, request: web.Request) -> web.Response:
        payer = authenticate(request, self._audiences)
        # Keys are free, so without this anyone could fill the space for uploads from endless accounts.
        if not self._store.has_paid(self._view.pool.queue_address, payer) and not await self._view.chain.balance(payer):
            raise ApiError(402, f"{payer} has no coin for gas, so it could not submit this")
        self._store.put(self._key(payer, request.match_info["name"]), await _items(request))
        return web.json_response({})

    async def _get_labels(self, request: web.Request) -> web.Response:
        key = self._key(authenticate(request, self._audiences), request.match_info["name"])
        return _reply(self._store.get(key, _EVERY_INDEX))

    async def _get_inputs(self, request: web.Request) -> web.Response:
        ticket = await self._held_ticket(request)
        return _reply(self._store.get(self._key(ticket.payer, ticket.input.hex()), ticket.indices))

    async def _put_answers(self, request: web.Request) -> web.Response:
        ticket, items = await self._held_ticket(request), await _items(request)
        if any(item.index not in ticket.indices for item in items):
            raise ApiError(400, "an answer's index is outside the ticket")
        key = self._key(ticket.payer, f"{ticket.id}/{request.match_info['commitment']}")
        self._store.put(key, items, self._answer_seconds)
        return web.json_response({})

    async def _get_answers(self, request: web.Request) -> web.Response:
        name = f"{int(request.match_info['ticket'])}/{request.match_info['commitment']}"
        return _reply(self._store.get(self._key(authenticate(request, self._audiences), name), _EVERY_INDEX))

    async def _held_ticket(self, request: web.Request) -> Ticket:
        caller, ticket_id = authenticate(request, self._audiences), int(request.match_info["ticket"])
        if ticket := await self._if_held(caller, ticket_id):
            return ticket
        # The keeper may have seen its claim before we have.
        await self._view.refresh()
        if ticket := await self._if_held(caller, ticket_id):
            return ticket
        raise ApiError(409, f"no lease of {caller} holds ticket {ticket_id}")

    async def _if_held(self, caller: str, ticket_id: int) -> Ticket | None:
        view = self._view
        ticket = view.book.tickets.get(ticket_id)
        if ticket is None or (lease := view.leases.get(ticket.lease)) is None:
            return None
        provider = (await view.offer(lease.offer)).provider
        if caller == provider or caller == (await view.recent(view.deployment.registry.get_provider(provider))).keeper:
            return ticket
        return None

    def _keep_what_was_paid_for(self, events: list[Event]) -> None:
        kept = []
        for event in events:
            if event.name in ("Submitted", "JobSubmitted"):
                name = event["input" if event.name == "Submitted" else "input_root"].hex()
                seconds = event["deadline"] + LONGEST_CLAIM_SECONDS - self._view.now()
                kept.append((self._key(event["payer"], name), seconds))
                if event.name == "JobSubmitted":
                    kept.append((self._key(event["payer"], f"{name}/labels"), seconds + self._answer_seconds))
        if kept:
            self._store.mark_paid(kept)

    def _key(self, payer: str, name: str) -> BundleKey:
        return BundleKey(self._view.pool.queue_address, payer, name)


async def _items(request: web.Request) -> list[Sealed]:
    try:
        items = SEALED_LIST.validate_json(await request.read())
    except ValidationError:
        items = []
    if not items:
        raise ApiError(400, "the body must be a JSON list of sealed payloads")
    return items


def _reply(items: Sequence[bytes]) -> web.Response:
    if not items:
        raise ApiError(404, "no such payload for this account; it may have been deleted after its time")
    return web.Response(body=b"[" + b",".join(items) + b"]", content_type="application/json")
