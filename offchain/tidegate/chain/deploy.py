"""Deploys the contracts, and carries on where an interrupted run stopped."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from eth_utils.crypto import keccak

from tidegate.chain.abi import Call, Contract, Reverted, artifact
from tidegate.chain.deployment import Deployment, write_whole
from tidegate.chain.fees import market_fees
from tidegate.chain.governance import role_holders
from tidegate.chain.plan import Plan, created_address, plan_deployment, plan_more_pools, planned_holders
from tidegate.chain.rehearsal import rehearse_creations
from tidegate.chain.rpc import Chain
from tidegate.chain.sender import Receipt, Sender
from tidegate.errors import TidegateError
from tidegate.files import Section, read_file
from tidegate.settings import CurrencySettings, Settings
from tidegate.units import Currency

_DOLLARS = {"ETH": Decimal(3000), "USDC": Decimal(1), "USDT": Decimal(1), "DAI": Decimal(1)}

Report = Callable[[Call, Receipt], None]


class Start(Section):
    """Where a run began. With the same settings, that fixes its whole plan."""

    chain_id: int
    deployer: str
    nonce: int
    first_block: int
    fingerprint: str = ""
    begun: int = 0
    """How many of the plan's calls may have been sent."""


@dataclass(frozen=True)
class Rollout:
    sender: Sender
    settings: Settings
    plan: Plan
    start: Start
    done: int
    """How many of the plan's calls an earlier run made."""
    is_addition: bool

    @classmethod
    async def prepare(
        cls, sender: Sender, settings: Settings, journal: Path | None = None, existing: Deployment | None = None
    ) -> "Rollout":
        """Sends nothing. With `existing`, only the pools that it lacks are planned."""
        chain, deployer = sender.chain, sender.address
        nonce, head = await _settled_nonce(sender), await chain.block()
        start = Start(chain_id=chain.id, deployer=deployer, nonce=nonce, first_block=head.number)
        if earlier := _read_journal(journal):
            if (earlier.chain_id, earlier.deployer) != (chain.id, deployer):
                whose = f"{earlier.deployer} on chain {earlier.chain_id}"
                raise TidegateError(f"{journal} is an unfinished run of {whose}; finish that, or delete the file")
            start = earlier if earlier.nonce < nonce else start
        if existing:
            plan = plan_more_pools(settings, existing, deployer, start.nonce)
        else:
            currency = await _resolve_currency(chain, settings.currency)
            plan = plan_deployment(settings, currency, deployer, start.nonce, chain.id, start.first_block)
        fingerprint = keccak(b"".join(call.data for call in plan.calls)).hex()
        if start.fingerprint not in ("", fingerprint):
            raise TidegateError(f"the settings changed since the run began; put them back, or delete {journal}")

        done = min(nonce - start.nonce, plan.creations)
        for offset, call in enumerate(plan.calls[:done]):
            code = await chain.request("eth_getCode", created_address(deployer, start.nonce + offset), "latest")
            # Immutables make the code differ from the creation's, but not at its end.
            # The same contract with other settings ends alike, so the run must also have got that far.
            if offset >= start.begun or len(code) < 66 or bytes.fromhex(code[-64:]) not in call.data:
                raise TidegateError(f"{deployer} sent another transaction in between; delete {journal} to start again")
        # The calls after the creations can be repeated, except the last, which leaves the roles as planned.
        reached_last = not existing and (done, start.begun) == (plan.creations, len(plan.calls))
        if reached_last and not await _misplaced_roles(chain, plan, settings, deployer):
            done = len(plan.calls)
        return cls(sender, settings, plan, start.model_copy(update={"fingerprint": fingerprint}), done, bool(existing))

    @property
    def remaining(self) -> list[Call]:
        return self.plan.calls[self.done :]

    @property
    def addresses(self) -> list[str]:
        """What each remaining call creates or calls."""
        numbered = enumerate(self.remaining, self.start.nonce + self.done)
        return [call.to or created_address(self.sender.address, nonce) for nonce, call in numbered]

    async def estimate(self) -> tuple[list[int], bool]:
        """The gas of each remaining call, and whether the creations were rehearsed, which checks every range."""
        # By size: a byte of code costs 200 gas to store, and the other calls' bytes about half of that.
        gas = [110_000 + len(call.data) * (112 if call.to else 195) for call in self.remaining]
        creations = {at: call for at, call in zip(self.addresses, self.remaining, strict=True) if call.to is None}
        measured = await rehearse_creations(
            self.sender.chain, self.sender.address, self.start.nonce + self.done, creations
        )
        return (gas, False) if measured is None else (measured + gas[len(measured) :], True)

    async def gas_price(self) -> int:
        """What the sender would pay now, which can be far from the endpoint's `eth_gasPrice`."""
        fees, base_fee = await market_fees(self.sender.chain), (await self.sender.chain.block()).base_fee or 0
        if "gasPrice" in fees:
            return fees["gasPrice"]
        return min(fees["maxFeePerGas"], base_fee + fees["maxPriorityFeePerGas"])

    async def send(self, report: Report, journal: Path | None = None) -> Deployment:
        sender, chain = self.sender, self.sender.chain
        for offset, call in enumerate(self.remaining, self.done):
            # An endpoint that lags may count too few, which the sender allows for.
            if call.to is None and await chain.nonce(sender.address) > self.start.nonce + offset:
                raise TidegateError(f"{sender.address} sent another transaction during the deployment; start again")
            if journal and offset >= self.start.begun:
                write_whole(journal, self.start.model_copy(update={"begun": offset + 1}))
            try:
                report(call, await sender.send(call))
            except Reverted as error:
                raise TidegateError(f"can't {call.label}: {error}") from None
        return self.plan.deployment

    async def check_hand_over(self) -> None:
        """Every role that was ever granted is read back, so the deployer can have kept none unnoticed."""
        if roles := await _misplaced_roles(self.sender.chain, self.plan, self.settings, self.sender.address):
            raise TidegateError(f"the chain does not show these roles as planned: {', '.join(roles)}; run this again")


async def deploy(sender: Sender, settings: Settings, report: Report = lambda *_: None) -> Deployment:
    """Deploy everything in `settings`, calling `report` after each transaction."""
    return await (await Rollout.prepare(sender, settings)).send(report)


def _read_journal(journal: Path | None) -> Start | None:
    return read_file(journal, Start) if journal and journal.exists() else None


async def _misplaced_roles(chain: Chain, plan: Plan, settings: Settings, deployer: str) -> list[str]:
    found = await role_holders(chain, plan.deployment)
    return [
        role.name.lower() for role, holders in planned_holders(settings, deployer).items() if found[role] != holders
    ]


async def _settled_nonce(sender: Sender) -> int:
    """An interrupted run may have left a transaction waiting."""
    chain, give_up_at = sender.chain, time.monotonic() + 10 * sender.resend_seconds
    while (nonce := await chain.nonce(sender.address, "latest")) < await chain.nonce(sender.address):
        if time.monotonic() > give_up_at:
            raise TidegateError(f"{sender.address} has a transaction waiting; run this again once it is mined")
        await asyncio.sleep(chain.profile.poll_seconds)
    return nonce


async def _resolve_currency(chain: Chain, settings: CurrencySettings) -> Currency:
    if settings.token:
        token = Contract(artifact("IToken"), settings.token)
        symbol, decimals = await chain.read(token.symbol()), await chain.read(token.decimals())
    elif coin := settings.symbol or chain.profile.coin:
        symbol, decimals = coin, 18
    else:
        raise TidegateError(f"set currency.symbol to the name of chain {chain.id}'s coin, or currency.token")
    dollars = settings.dollars or _DOLLARS.get(symbol)
    return Currency(token=settings.token, symbol=symbol, decimals=decimals, dollars=dollars)
