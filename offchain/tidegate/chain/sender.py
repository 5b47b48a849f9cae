"""Sends one account's transactions and sees each through to a receipt."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from eth_utils.crypto import keccak

from tidegate.chain.abi import Call, Contract, Event
from tidegate.chain.deployment import Deployment
from tidegate.chain.fees import market_fees, raised_fees
from tidegate.chain.rpc import Chain, RpcError, RpcUnreachable, as_request, decode_log
from tidegate.chain.signer import Signer
from tidegate.errors import TidegateError

log = logging.getLogger(__name__)

SPARE_GAS = 150_000
"""Covers what can change between estimate and block: a new bucket, an evicted ticket, a fresh balance."""
MAX_GAS = 2**24
"""The most that Ethereum allows one transaction (EIP-7825)."""
RESEND_BLOCKS = 3


class TransactionFailed(TidegateError):
    """The transaction certainly had no effect, so it is safe to try again."""


class OutcomeUnknown(TidegateError):
    """The transaction may yet land. Read the chain before repeating anything that costs money."""


@dataclass(frozen=True)
class Receipt:
    hash: str
    block: int
    gas_used: int
    logs: Sequence[Mapping[str, Any]]

    def events(self, contract: Contract, name: str) -> list[Event]:
        source = (contract.address.lower(), "0x" + contract.artifact.topic(name).hex())
        return [decode_log(contract, e) for e in self.logs if (e["address"].lower(), *e["topics"][:1]) == source]


@dataclass
class _Attempt:
    """One nonce, and every version that was sent under it. Any of them may be the one that lands."""

    transaction: dict[str, Any]
    hashes: list[str] = field(default_factory=list)


class Sender:
    """Safe to use from many tasks at once: their transactions get consecutive nonces and wait side by side.

    `unattended` is for a program that acts on what the chain shows and has its key to itself. It does not wait for
    confirmations, and it cancels a stuck transaction that an earlier run left behind.
    """

    def __init__(self, chain: Chain, signer: Signer, unattended: bool = False) -> None:
        self.chain, self.signer, self.address = chain, signer, signer.address
        self._unattended = unattended
        self.resend_seconds = max(RESEND_BLOCKS * chain.profile.block_seconds, 3)
        self.patience = self.resend_seconds * (10 if unattended else 100)
        self._turn = asyncio.Lock()
        self._paying = asyncio.Lock()
        self._polling, self._polled_at, self._polled = asyncio.Lock(), 0.0, ("", 0, 0)
        self._in_flight: set[int] = set()
        self._last_mined, self._last_mined_at = -1, 0.0
        self._filler = _Attempt({"nonce": -1})

    async def simulate(self, call: Call) -> Any:
        """What `call` would return in the next block. Raises `Reverted` if it would fail."""
        return await self.chain.read(call, "pending", self.address)

    async def send(self, call: Call, spare_gas: int = 0) -> Receipt:
        """Raises `Reverted` before any gas is spent if the call would fail."""
        estimate = int(await self.chain.request("eth_estimateGas", as_request(call, self.address), "pending"), 16)
        gas = max(estimate, min(estimate * 9 // 8 + SPARE_GAS + spare_gas, MAX_GAS))
        fields = {"chainId": self.chain.id, "data": call.data, "value": call.value, "gas": gas}
        attempt = _Attempt(fields | ({"to": call.to} if call.to else {}) | await market_fees(self.chain))
        async with self._turn:
            nonce = await self.chain.nonce(self.address)
            # An endpoint may not count a transaction that was only just sent or mined.
            if time.monotonic() < self._last_mined_at + self.resend_seconds:
                nonce = max(nonce, self._last_mined + 1)
            while nonce in self._in_flight:
                nonce += 1
            attempt.transaction["nonce"] = nonce
            if refusal := await self._broadcast(attempt):
                _require_maybe_sent(call, self.address, refusal)
            self._in_flight.add(nonce)
        try:
            found = await self._await_receipt(call, attempt)
        finally:
            self._in_flight.discard(nonce)
        self._last_mined, self._last_mined_at = nonce, time.monotonic()
        block, gas_used = int(found["blockNumber"], 16), int(found["gasUsed"], 16)
        if int(found["status"], 16) != 1:
            raise TransactionFailed(f"{call.label} reverted in {found['transactionHash']}: {await self._why(call)}")
        return Receipt(found["transactionHash"], block, gas_used, found["logs"])

    async def pay(self, deployment: Deployment, call: Call, amount: int) -> Receipt:
        """Send a call that takes `amount` of the deployment's currency. A token is approved for just that."""
        token = deployment.token
        if token is None or amount == 0:
            return await self.send(call.paying(0 if token else amount))
        # One at a time, since an approval replaces the one before it.
        async with self._paying:
            allowance = await self.chain.read(token.allowance(self.address, call.to))
            if allowance < amount:
                # Some tokens, USDT among them, change an allowance only from zero.
                if allowance:
                    await self.send(token.approve(call.to, 0))
                await self.send(token.approve(call.to, amount))
            return await self.send(call)

    async def _await_receipt(self, call: Call, attempt: _Attempt) -> Any:
        started = sent = time.monotonic()
        confirmations = 0 if self._unattended else self.chain.profile.confirmations
        confirmed_at, pause = 0, 0.0
        while (now := time.monotonic()) < started + self.patience:
            try:
                head, mined = await self._progress(pause)
                if mined <= attempt.transaction["nonce"]:
                    confirmed_at = 0
                    if now > sent + self.resend_seconds:
                        sent = now
                        await self._unblock(mined, attempt)
                elif head < confirmed_at:
                    sent = now
                elif found := await self._receipt(attempt):
                    sent, confirmed_at = now, int(found["blockNumber"], 16) + confirmations
                    if head >= confirmed_at or not confirmations:
                        return found
                # Only after a while, so that an endpoint's lag can't be what hides the receipt.
                elif now > sent + 2 * self.resend_seconds:
                    raise OutcomeUnknown(f"{call.label}: its nonce was used, but {attempt.hashes[-1]} has no receipt")
            except (RpcError, RpcUnreachable) as error:
                log.debug("waiting for %s: %s", call.label, error)
            await asyncio.sleep(pause := min(0.01 + (now - started) / 2, self.chain.profile.poll_seconds))
        raise OutcomeUnknown(f"{call.label} is not confirmed after {self.patience:.0f} s; look up {attempt.hashes[-1]}")

    async def _progress(self, max_age: float) -> tuple[int, int]:
        """The head and the account's mined nonce. All waiting transactions share one poll."""
        asked_at = time.monotonic()
        async with self._polling:
            if self._polled_at <= asked_at - max_age:
                polling_at, head = time.monotonic(), await self.chain.block()
                if head.hash != self._polled[0]:
                    self._polled = (head.hash, head.number, await self.chain.nonce(self.address, hex(head.number)))
                self._polled_at = polling_at
        return self._polled[1:]

    async def _receipt(self, attempt: _Attempt) -> Any:
        for transaction_hash in reversed(attempt.hashes):
            if found := await self.chain.request("eth_getTransactionReceipt", transaction_hash):
                return found
        return None

    async def _unblock(self, mined: int, attempt: _Attempt) -> None:
        """Send the attempt again with higher fees, and clear the nonces below it that no task is seeing to."""
        attempt.transaction |= await raised_fees(self.chain, attempt.transaction)
        await self._broadcast(attempt)
        async with self._turn:
            # Attended, a transaction that is merely waiting may be the owner's own, so only a gap is filled.
            first = mined if self._unattended else await self.chain.nonce(self.address)
            orphans = [n for n in range(first, attempt.transaction["nonce"]) if n not in self._in_flight]
            if not orphans:
                return
            previous = self._filler.transaction if self._filler.transaction["nonce"] == orphans[0] else None
            fees = await raised_fees(self.chain, previous or attempt.transaction)
            for nonce in reversed(orphans):
                log.warning("clearing nonce %d of %s, which holds up later transactions", nonce, self.address)
                nothing = {"chainId": self.chain.id, "to": self.address, "value": 0, "gas": 100_000, "nonce": nonce}
                self._filler = _Attempt(nothing | fees)
                await self._broadcast(self._filler)

    async def _broadcast(self, attempt: _Attempt) -> RpcError | None:
        """Returns the endpoint's refusal, if it gave one. Silence counts as sent."""
        raw = self.signer.sign_transaction(attempt.transaction)
        if (transaction_hash := "0x" + keccak(raw).hex()) not in attempt.hashes:
            attempt.hashes.append(transaction_hash)
        try:
            await self.chain.request("eth_sendRawTransaction", "0x" + raw.hex())
        except RpcError as refusal:
            return refusal
        except RpcUnreachable as error:
            log.debug("sending %s: %s", transaction_hash, error)
        return None

    async def _why(self, call: Call) -> str:
        """A receipt gives no reason, but the same call usually still fails in the same way."""
        try:
            await self.simulate(call)
        except TidegateError as error:
            return str(error)
        return "it ran out of gas, or the state changed under it"


def _require_maybe_sent(call: Call, address: str, refusal: RpcError) -> None:
    """A refusal about the nonce may answer the repeat of a send whose first answer was lost, so it proves nothing."""
    if not any(words in str(refusal).lower() for words in ("nonce", "known", "imported", "replacement")):
        raise TransactionFailed(f"{call.label} from {address} was not sent: {refusal}")
