"""The client for programs without an event loop."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tidegate.chain.deployment import Deployment
from tidegate.chain.signer import Signer
from tidegate.client.asynchronous import AsyncClient
from tidegate.retrying import cancel_all

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(method(self._client, *args, **kwargs))

    return call


class Client:
    """Runs an `AsyncClient` on a thread of its own, so it works in notebooks and from many threads."""

    def __init__(
        self,
        deployment: Deployment | str | os.PathLike[str],
        rpc_url: str,
        key: str | Signer,
        model: str | None = None,
    ) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="tidegate", daemon=True)
        self._thread.start()
        self._stack = AsyncExitStack()
        try:
            connection = AsyncClient.connect(deployment, rpc_url, key, model)
            self._client: AsyncClient = self._run(self._stack.enter_async_context(connection))
        except BaseException:
            self.close()
            raise
        self.address, self.deployment = self._client.address, self._client.deployment

    ask = _blocking(AsyncClient.ask)
    submit = _blocking(AsyncClient.submit)
    result = _blocking(AsyncClient.result)
    refund = _blocking(AsyncClient.refund)
    submit_job = _blocking(AsyncClient.submit_job)
    job_status = _blocking(AsyncClient.job_status)
    job_labels = _blocking(AsyncClient.job_labels)
    job_results = _blocking(AsyncClient.job_results)
    cancel_job = _blocking(AsyncClient.cancel_job)
    quote = _blocking(AsyncClient.quote)
    quote_job = _blocking(AsyncClient.quote_job)
    balance = _blocking(AsyncClient.balance)
    deposit = _blocking(AsyncClient.deposit)
    withdraw = _blocking(AsyncClient.withdraw)

    def close(self) -> None:
        if not self._loop.is_closed():
            self._run(self._disconnect())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _disconnect(self) -> None:
        """Calls that other threads wait for are cancelled, or those threads would wait for ever."""
        await cancel_all([task for task in asyncio.all_tasks() if task is not asyncio.current_task()])
        await self._stack.aclose()

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the work must not go on unseen.
