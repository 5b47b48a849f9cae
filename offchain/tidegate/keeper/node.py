"""One running model server, and the scheduler through which all of its work passes."""

from contextlib import AbstractAsyncContextManager
from typing import Any

import aiohttp
from pydantic_core import to_json

from tidegate.chain.deployment import Pool
from tidegate.errors import TidegateError
from tidegate.inference import MAX_ANSWER_BYTES, BadRequest, parse_object
from tidegate.probing import is_answer, probe_request
from tidegate.retrying import retrying
from tidegate.scheduling import Lane, Limits, SlotScheduler
from tidegate.web.outbound import ReplyTooLarge, read_limited
from tidegate.web.serving import error_body

# Room for all the inputs of all the chunks that a lease can hold.
_MAX_QUEUE = 16_384
SHARE_AFTER_SECONDS = 15.0
"""Half of what a gateway's request and a monitor's probe wait by default. Sooner would cut more streams short."""


class NodeFault(TidegateError):
    """The node is down or overloaded, which is not the request's fault."""


class ServerError(NodeFault):
    """The node answered with a status of 500 or more, or with something that is no answer."""


def limits_for(slots: int, serving: Any) -> Limits:
    """The pool's `IRequestQueue.Serving` rules, applied to what runs on a node of `slots` slots."""
    reserved = min(serving.reserved_slots, slots - 1)
    return Limits(slots, reserved, serving.batch_quota, serving.interactive_weight, serving.batch_weight)


class RunningNode:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        pool: Pool,
        url: str,
        api_key: str,
        limits: Limits,
        wait_target: float | None,
    ) -> None:
        self.url = url
        self.scheduler = SlotScheduler(
            limits, borrow=True, max_queue=_MAX_QUEUE, wait_target=wait_target, share_after=SHARE_AFTER_SECONDS
        )
        self._session, self._pool = session, pool
        self._headers = {"Authorization": f"Bearer {api_key}", "Content-Type": "application/json"}

    def load(self, lane: Lane) -> int:
        return self.scheduler.running(lane) + self.scheduler.waiting(lane)

    def post(self, path: str, body: bytes) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Call the server. The caller must hold one of the scheduler's slots."""
        return self._session.post(self.url + path, data=body, headers=self._headers, allow_redirects=False)

    async def complete(self, lane: Lane, path: str, body: dict[str, Any], client: str) -> tuple[int, Any]:
        """The status and body of a whole answer or of the model's refusal. Raises `NodeFault` for anything else."""
        data = to_json({name: value for name, value in body.items() if name not in ("stream", "stream_options")})

        async def attempt() -> tuple[int, Any]:
            return await self.scheduler.run(lane, lambda: self._exchange(path, data), client=client)

        try:
            result: tuple[int, Any] = await retrying(NodeFault, attempts=3)(attempt)
        except ServerError as error:
            # Servers also answer 500 to input that they can't handle. That must not cost the lease its claim.
            if not await self._works():
                raise
            return 422, error_body(422, f"the model failed on this input: {error}")
        return result

    async def _exchange(self, path: str, data: bytes) -> tuple[int, Any]:
        try:
            async with self.post(path, data) as response:
                reply = await read_limited(response, MAX_ANSWER_BYTES)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise NodeFault(f"the node gave no answer ({type(error).__name__})") from None
        except ReplyTooLarge as error:
            return 413, error_body(413, str(error))
        if response.status in (401, 403, 429, 502, 503, 504):
            raise NodeFault(f"the node answered HTTP {response.status}")
        if response.status >= 500:
            raise ServerError(f"HTTP {response.status}")
        try:
            answer = parse_object(reply)
        except BadRequest:
            raise ServerError(f"HTTP {response.status} without JSON") from None
        if response.status == 200 and not is_answer(answer):
            raise ServerError("a reply that holds no answer")
        return response.status, answer

    async def _works(self) -> bool:
        path, data = probe_request(self._pool.model, self._pool.api)
        try:
            status, _ = await self.scheduler.run(Lane.INTERACTIVE, lambda: self._exchange(path, data))
        except NodeFault:
            return False
        return status == 200
