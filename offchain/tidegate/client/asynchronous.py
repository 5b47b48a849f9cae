"""The client's one implementation."""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

import aiohttp

from tidegate.chain.abi import Call, Event, Reverted
from tidegate.chain.deployment import Deployment
from tidegate.chain.enums import Outcome
from tidegate.chain.rpc import connect
from tidegate.chain.sender import Receipt, Sender, TransactionFailed
from tidegate.chain.signer import KeySigner, Signer
from tidegate.chain.tickets import chunk_id, chunk_indices
from tidegate.client.results import Answer, JobItem, JobStatus, NotAnswered
from tidegate.errors import TidegateError
from tidegate.inference import DEFAULT_MAX_TOKENS, BadRequest, Inference, answer_text
from tidegate.payloads.commitments import Sealed, commit
from tidegate.payloads.remote import (
    MAX_TRANSFER_BYTES,
    GatewayDown,
    PayloadClient,
    PayloadError,
    largest_chunk,
)
from tidegate.retrying import retrying
from tidegate.web.tokens import TokenIssuer

MAX_JOB_INPUTS = 100_000
_TOPICS_PER_QUERY = 500


class AsyncClient:
    """Fees come from the account's prepaid balance, where refunds land too, and then from its wallet."""

    def __init__(
        self, sender: Sender, deployment: Deployment, session: aiohttp.ClientSession, model: str | None = None
    ) -> None:
        self.address, self.deployment, self.pool = sender.address, deployment, deployment.pool(model)
        self._sender, self._chain, self._queue = sender, sender.chain, self.pool.queue
        self._payloads = PayloadClient(session, deployment.gateway_urls, TokenIssuer(sender.signer), self.pool)
        self._prepaid_in_flight = 0

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        deployment: Deployment | str | os.PathLike[str],
        rpc_url: str,
        key: str | Signer,
        model: str | None = None,
    ) -> AsyncIterator[Self]:
        """Use with `async with`. `model` picks the pool, if the deployment has several."""
        deployment = deployment if isinstance(deployment, Deployment) else Deployment.load(deployment)
        signer = KeySigner(key) if isinstance(key, str) else key
        async with connect(rpc_url, deployment) as chain, aiohttp.ClientSession() as session:
            yield cls(Sender(chain, signer), deployment, session, model)

    async def ask(
        self, prompt: str | Inference, max_tokens: int | None = None, public: bool = False, max_fee: int | None = None
    ) -> Answer:
        """`submit`, then `result`."""
        return await self.result(await self.submit(prompt, max_tokens, public, max_fee))

    async def submit(
        self, prompt: str | Inference, max_tokens: int | None = None, public: bool = False, max_fee: int | None = None
    ) -> int:
        """Pay for an interactive request and return its id. `public` puts prompt and answer on chain for good.
        If the fee is above `max_fee`, nothing is sent or paid."""
        if public:
            if not isinstance(prompt, str):
                raise BadRequest("a public request is plain text")
            units = Inference.chat(prompt).prompt_units + (
                Inference.chat(prompt, max_tokens).max_tokens or DEFAULT_MAX_TOKENS
            )
            fee = self._within(max_fee, await self._chain.read(self._queue.quote_inline(units, 0)))
            call = self._queue.submit_inline(prompt.encode(), units, 0, fee)
        else:
            request = _as_request(prompt, max_tokens)
            units, item = request.units(), _seal(0, request)
            fee = self._within(max_fee, await self.quote(units))
            await self._payloads.store_inputs(item.commitment(), [item])
            call = self._queue.submit(item.commitment(), units, fee)
        return int((await self._pay(call, fee)).events(self._queue, "Submitted")[0]["id"])

    async def result(self, request: int) -> Answer:
        """Wait for the answer, and check it against the chain. Raises `NotAnswered` once the request is refunded;
        if no one else has refunded it after its deadline, this does."""
        for pause in _pauses():
            ticket = await self._chain.read(self._queue.get_ticket(request))
            if not ticket.request.open:
                break
            if (await self._chain.block()).timestamp > ticket.request.deadline:
                await self.refund([request])
            await asyncio.sleep(pause)
        ended = await self._find("Ended", request, "request")
        outcome = Outcome(ended["outcome"])
        if outcome != Outcome.DELIVERED:
            raise NotAnswered(request, outcome, await self._refusal(ended) if outcome == Outcome.REFUSED else "")
        if published := await self._events("AnswerPublished", [request], ended.block, ended.block):
            return Answer(request, published[0]["answer"].decode(errors="replace"), None)
        (item,) = await self._answers(ended, range(1))
        return Answer(request, answer_text(item.body or {}), item.body)

    async def refund(self, tickets: Sequence[int]) -> int:
        """Refund those of the requests or chunks that are past their deadline. Returns how many were due."""
        call = self._queue.expire(list(tickets))
        if due := await self._sender.simulate(call):
            await self._sender.send(call)
        return int(due)

    async def submit_job(
        self,
        inputs: Sequence[str | Inference],
        lifetime: int | None = None,
        labels: Sequence[str] = (),
        max_fee: int | None = None,
    ) -> int:
        """Pay for a private batch job and return its id. Each input pays for as many units as the largest needs.
        `lifetime` is the seconds until its deadline: a day, or as near to that as the pool allows. `labels`
        name the inputs for `job_labels`; no provider sees them. `max_fee` is for the whole job."""
        if not 0 < len(inputs) <= MAX_JOB_INPUTS or isinstance(inputs, str):
            raise BadRequest(f"a job is a list of 1 to {MAX_JOB_INPUTS:,} inputs")
        if labels and len(labels) != len(inputs):
            raise BadRequest("give one label for each input, or none")
        requests = [_as_request(entry, None) for entry in inputs]
        intake, _ = await self._chain.read(self._queue.get_intake())
        if lifetime is None:
            lifetime = max(intake.min_job_lifetime, min(86400, intake.max_job_lifetime))
        items = [_seal(index, request) for index, request in enumerate(requests)]
        root, units = commit(items, in_job=True), max(request.units() for request in requests)
        if largest_chunk(items, intake.chunk_size) > MAX_TRANSFER_BYTES:
            raise BadRequest(f"{intake.chunk_size} inputs in a row may take at most {MAX_TRANSFER_BYTES:,} bytes")
        fee = self._within(max_fee, await self.quote_job(len(items), units))
        await self._payloads.store_inputs(root, items)
        if labels:
            await self._payloads.store_labels(root, labels)
        receipt = await self._pay(self._queue.submit_job(root, len(items), units, lifetime, fee), fee)
        return int(receipt.events(self._queue, "JobSubmitted")[0]["job"])

    async def job_status(self, job: int) -> JobStatus:
        return JobStatus.of(job, await self._chain.read(self._queue.get_job(job)))

    async def job_labels(self, job: int) -> list[str]:
        """The labels that `submit_job` was given, or else the inputs' numbers."""
        record = await self._own_job(job)
        labels: list[str] = await retrying(GatewayDown)(self._payloads.fetch_labels, record.input_root, record.inputs)
        return labels or [str(index) for index in range(record.inputs)]

    async def cancel_job(self, job: int) -> int:
        """Refund the inputs that no lease has claimed, and return their number. Those being served still finish."""
        record = await self._own_job(job)
        if not record.unclaimed and record.deadline <= (await self._chain.block()).timestamp:
            return 0
        receipt = await self._sender.send(self._queue.close_job(job))
        return int(receipt.events(self._queue, "JobClosed")[0]["refunded_inputs"])

    async def job_results(
        self, job: int, wait: bool = True, progress: Callable[[JobStatus], None] = lambda _: None
    ) -> list[JobItem]:
        """Every input's end, in order and checked against the chain. Without `wait`, only those that have ended."""
        await self._own_job(job)
        submitted = await self._find("JobSubmitted", job, "job")
        size, inputs = submitted["chunk_size"], submitted["inputs"]
        chunks = [chunk_id(job, index) for index in range(-(-inputs // size))]
        for pause in _pauses():
            head = await self._chain.block()
            record = await self._chain.read(self._queue.get_job(job), head.number)
            progress(status := JobStatus.of(job, record))
            if status.done or not wait:
                break
            if head.timestamp > record.deadline:
                await self._refund_job(job, record, chunks, submitted.block)
            await asyncio.sleep(pause)

        closed = await self._events("JobClosed", [job], submitted.block, head.number)
        never_claimed = sum(event["refunded_inputs"] for event in closed)
        items = [JobItem(index, Outcome.EXPIRED) for index in range(inputs - never_claimed, inputs)]
        for ended in await self._events("Ended", chunks, submitted.block, head.number):
            indices = chunk_indices(ended["id"], size, inputs)
            if any(ended["output"]):
                items += await self._chunk_answers(ended, indices)
            else:
                items += [JobItem(index, Outcome(ended["outcome"])) for index in indices]
        return sorted(items, key=lambda item: item.index)

    async def quote(self, units: int) -> int:
        """The fee of a private interactive request, in the currency's smallest unit."""
        return int(await self._chain.read(self._queue.quote(units)))

    async def quote_job(self, inputs: int, units: int) -> int:
        return int(await self._chain.read(self._queue.quote_job(inputs, units)))

    async def balance(self) -> int:
        """Prepayments and refunds that the queue holds for this account."""
        return int(await self._chain.read(self._queue.balance_of(self.address)))

    async def deposit(self, amount: int) -> None:
        await self._sender.pay(self.deployment, self._queue.deposit(self.address, amount), amount)

    async def withdraw(self, amount: int | None = None) -> int:
        """Take `amount` of the balance, or all of it, back to the wallet. Returns what was taken."""
        amount = await self.balance() if amount is None else amount
        if amount:
            await self._sender.send(self._queue.withdraw(self.address, amount))
        return amount

    def _within(self, max_fee: int | None, fee: int) -> int:
        """The transaction names this fee as its own limit, so a later rise makes it fail."""
        if max_fee is not None and fee > max_fee:
            money = self.deployment.currency.format
            raise TidegateError(f"the fee is now {money(fee)}, above the {money(max_fee)} agreed to; nothing was paid")
        return fee

    async def _pay(self, call: Call, fee: int) -> Receipt:
        # Requests that are sent side by side must not each count on the same prepaid money.
        in_flight_before = self._prepaid_in_flight
        balance = await self.balance()
        prepaid = max(0, min(fee, balance - max(in_flight_before, self._prepaid_in_flight)))
        self._prepaid_in_flight += prepaid
        try:
            return await self._sender.pay(self.deployment, call, fee - prepaid)
        finally:
            self._prepaid_in_flight -= prepaid

    async def _refund_job(self, job: int, record: Any, chunks: list[int], first_block: int) -> None:
        if record.unclaimed:
            # A keeper or a monitor may get there first.
            with suppress(Reverted, TransactionFailed):
                await self._sender.send(self._queue.close_job(job))
        last = (await self._chain.block()).number
        ended = {event["id"] for event in await self._events("Ended", chunks, first_block, last)}
        unfinished = [chunk for chunk in chunks if chunk not in ended]
        for start in range(0, len(unfinished), 128):
            await self.refund(unfinished[start : start + 128])

    async def _answers(self, ended: Event, indices: range) -> list[JobItem]:
        sealed: list[Sealed] = await retrying(GatewayDown)(
            self._payloads.fetch_answers, ended["id"], ended["output"], indices
        )
        items = []
        for item in sealed:
            match item.open():
                case {"status_code": int(status), "body": dict(body)}:
                    items.append(
                        JobItem(item.index, Outcome.DELIVERED if status == 200 else Outcome.REFUSED, status, body)
                    )
                case _:
                    raise PayloadError(f"lease {ended['lease']} delivered a malformed answer for {ended['id']}")
        return items

    async def _chunk_answers(self, ended: Event, indices: range) -> list[JobItem]:
        """One lease's bad delivery must not keep the payer from the rest of the job."""
        try:
            return await self._answers(ended, indices)
        except GatewayDown:
            raise
        except (PayloadError, BadRequest) as error:
            fault = f"the answer that lease {ended['lease']} delivered can't be read: {error}"
            return [JobItem(index, Outcome.UNAVAILABLE, fault=fault) for index in indices]

    async def _refusal(self, ended: Event) -> str:
        """The model's own reason, if the keeper stored one."""
        with suppress(TidegateError):
            if any(ended["output"]):
                match (await self._answers(ended, range(1)))[0].body:
                    case {"error": {"message": str(message)}}:
                        return message
        return ""

    async def _own_job(self, job: int) -> Any:
        record = await self._chain.read(self._queue.get_job(job))
        if not record.inputs:
            raise TidegateError(f"this pool has no job {job}")
        if record.payer != self.address:
            raise TidegateError(f"job {job} is {record.payer}'s, and only that account can read or cancel it")
        return record

    async def _events(self, name: str, ids: Sequence[int], first: int, last: int) -> list[Event]:
        events = []
        for start in range(0, len(ids), _TOPICS_PER_QUERY):
            wanted = [number.to_bytes(32) for number in ids[start : start + _TOPICS_PER_QUERY]]
            events += await self._chain.events(self._queue, [self._queue.artifact.topic(name), wanted], first, last)
        return events

    async def _find(self, name: str, number: int, kind: str) -> Event:
        """Search back from the newest block, since what a client asks about is usually recent."""
        last, span = (await self._chain.block()).number, 256
        while last >= self.deployment.first_block:
            first = max(self.deployment.first_block, last - span)
            if found := await self._events(name, [number], first, last):
                return found[0]
            last, span = first - 1, span * 4
        raise TidegateError(f"this pool has no {kind} {number}")


def _as_request(prompt: str | Inference, max_tokens: int | None) -> Inference:
    if isinstance(prompt, str):
        return Inference.chat(prompt, max_tokens)
    if max_tokens is not None:
        raise BadRequest("put max_tokens in the request's own body")
    return prompt


def _seal(index: int, request: Inference) -> Sealed:
    return Sealed.seal(index, {"url": request.path, "body": request.body})


def _pauses() -> Iterator[float]:
    return itertools.chain([0.1] * 10, [0.25] * 40, [1.0] * 60, itertools.repeat(3.0))
