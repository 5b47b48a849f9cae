"""Knows the payment channels that name this gateway, and says whether a key may be served."""

import asyncio
import hmac
import time
from collections.abc import Iterable

from tidegate.chain.view import PoolView
from tidegate.gateway.keys import ApiKey
from tidegate.gateway.ledger import Account, Ledger
from tidegate.web.serving import ApiError

REORG_BLOCKS = 64
READS_AT_ONCE = 8
MAX_WAITING_LOOKUPS = 256


class Channels:
    """A channel is read when its key is first used, and again whenever an event names it."""

    def __init__(self, view: PoolView, ledger: Ledger, gateway: str, notice_seconds: int) -> None:
        """Any pool's `view` will do: it gives the chain and its clock."""
        self.accounts: dict[int, Account] = {}
        self.now = view.now
        self.margin = notice_seconds / 2
        """A key stops this long before its channel closes, which leaves time to finish its requests and settle."""
        self._view, self._ledger, self._gateway = view, ledger, gateway
        self._contract = view.deployment.channels
        self._lookups: dict[int, asyncio.Task[None]] = {}
        self._reading = asyncio.Semaphore(READS_AT_ONCE)
        self._recent_events: set[tuple[int, int, str]] = set()
        self._followed_to: int | None = None
        self._followed_at = time.monotonic()

    async def authenticate(self, authorization: str) -> Account:
        scheme, _, text = authorization.partition(" ")
        key = ApiKey.parse(text.strip()) if scheme.lower() == "bearer" else None
        if key is None:
            raise ApiError(401, "send a key from `tidegate key create` as a bearer token", code="invalid_api_key")
        if key.channel not in self.accounts:
            if len(self._lookups) >= MAX_WAITING_LOOKUPS:
                raise ApiError(429, "too many new keys are being looked up", {"Retry-After": "1"})
            await self._look_up(key.channel)
        account = self.accounts.get(key.channel)
        if account is None or not hmac.compare_digest(account.secret_hash, key.secret_hash):
            raise ApiError(401, "this gateway has no such key", code="invalid_api_key")
        return account

    def is_ending(self, account: Account) -> bool:
        return account.closing or self.now() > account.closes_at - self.margin

    def must_finish(self, account: Account) -> bool:
        """Whether requests in flight have to stop now, if they are to be paid for."""
        return self.now() > account.closes_at - self.margin / 2

    def require_usable(self, account: Account) -> None:
        if self.is_ending(account):
            raise ApiError(401, "this key is closed or has expired", code="expired_api_key")
        if time.monotonic() > self._followed_at + self.margin:
            # Its owner may have given notice meanwhile.
            raise ApiError(503, "the gateway can't read the chain", {"Retry-After": "30"}, code="chain_unreachable")

    async def follow(self) -> None:
        """Catch up with the view. Recent blocks are read again each time, since they may have been replaced."""
        assert self._view.head is not None
        head = self._view.head.number
        if head != self._followed_to:
            first = max(0, min(head, self._followed_to or head) - REORG_BLOCKS)
            topics = [self._contract.artifact.topic(name) for name in ("ToppedUp", "ClosingAt")]
            events = await self._view.chain.events(self._contract, [topics], first, head)
            recent = {(event["channel"], event.block, event.name) for event in events}
            changed = {channel for channel, _, _ in recent ^ self._recent_events}
            # A look-up that is under way may return what was true before the event.
            if under_way := [self._lookups[channel] for channel in changed & self._lookups.keys()]:
                await asyncio.wait(under_way)
            await self.read(changed & self.accounts.keys())
            self._recent_events, self._followed_to = recent, head
        self._followed_at = time.monotonic()

    async def read(self, channels: Iterable[int]) -> None:
        await asyncio.gather(*map(self._read, channels))

    async def _look_up(self, channel: int) -> None:
        def finish(task: asyncio.Task[None]) -> None:
            del self._lookups[channel]
            if not task.cancelled():
                task.exception()  # Its requests may all have hung up.

        if channel not in self._lookups:
            self._lookups[channel] = asyncio.create_task(self._read(channel))
            self._lookups[channel].add_done_callback(finish)
        await asyncio.shield(self._lookups[channel])

    async def _read(self, channel: int) -> None:
        async with self._reading:
            state, gateway = await self._view.chain.read(self._contract.get_channel(channel))
        known = self.accounts.get(channel)
        if gateway != self._gateway:
            if known:
                known.closes_at = 0
                del self.accounts[channel]
            return
        account = known if known and known.secret_hash == state.secret_hash else Account(channel, state.secret_hash)
        account.deposit, account.settled = state.deposit, state.spent
        account.closes_at, account.closing = state.closes_at, state.closing
        account.spent = max(account.spent, account.settled)
        if account is not known:
            self._ledger.restore(account)
            self.accounts[channel] = account
