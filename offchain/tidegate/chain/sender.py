"""Sends one account's transactions and sees each through to a receipt."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eth_utils.crypto import keccak

from tidegate.chain.abi import Call, Contract, Event
from tidegate.chain.deployment import Deployment
from tidegate.chain.rpc import Chain, RpcError, RpcUnreachable, as_request, decode_log
from tidegate.chain.signer import Signer
from tidegate.errors import TidegateError

log = logging.getLogger(__name__)

SPARE_GAS = 150_000
"""Covers what can change between estimate and block: a new bucket, an evicted ticket, a fresh balance."""
MAX_FEE_RAISES = 6
"""By a quarter each, so a transaction never pays more than four times its first bid."""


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


class Sender:
    """Safe to use from many tasks at once: their transactions get consecutive nonces and wait side by side."""

    def __init__(self, chain: Chain, signer: Signer, resend_seconds: float = 30, patience: float = 600) -> None:
        self.chain, self.signer, self.address = chain, signer, signer.address
        self._resend_seconds, self._patience = resend_seconds, patience
        self._turn = asyncio.Lock()
        self._paying = asyncio.Lock()
        self._nonces_in_flight: set[int] = set()

    async def simulate(self, call: Call) -> Any:
        """What `call` would return in the next block. Raises `Reverted` if it would fail."""
        return await self.chain.read(call, "pending", self.address)

    async def send(self, call: Call, spare_gas: int = 0) -> Receipt:
        """Raises `Reverted` before any gas is spent if the call would fail."""
        estimate = int(await self.chain.request("eth_estimateGas", as_request(call, self.address), "pending"), 16)
        transaction = {
            "chainId": self.chain.id,
            "data": call.data,
            "value": call.value,
            "gas": estimate * 9 // 8 + SPARE_GAS + spare_gas,
            **({"to": call.to} if call.to else {}),
            **await self._market_fees(),
        }
        hashes: list[str] = []
        async with self._turn:
            nonce = await self.chain.nonce(self.address)
            # An endpoint may not count a transaction that it has only just been sent.
            while nonce in self._nonces_in_flight:
                nonce += 1
            transaction["nonce"] = nonce
            refusal = await self._broadcast(transaction, hashes)
            if refusal and not await self.chain.request("eth_getTransactionByHash", hashes[0]):
                raise TransactionFailed(f"{call.label} from {self.address} was not sent: {refusal}")
            self._nonces_in_flight.add(nonce)
        try:
            found = await self._await_receipt(call, transaction, hashes)
        finally:
            self._nonces_in_flight.discard(nonce)
        receipt = Receipt(
            found["transactionHash"], int(found["blockNumber"], 16), int(found["gasUsed"], 16), found["logs"]
        )
        if int(found["status"], 16) != 1:
            raise TransactionFailed(f"{call.label} reverted in transaction {receipt.hash}")
        return receipt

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

    async def _await_receipt(self, call: Call, transaction: dict[str, Any], hashes: list[str]) -> Any:
        started = sent = time.monotonic()
        nonce_was_used = False
        while (now := time.monotonic()) < started + self._patience:
            try:
                # Any of the versions that were sent may be the one that lands.
                for transaction_hash in hashes:
                    if found := await self.chain.request("eth_getTransactionReceipt", transaction_hash):
                        return found
                if now > sent + self._resend_seconds:
                    # A whole interval after the nonce went, so that an endpoint's lag can't hide our receipt.
                    if nonce_was_used:
                        raise OutcomeUnknown(f"{call.label}: its nonce was used, but {hashes[-1]} has no receipt")
                    sent = now
                    nonce_was_used = await self.chain.nonce(self.address, "latest") > transaction["nonce"]
                    if not nonce_was_used:
                        await self._resend(transaction, hashes)
            except (RpcError, RpcUnreachable) as error:
                log.warning("waiting for %s: %s", call.label, error)
            await asyncio.sleep(min(0.01 + (now - started) / 8, 2))
        raise OutcomeUnknown(f"{call.label} is not mined after {self._patience:.0f} s; look up {hashes[-1]}")

    async def _resend(self, transaction: dict[str, Any], hashes: list[str]) -> None:
        if len(hashes) <= MAX_FEE_RAISES:
            for name in ("gasPrice", "maxFeePerGas", "maxPriorityFeePerGas"):
                if name in transaction:
                    transaction[name] = transaction[name] * 5 // 4 + 1
        await self._broadcast(transaction, hashes)

    async def _broadcast(self, transaction: Mapping[str, Any], hashes: list[str]) -> RpcError | None:
        """Returns the endpoint's refusal, if it gave one. Silence counts as sent."""
        raw = self.signer.sign_transaction(transaction)
        if (transaction_hash := "0x" + keccak(raw).hex()) not in hashes:
            hashes.append(transaction_hash)
        try:
            await self.chain.request("eth_sendRawTransaction", "0x" + raw.hex())
        except RpcError as refusal:
            return refusal
        except RpcUnreachable as error:
            log.warning("sending %s: %s", transaction_hash, error)
        return None

    async def _market_fees(self) -> dict[str, int]:
        base_fee = (await self.chain.block()).base_fee
        if base_fee is None:
            return {"gasPrice": int(await self.chain.request("eth_gasPrice"), 16)}
        tip = int(await self.chain.request("eth_maxPriorityFeePerGas"), 16)
        return {"maxFeePerGas": 2 * base_fee + tip, "maxPriorityFeePerGas": tip}
