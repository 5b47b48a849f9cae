"""Turns one claimed ticket into what is delivered for it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from tidegate.chain.enums import Outcome
from tidegate.chain.tickets import Ticket, job_of
from tidegate.chain.view import PoolView
from tidegate.inference import BadRequest, Inference, answer_text
from tidegate.keeper.node import RunningNode
from tidegate.payloads.commitments import Sealed, commit
from tidegate.payloads.remote import (
    MAX_TRANSFER_BYTES,
    AllGatewaysDown,
    GatewayDown,
    PayloadClient,
    PayloadError,
    input_bytes_paid_for,
    largest_chunk,
)
from tidegate.retrying import retrying
from tidegate.scheduling import Lane
from tidegate.web.serving import error_body

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_INLINE_ANSWER_BYTES = 2048


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    served: int = 0
    output: bytes = bytes(32)
    inline_answer: bytes = b""


@dataclass
class Worker:
    view: PoolView
    payloads: PayloadClient
    max_answer_tokens: int
    stranded: int = 0
    """Tickets that are waiting for a gateway to come back."""

    async def run(self, node: RunningNode, ticket: Ticket) -> Result:
        """Raises `NodeFault` if the node, and not the input, is to blame."""
        if ticket.prompt is not None:
            return await self._run_inline(node, ticket, ticket.prompt)
        try:
            inputs = await self._patiently(ticket, partial(self.payloads.fetch_inputs, ticket))
        except PayloadError as error:
            log.warning("ticket %d: no input: %s", ticket.id, error)
            return Result(Outcome.UNAVAILABLE)

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._answer(node, ticket, item)) for item in inputs]
        answers = [Sealed.seal(item.index, task.result()) for item, task in zip(inputs, tasks, strict=True)]
        served = sum(task.result()["status_code"] == 200 for task in tasks)
        output = commit(answers, job_of(ticket.id) != 0)
        if largest_chunk(answers, len(answers)) > MAX_TRANSFER_BYTES:
            return Result(Outcome.REFUSED)
        try:
            await self._patiently(ticket, partial(self.payloads.store_answers, ticket, output, answers))
        except PayloadError as error:
            # The client must not pay for an answer that it can't get.
            log.warning("ticket %d: the answer could not be stored: %s", ticket.id, error)
            return Result(Outcome.UNAVAILABLE)
        return Result(Outcome.DELIVERED if served else Outcome.REFUSED, served, output)

    async def _patiently(self, ticket: Ticket, call: Callable[[], Awaitable[T]]) -> T:
        """While no gateway is up, wait for as long as the claim allows: giving up would refund good work."""
        margin = 10 * self.view.chain.profile.block_seconds
        is_stranded = False
        try:
            while True:
                try:
                    result: T = await retrying(GatewayDown)(call)
                    return result
                except AllGatewaysDown as error:
                    if self.view.now() > ticket.expiry - margin:
                        raise
                    if not self.stranded:
                        log.warning("waiting for a gateway, and claiming nothing meanwhile: %s", error)
                    self.stranded += not is_stranded
                    is_stranded = True
        finally:
            self.stranded -= is_stranded

    async def _run_inline(self, node: RunningNode, ticket: Ticket, prompt: bytes) -> Result:
        try:
            status, body = await self._complete(node, ticket, Inference.chat(prompt.decode()))
        except (BadRequest, UnicodeDecodeError):
            return Result(Outcome.REFUSED)
        if status != 200:
            return Result(Outcome.REFUSED)
        # Cut between characters, so that what is published is still UTF-8.
        text = answer_text(body).encode()[:MAX_INLINE_ANSWER_BYTES].decode(errors="ignore")
        return Result(Outcome.DELIVERED, 1, inline_answer=text.encode())

    async def _answer(self, node: RunningNode, ticket: Ticket, item: Sealed) -> dict[str, Any]:
        try:
            # Before parsing, which takes many times the memory.
            if len(item.content) > input_bytes_paid_for(1, ticket.units):
                raise BadRequest(f"the request is larger than the {ticket.units} units paid for")
            content = item.open()
            status, body = await self._complete(node, ticket, Inference.check(content.get("url"), content.get("body")))
        except BadRequest as error:
            status, body = 400, error_body(400, str(error))
        return {"status_code": status, "body": body}

    async def _complete(self, node: RunningNode, ticket: Ticket, request: Inference) -> tuple[int, Any]:
        body = request.for_node(self.view.pool.model, ticket.units, self.max_answer_tokens)
        lane = Lane.BATCH if job_of(ticket.id) else Lane.INTERACTIVE
        return await node.complete(lane, request.path, body, ticket.payer)
