"""Turns one claimed ticket into what is delivered for it."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any

from tidegate.chain.enums import Outcome
from tidegate.chain.tickets import Ticket, job_of
from tidegate.inference import BadRequest, Inference, answer_text
from tidegate.keeper.node import RunningNode
from tidegate.payloads.commitments import Sealed, commit
from tidegate.payloads.remote import (
    MAX_TRANSFER_BYTES,
    GatewayDown,
    PayloadClient,
    PayloadError,
    largest_chunk,
)
from tidegate.retrying import retrying
from tidegate.scheduling import Lane
from tidegate.web.serving import error_body

log = logging.getLogger(__name__)

MAX_INLINE_ANSWER_BYTES = 2048


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    served: int = 0
    output: bytes = bytes(32)
    inline_answer: bytes = b""


@dataclass(frozen=True)
class Worker:
    model: str
    payloads: PayloadClient
    max_answer_tokens: int

    async def run(self, node: RunningNode, ticket: Ticket) -> Result:
        """Raises `NodeFault` if the node, and not the input, is to blame."""
        if ticket.prompt is not None:
            return await self._run_inline(node, ticket, ticket.prompt)
        try:
            inputs: list[Sealed] = await retrying(GatewayDown, attempts=6)(
                self.payloads.fetch_inputs, ticket.id, ticket.input, ticket.indices
            )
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
            await retrying(GatewayDown, attempts=4)(self.payloads.store_answers, ticket.id, output, answers)
        except PayloadError as error:
            # The client must not pay for an answer that it can't get.
            log.warning("ticket %d: the answer could not be stored: %s", ticket.id, error)
            return Result(Outcome.UNAVAILABLE)
        return Result(Outcome.DELIVERED if served else Outcome.REFUSED, served, output)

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
            content = item.open()
            status, body = await self._complete(node, ticket, Inference.check(content.get("url"), content.get("body")))
        except BadRequest as error:
            status, body = 400, error_body(400, str(error))
        return {"status_code": status, "body": body}

    async def _complete(self, node: RunningNode, ticket: Ticket, request: Inference) -> tuple[int, Any]:
        body = request.for_node(self.model, ticket.units, self.max_answer_tokens)
        lane = Lane.BATCH if job_of(ticket.id) else Lane.INTERACTIVE
        return await node.complete(lane, request.path, body, ticket.payer)
