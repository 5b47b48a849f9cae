"""A deployment on a test chain, and the steps that most tests take on it."""

from eth_utils.crypto import keccak

from tests.harness.chain import CHAIN_ID, FAUCET
from tests.harness.compiler import fixture_artifact
from tidegate.chain.abi import Contract
from tidegate.chain.enums import Outcome, State
from tidegate.chain.plan import plan_deployment
from tidegate.settings import Settings
from tidegate.units import Currency

NO_LIMIT = 2**256 - 1
INPUT = keccak(b"input")
OUTPUT = keccak(b"output")


class World:
    """Production defaults, except that the admin has no delay and the treasury starts with `funds`.

    `token="TestToken"` pays with that 6-decimal fixture instead of the native coin. Other keywords override
    settings, be they the deployment's or its pools': `scaling={"min_nodes": 1}`,
    `registry={"open_listing": True}`, `preset="threshold"`. Amounts are text such as "$2", or smallest units.

    A world keeps no state but the chain's, so it stays right across `chain.restore`.
    """

    def __init__(self, chain, *, token=None, funds="$1000", models=("model",), coin_dollars=3000, **settings):
        self.chain, self.send, self.read, self.skip = chain, chain.send, chain.read, chain.skip
        self.admin, self.guardian, self.curator, self.monitor, self.gateway = map(
            chain.account, ["admin", "guardian", "curator", "monitor", "gateway"]
        )
        self.token = chain.deploy(fixture_artifact(token)) if token else None
        self.currency = Currency(dollars=coin_dollars)
        if self.token:
            self.currency = Currency(token=self.token.address, symbol="USDC", decimals=6, dollars=1)
        self.settings = self._settings(models, settings)

        deployer = chain.account("deployer")
        plan = plan_deployment(self.settings, self.currency, deployer, chain.nonce(deployer), CHAIN_ID)
        self.deployment = deployment = plan.deployment
        self.authority, self.registry = deployment.authority, deployment.registry
        self.channels = deployment.channels
        pool = deployment.pools[0]
        self.scaler, self.queue, self.allocator = pool.scaler, pool.queue, pool.allocator
        pools = [contract for each in deployment.pools for contract in (each.scaler, each.queue, each.allocator)]
        for contract in (self.authority, self.registry, self.channels, *pools):
            chain.watch(contract)
        self.deployment_receipts = [chain.send(call, deployer) for call in plan.calls]

        self.client, self.provider, self.stranger = map(self.account, ["client", "provider", "stranger"])
        if self.amount(funds):
            self.fund(funds)

    def _settings(self, models, given):
        shared = {key: given.pop(key) for key in list(given) if key in Settings.model_fields}
        shared["roles"] = {
            "admin": self.admin,
            "admin_delay": 0,
            "guardians": [self.guardian],
            "curators": [self.curator],
            "monitors": [self.monitor],
            "gateways": [self.gateway],
        } | shared.get("roles", {})
        return Settings(pools=[{"model": model, **given} for model in models], **shared)

    # Money

    @property
    def now(self):
        return self.chain.now

    def amount(self, amount):
        return self.currency.parse(amount) if isinstance(amount, str) else amount

    def account(self, name):
        """An address with plenty of the currency, which every contract may take from it."""
        address = self.chain.account(name)
        if self.token and not self.read(self.token.allowance(address, self.queue.address)):
            self.send(self.token.mint(address, 10**24), FAUCET)
            for contract in list(self.chain.contracts.values()):
                if "currency" in contract.artifact.functions:
                    self.send(self.token.approve(contract.address, NO_LIMIT), address)
        return address

    def wallet(self, holder):
        """The currency that an address or a contract holds."""
        address = holder.address if isinstance(holder, Contract) else holder
        return self.read(self.token.balance_of(address)) if self.token else self.chain.balance(address)

    def pay(self, call, amount, sender):
        """Sends a call that takes `amount` of the currency."""
        return self.send(call if self.token else call.paying(amount), sender)

    def fund(self, amount):
        amount = self.amount(amount)
        return self.pay(self.allocator.fund(amount), amount, self.account("admin"))

    # Settings

    def configure(self, section, **changes):
        """Changes part of terms, intake, serving, scaling, budget, leasing or registry, as the admin."""
        getter, setter = {
            "terms": (self.queue.get_terms, self.queue.set_terms),
            "intake": (self.queue.get_intake, self.queue.set_intake),
            "serving": (self.queue.get_serving, self.queue.set_serving),
            "scaling": (self.scaler.get_settings, self.scaler.set_scaling),
            "budget": (self.allocator.treasury, self.allocator.set_budget),
            "leasing": (self.allocator.get_settings, self.allocator.set_leasing),
            "registry": (self.registry.get_settings, self.registry.set_settings),
        }[section]
        found = self.read(getter())
        current = found if section in ("serving", "registry") else found[section == "budget"]
        changes = {key: value if key == "slash_recipient" else self.amount(value) for key, value in changes.items()}
        extra = [changes.pop("price_per_million_gas", found[1])] if section == "terms" else []
        return self.send(setter(current._replace(**changes), *extra), self.admin)

    # Providers and leases

    def listing(self, price="$1", **changes):
        defaults = {"slots": 8, "capacity": 1, "latency_ms": 0, "min_seconds": 0}
        texts = {"platform": "local", "gpu": "A100", "region": "eu", "url": "http://keeper.test"}
        return {"price_per_hour": self.amount(price)} | defaults | texts | changes

    def stake(self, provider, amount):
        amount = self.amount(amount)
        return self.pay(self.registry.stake(amount), amount, provider)

    def offer(self, provider=None, **listing):
        """Approves the provider, stakes for the offer's whole capacity and lists it. Returns its id."""
        provider, listing = provider or self.provider, self.listing(**listing)
        self.send(self.registry.set_approval(provider, True), self.curator)
        self.stake(provider, listing["capacity"] * self.read(self.registry.get_settings()).stake_per_node)
        return self.send(self.registry.list_offer(self.allocator.address, listing), provider).value

    def rebalance(self):
        return self.send(self.allocator.rebalance(), self.stranger)

    def settle_fleet(self):
        """Rebalances until nothing changes. Returns the leases that opened."""
        opened = []
        for _ in range(2000):
            receipt = self.rebalance()
            if receipt.value == 0:
                return opened
            opened += [event["lease"] for event in receipt.named("LeaseOpened")]
        raise AssertionError("rebalance reaches no fixed point")

    def attest(self, healthy=(), unhealthy=()):
        return self.send(self.allocator.attest(list(healthy), list(unhealthy)), self.monitor)

    def starting_leases(self, count, provider=None, **listing):
        """Lists an offer of `count` nodes, and raises the fleet's minimum until they are leased."""
        slots = self.listing(**listing)["slots"]
        self.offer(provider, **{"capacity": count} | listing)
        scaling, fleet = self.read(self.scaler.get_settings())[0], self.fleet()
        # Counted in standard nodes of this offer's size, so that exactly `count` open.
        nodes = -(-fleet.slots // slots) + count
        self.configure("scaling", node_slots=slots, min_nodes=nodes, max_nodes=max(nodes, scaling.max_nodes))
        leases = self.settle_fleet()
        assert len(leases) == count, f"{len(leases)} of {count} leases opened: {self.decision()}"
        return leases

    def active_leases(self, count, provider=None, **listing):
        leases = self.starting_leases(count, provider, **listing)
        self.attest(leases)
        return leases

    def active_lease(self, provider=None, **listing):
        return self.active_leases(1, provider, **listing)[0]

    def lease(self, lease):
        return self.read(self.allocator.get_lease(lease))

    def state(self, lease):
        return State(self.lease(lease).state)

    def open_leases(self):
        return self.read(self.allocator.open_leases())[0]

    def decision(self):
        return self.read(self.allocator.signal())[0]

    def fleet(self):
        return self.read(self.allocator.signal())[1]

    def provider_of(self, lease):
        return self.read(self.allocator.provider_of(lease))

    def run(self, seconds, step=300):
        """Lets time pass while a monitor finds every lease healthy and someone rebalances."""
        end = self.now + seconds
        while self.now < end:
            self.skip(min(step, end - self.now))
            self.attest(self.open_leases())
            self.settle_fleet()

    # Requests

    def submit(self, units=1000, client=None):
        """Returns the request's id."""
        fee = self.read(self.queue.quote(units))
        return self.pay(self.queue.submit(INPUT, units, fee), fee, client or self.client).value

    def submit_job(self, inputs, units=1000, lifetime=86400, client=None, root=INPUT):
        """Returns the job's id."""
        fee = self.read(self.queue.quote_job(inputs, units))
        return self.pay(self.queue.submit_job(root, inputs, units, lifetime, fee), fee, client or self.client).value

    def claim(self, lease, most=256, most_chunks=256):
        """Returns the ids granted."""
        receipt = self.send(self.queue.claim(lease, most, most_chunks), self.provider_of(lease))
        return [grant.id for grant in receipt.value]

    def ticket(self, ticket):
        """The request, and its claim."""
        return self.read(self.queue.get_ticket(ticket))

    def delivery(self, ticket, outcome=Outcome.DELIVERED, served=None, output=OUTPUT):
        """Serves all of the ticket's inputs, unless told otherwise."""
        if served is None:
            served = self.ticket(ticket)[0].inputs if outcome == Outcome.DELIVERED else 0
        return {"id": ticket, "outcome": outcome, "served": served, "output": output}

    def deliver(self, lease, tickets, **delivery):
        deliveries = [self.delivery(ticket, **delivery) for ticket in tickets]
        return self.send(self.queue.deliver(lease, deliveries), self.provider_of(lease))

    def expire(self, tickets):
        return self.send(self.queue.expire(list(tickets)), self.stranger)

    def report_demand(self, requests, units=0):
        return self.send(self.queue.report_demand(requests, units), self.gateway)
