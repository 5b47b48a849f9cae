"""Moves what was metered from the channels into the pools that served it."""

import logging
import time
from collections import Counter, defaultdict

from tidegate.chain.deployment import Deployment
from tidegate.chain.sender import Sender
from tidegate.gateway.channels import Channels
from tidegate.gateway.ledger import Account, Ledger

log = logging.getLogger(__name__)

CHANNELS_PER_TRANSACTION = 128


class Settlement:
    def __init__(
        self, sender: Sender, deployment: Deployment, channels: Channels, ledger: Ledger, seconds: float
    ) -> None:
        self._sender, self._deployment, self._channels, self._ledger = sender, deployment, channels, ledger
        self._seconds = seconds
        self._due = time.monotonic() + seconds

    async def step(self) -> None:
        """Settle everything at intervals, and a channel that is about to close at once."""
        if time.monotonic() >= self._due:
            await self._forget_what_is_over()
            await self.settle_all()
            self._due = time.monotonic() + self._seconds
        else:
            await self._settle([account for account in self._owing() if self._channels.is_ending(account)])

    async def settle_all(self) -> None:
        await self._settle(self._owing())

    def _owing(self) -> list[Account]:
        accounts, now = self._channels.accounts.values(), self._channels.now()
        return [a for a in accounts if min(a.spent, a.deposit) > a.settled and now <= a.closes_at]

    async def _settle(self, accounts: list[Account]) -> None:
        accounts.sort(key=lambda account: account.closes_at)
        for start in range(0, len(accounts), CHANNELS_PER_TRANSACTION):
            group = accounts[start : start + CHANNELS_PER_TRANSACTION]
            # An earlier settlement may have landed although its receipt never came.
            await self._channels.read(account.channel for account in group)
            if await self._send(group):
                await self._channels.read(account.channel for account in group)

    async def _send(self, accounts: list[Account]) -> bool:
        self._ledger.start_round()
        charges = []
        earned: defaultdict[str, Counter[int]] = defaultdict(Counter)
        for account in accounts:
            named = 0
            for (pool, lease), amount, _ in self._ledger.unsettled(account):
                earned[pool][lease] += amount
                named += amount
            if account.spent > account.settled:
                charges.append((account.channel, account.spent))
            # Only a reorganisation deeper than a round leaves a sum with no rows. Lease 0 gives it to a treasury.
            if (unnamed := account.spent - account.settled - named) > 0:
                earned[self._deployment.pools[0].allocator_address][0] += unnamed
        if charges:
            payouts = [(pool, list(leases), list(leases.values())) for pool, leases in earned.items()]
            contract = self._deployment.channels
            receipt = await self._sender.send(contract.settle(charges, payouts))
            total = self._deployment.currency.format(receipt.events(contract, "Settled")[0]["total"])
            log.info("settled %s from %d keys", total, len(charges))
        return bool(charges)

    async def _forget_what_is_over(self) -> None:
        """Rows outlive their settlement until the next round, in case its block is replaced."""
        channels, recorded = self._channels, self._ledger.channels()
        await channels.read(recorded)
        for account in filter(None, map(channels.accounts.get, recorded)):
            closed = channels.now() > account.closes_at
            if closed and account.spent > account.settled:
                lost = self._deployment.currency.format(account.spent - account.settled)
                log.warning("channel %d closed before its last %s was settled", account.channel, lost)
            self._ledger.forget(account, account.spent if closed else account.settled)
