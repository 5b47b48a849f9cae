"""Each kind of fault. One returns when it is over, and says whether it hit work in flight."""

import asyncio
import os
import signal
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from random import Random

from benchmarks.chaos.relay import Relay
from tidegate.chain.enums import State
from tidegate.chain.rpc import RpcError
from tidegate.chain.sender import Sender
from tidegate.chain.view import PoolView
from tidegate.devnet.stack import Stack

DEEPEST_REORG = 12
Fault = Callable[[Random], Awaitable[bool]]


class Faults:
    def __init__(self, stack: Stack, view: PoolView, relays: Sequence[Relay], admin: Sender, token: Path) -> None:
        self._stack, self._chain, self._view = stack, stack.chain, view
        self._relays, self._admin, self._token = relays, admin, token
        # Faults overlap, but two that would undo each other's repair take turns.
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._highest_block = 0
        self.kinds: dict[str, Fault] = {
            "keeper_killed": lambda random: self._kill(random, "keeper", self._busiest_provider()),
            "monitor_killed": lambda random: self._kill(random, "monitor", "monitor"),
            "gateway_killed": lambda random: self._kill(random, "gateway", "gateway"),
            "node_dies": lambda _: self._signal_node(signal.SIGKILL),
            "node_hangs": lambda _: self._signal_node(signal.SIGSTOP),
            "node_answers_garbage": lambda _: self._signal_node(signal.SIGUSR1),
            "node_never_starts": self._never_start,
            "rpc_times_out": lambda random: self._upset_rpc(random, "swallow", ("*",)),
            "rpc_429": lambda random: self._upset_rpc(random, "status", 429),
            "rpc_stale": lambda random: self._upset_rpc(random, "stuck_at", self._head() - random.randint(1, 8)),
            "transactions_dropped": lambda random: self._upset_rpc(random, "drop_transactions", True),
            "reorg": self._reorganise,
            "fee_spike": self._spike_fees,
            "chain_halted": self._halt,
            "treasury_empty": self._empty_treasury,
            "keeper_out_of_gas": self._take_gas_money,
            "paused": self._pause,
        }

    def _head(self) -> int:
        return self._view.head.number if self._view.head else 0

    def _work_in_flight(self) -> bool:
        return bool(self._view.book.tickets)

    def _leases_by_load(self) -> list[int]:
        active = [lease_id for lease_id, lease in self._view.leases.items() if lease.state == State.ACTIVE]
        return sorted(active, key=lambda lease_id: -len(self._view.book.held_by(lease_id)))

    def _busiest_provider(self) -> str:
        offers = [self._view.leases[lease_id].offer for lease_id in self._leases_by_load()]
        return self._stack.providers[offers[0] if offers else min(self._stack.providers)].name

    def _holds_work(self, provider: str) -> bool:
        leases = self._view.leases.items()
        return any(self._stack.providers[x.offer].name == provider and self._view.book.held_by(i) for i, x in leases)

    async def _kill(self, random: Random, program: str, account: str) -> bool:
        async with self._turns[account]:
            hit = self._holds_work(account) if program == "keeper" else self._work_in_flight()
            with suppress(ProcessLookupError):
                self._stack.children[account].process.kill()
            await asyncio.sleep(random.uniform(0.5, 10))
        return hit

    async def _signal_node(self, number: int) -> bool:
        """The busiest node that has had no fault yet."""
        while True:
            for lease_id in self._leases_by_load():
                pid = self._stack.node_pid(self._view.leases[lease_id].offer, lease_id)
                if pid and f"node {pid}" not in self._turns:
                    await self._turns[f"node {pid}"].acquire()
                    os.kill(pid, number)
                    return bool(self._view.book.held_by(lease_id))
            await asyncio.sleep(0.2)

    async def _never_start(self, random: Random) -> bool:
        async with self._turns["token"]:
            self._token.touch()
            # Only a new node can take the token, so one is made to be needed.
            await self._signal_node(signal.SIGKILL)
            while self._token.exists():  # noqa: ASYNC110 - another process deletes it
                await asyncio.sleep(0.2)
        return self._work_in_flight()

    async def _upset_rpc(self, random: Random, setting: str, value: object) -> bool:
        async with self._turns[setting]:
            relays, hit = random.sample(list(self._relays), random.choice((1, 2, 2))), self._work_in_flight()
            normal = getattr(relays[0], setting)
            for relay in relays:
                setattr(relay, setting, value)
            await asyncio.sleep(random.uniform(2, 7))
            for relay in relays:
                setattr(relay, setting, normal)
        return hit

    @asynccontextmanager
    async def _no_mining(self) -> AsyncIterator[None]:
        try:
            await self._chain.request("evm_setIntervalMining", 0)
            yield
        finally:
            await self._chain.request("evm_setIntervalMining", 1)

    async def _reorganise(self, random: Random) -> bool:
        """Half of the time the lost transactions come back in another order, as from a real mempool."""
        async with self._turns["chain"], self._turns["admin"], self._no_mining():
            chain, hit = self._chain, self._work_in_flight()
            head, depth = (await chain.block()).number, random.choice((1, 2, 3, 6, 9, DEEPEST_REORG))
            # Never below an earlier reorganisation, which would add up to a deeper one.
            depth = max(1, min(depth, head - self._highest_block))
            lost = []
            for number in range(head - depth + 1, head + 1):
                block = await chain.request("eth_getBlockByNumber", hex(number), False)
                lost += [await chain.request("eth_getRawTransactionByHash", h) for h in block["transactions"]]
            await chain.request("anvil_reorg", depth, [])
            random.shuffle(lost)
            for raw in lost if random.random() < 0.5 else []:
                with suppress(RpcError):
                    await chain.request("eth_sendRawTransaction", raw)
            self._highest_block = head
        return hit

    async def _spike_fees(self, random: Random) -> bool:
        """Some spikes pass the fee ceiling. The base fee then falls by an eighth a block, until it is put back."""
        async with self._turns["fees"]:
            normal, hit = (await self._chain.block()).base_fee or 1, self._work_in_flight()
            await self._chain.request("anvil_setNextBlockBaseFeePerGas", hex(random.choice((1, 20, 200)) * 10**9))
            await asyncio.sleep(random.uniform(3, 8))
            await self._chain.request("anvil_setNextBlockBaseFeePerGas", hex(min(normal, 10**7)))
        return hit

    async def _halt(self, random: Random) -> bool:
        async with self._turns["chain"], self._no_mining():
            hit = self._work_in_flight()
            await asyncio.sleep(random.uniform(2, 8))
        return hit

    async def _empty_treasury(self, random: Random) -> bool:
        allocator, admin = self._stack.pool.allocator, self._admin
        async with self._turns["admin"]:
            purse, _ = await self._chain.read(allocator.treasury())
            # All but what one more round of renewals might take first, which would make this call fail.
            amount, hit = (purse.deposit + purse.fees) * 999 // 1000, self._work_in_flight()
            await admin.send(allocator.withdraw_treasury(admin.address, amount))
            await asyncio.sleep(random.uniform(3, 8))
            await admin.pay(self._stack.deployment, allocator.fund(amount), amount)
        return hit

    async def _take_gas_money(self, random: Random) -> bool:
        async with self._turns["gas"]:
            name = self._busiest_provider()
            address, hit = (await self._stack.local.account(name)).address, self._holds_work(name)
            await self._chain.request("anvil_setBalance", address, "0x0")
            await asyncio.sleep(random.uniform(3, 8))
            await self._chain.request("anvil_setBalance", address, hex(1000 * 10**18))
        return hit

    async def _pause(self, random: Random) -> bool:
        pool = self._stack.pool
        async with self._turns["admin"]:
            hit = self._work_in_flight()
            await asyncio.gather(*(self._admin.send(c.set_paused(True)) for c in (pool.queue, pool.allocator)))
            await asyncio.sleep(random.uniform(1, 4))
            await asyncio.gather(*(self._admin.send(c.set_paused(False)) for c in (pool.queue, pool.allocator)))
        return hit

    async def keep_repaired(self) -> None:
        """Does what an operator's supervisor would: restarts dead programs. Also repeats a repair that a
        reorganisation has undone."""
        stack, pool, admin = self._stack, self._stack.pool, self._admin
        for account, child in list(stack.children.items()):
            if child.process.returncode is not None and not self._turns[account].locked():
                await stack.start(account if account in ("monitor", "gateway") else "keeper", account)
        if not self._turns["gas"].locked():
            for provider in stack.providers.values():
                address = (await stack.local.account(provider.name)).address
                if await self._chain.balance(address) < 10**18:
                    await self._chain.request("anvil_setBalance", address, hex(1000 * 10**18))
        if not self._turns["admin"].locked():
            async with self._turns["admin"]:
                for contract, getter in (
                    (pool.queue, pool.queue.get_intake),
                    (pool.allocator, pool.allocator.get_settings),
                ):
                    if (await self._chain.read(getter()))[1]:
                        await admin.send(contract.set_paused(False))
                if (await self._chain.read(pool.allocator.treasury()))[0].deposit < 10**16:
                    await admin.pay(stack.deployment, pool.allocator.fund(10**17), 10**17)
