"""A deployment and its model, which sees every transaction."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache

from tests.harness import Puppet, RevmChain, World
from tests.harness.chain import FAUCET
from tests.properties.model import Model
from tests.properties.model.verdict import BrokenInvariantError, require
from tidegate.chain.abi import Reverted

GAS_LIMIT = 30_000_000
BASE_GAS = 200_000
GAS_BY_FUNCTION = {
    "RequestQueue.submit": (190_000, 0),  # One call can write six fresh words.
    "RequestQueue.submitInline": (220_000, 0),
    "RequestQueue.submitJob": (260_000, 0),
    "RequestQueue.claim": (250_000, 32_000),
    "RequestQueue.deliver": (100_000, 40_000),
    "RequestQueue.deliverAndClaim": (280_000, 40_000),
    "RequestQueue.expire": (80_000, 50_000),
    "NodeAllocator.rebalance": (300_000, 110_000),
    "NodeAllocator.attest": (140_000, 50_000),
    "NodeAllocator.release": (80_000, 60_000),
    "NodeAllocator.collectRent": (50_000, 25_000),
    "ProviderRegistry.listOffer": (300_000, 0),
    "PaymentChannels.settle": (200_000, 25_000),
}
"""A fixed part, and a part for each item that the arguments or settings allow. Storage is always warm on this chain, so
these catch a loop that grows with history, but are no real costs: tests/gas has those."""


@lru_cache(maxsize=8192)
def _view(contract, function, *values):
    return getattr(contract, function)(*values)


@dataclass
class Tally:
    calls: Counter = field(default_factory=Counter)
    """Transactions that did not revert, by function. Views, deployments and fixtures are left out."""
    refusals: Counter = field(default_factory=Counter)
    seen: Counter = field(default_factory=Counter)


class Rig:
    def __init__(self, tally, token, **settings):
        self.tally = tally
        self.chain = RevmChain()
        self.world = world = World(self.chain, token=token, funds=0, **settings)
        self.puppet = Puppet(self.chain)
        self.people = [world.client, world.account("second client")]
        self.clients = [*self.people, self.puppet.address]
        self.providers = [world.provider, world.account("second provider"), world.account("third provider")]
        self.keeper = world.account("keeper")
        self.accounts = [*self.clients, *self.providers, self.keeper, world.stranger, world.account("admin")]
        self.vaults = [world.queue, world.allocator, world.registry, world.channels]
        self.blacklisted = set()
        self.rebalance = world.allocator.rebalance()

        self.model = Model(world, tally.seen)
        self.model.queue.contract_clients.add(self.puppet.address)
        for receipt in world.deployment_receipts:
            for event in receipt.events:
                self.model.read(event)
        world.send = self.send

    def read(self, contract, function, *values):
        """Like `world.read`, but encodes each question only once."""
        return self.chain.read(_view(contract, function, *values))

    def wallet(self, address):
        token = self.world.token
        return self.read(token, "balance_of", address) if token else self.chain.balance(address)

    def send(self, call, sender, refused=None, *, invariant=10, items=0, gas=0, may_fail=False):
        """Runs a transaction past the model. Returns its receipt, or None if it reverted.

        `refused` maps errors to whether they apply: the call must revert with one that does, or else succeed.
        `items` and `gas`, which callbacks may burn, raise its gas bound. `invariant` is the one at stake.
        """
        reasons = [error for error, applies in (refused or {}).items() if applies]
        fixed, each = GAS_BY_FUNCTION.get(call.label, (BASE_GAS, 0))
        bound = fixed + each * items + gas
        try:
            receipt = self._run(call, sender, 1_000_000 if may_fail else GAS_LIMIT)
        except Reverted as error:
            if error.name not in reasons and not may_fail:
                raise BrokenInvariantError(invariant, f"{call.label} reverted with {error}") from None
            self.tally.refusals[error.name] += 1
            return None
        require(invariant, not reasons, f"{call.label} should have reverted with {reasons}")
        require(10, may_fail or receipt.gas_used <= bound, f"{call.label} took {receipt.gas_used} gas")
        self.tally.calls[call.label] += 1
        if call.label.startswith("RequestQueue.submit"):
            self.model.queue.credit[sender] += call.value
        self._observe(receipt, sender)
        return receipt

    def pay(self, call, amount, sender, refused=None, **options):
        """Sends a call that takes `amount` from the sender's wallet."""
        refused = {"Blacklisted": amount and sender in self.blacklisted} | (refused or {})
        return self.send(call if self.world.token else call.paying(amount), sender, refused, **options)

    def set_token(self, function, *values):
        self.chain.send(getattr(self.world.token, function)(*values), FAUCET)

    def _run(self, call, sender, gas):
        if sender == self.puppet.address:
            call, sender = self.puppet.contract.act(call.to, call.data).paying(call.value), FAUCET
        return self.chain.send(call, sender, gas)

    def _observe(self, receipt, sender):
        model, queue = self.model, self.model.queue
        model.callers, reenters = [sender], bool(receipt.named("Reentered"))
        for event in receipt.events:
            if event.name == "Called":
                queue.callbacks_due -= bool(event["data"])
                model.seen["callback ran"] += bool(event["data"])
                if reenters:
                    model.callers, reenters = [sender, self.puppet.address], False
            elif event.name == "Reentered":
                model.callers = [sender]
                model.seen["client re-entered"] += event["success"]
            else:
                model.read(event)
        require(2, not queue.callbacks_due, "a callback did not run exactly once")
        require(2, not queue.unsettled_gas, "prepaid gas was left in escrow")
        require(10, not queue.deliveries, "a sound delivery was skipped")
        require(8, not model.fleet.forced, "a lease that was declined or unhealthy stayed open")
