"""The most gas that each call can take, and a chain that holds every transaction to it. docs/gas.md lists these."""

from tests.harness import AnvilChain
from tests.harness.chain import GAS_LIMIT


def walk(offers):
    """One search of a pool's offers, all of it from cold storage."""
    return 9_000 * offers


def bounds(offers, leases, jobs=64):
    """Each function's bound from its arguments, in a pool with at most so many offers, leases and open jobs.

    The other settings are the defaults: 8 changes a rebalance, 20 buckets, the native coin and one pool.
    """

    def claim(call):
        return 600_000 + 60_000 * min(call.most, 256)

    def deliver(call):
        return 150_000 + 70_000 * len(call.deliveries)

    def ending(count):
        return 100_000 * count + 400_000 + 3_000 * offers

    return {
        "RequestQueue.submit": lambda call: 260_000,
        "RequestQueue.submitInline": lambda call: 300_000 + 45 * len(call.prompt),
        "RequestQueue.submitJob": lambda call: 330_000,
        "RequestQueue.closeJob": lambda call: 100_000,
        "RequestQueue.claim": claim,
        "RequestQueue.deliver": deliver,
        "RequestQueue.deliverAndClaim": lambda call: deliver(call) + claim(call),
        "RequestQueue.deliverInline": lambda call: 200_000 + 45 * len(call.answer),
        "RequestQueue.expire": lambda call: 70_000 + 100_000 * len(call.ids),
        "RequestQueue.reportDemand": lambda call: 120_000,
        "RequestQueue.deposit": lambda call: 50_000,
        "RequestQueue.withdraw": lambda call: 70_000,
        "NodeAllocator.rebalance": lambda call: 3_000_000 + 7_000 * jobs + 12_000 * leases + 10_000 * offers,
        "NodeAllocator.attest": lambda call: (
            130_000 + len(call.healthy) * (30_000 + 1_000 * leases) + 5_000 * leases + ending(len(call.unhealthy))
        ),
        "NodeAllocator.release": lambda call: 60_000 + ending(len(call.ids)),
        "NodeAllocator.decline": lambda call: 60_000 + ending(1),
        "NodeAllocator.collectRent": lambda call: 30_000 + 45_000 * len(call.ids),
        "NodeAllocator.withdraw": lambda call: 70_000,
        "ProviderRegistry.stake": lambda call: 50_000,
        "ProviderRegistry.setKeeper": lambda call: 70_000,
        "ProviderRegistry.listOffer": lambda call: 1_100_000 + walk(offers),
        "ProviderRegistry.updateOffer": lambda call: 1_100_000 + walk(offers),
        "ProviderRegistry.withdrawOffer": lambda call: 60_000 + walk(offers),
        "ProviderRegistry.correctLatency": lambda call: 70_000 + walk(offers),
        "PaymentChannels.open": lambda call: 170_000,
        "PaymentChannels.topUp": lambda call: 35_000,
        "PaymentChannels.giveNotice": lambda call: 35_000,
        "PaymentChannels.reclaim": lambda call: 60_000,
        "PaymentChannels.settle": lambda call: (
            60_000 + 8_000 * len(call.charges) + sum(60_000 + 40_000 * len(each.leases) for each in call.payouts)
        ),
    }


class BoundedChain(AnvilChain):
    """Fails any transaction that takes more than its bound. `peaks` holds the greatest share of each that was used."""

    def __init__(self, offers, leases):
        super().__init__()
        self.bounds = bounds(offers, leases)
        self.peaks = {}

    def send(self, call, sender, **options):
        receipt = super().send(call, sender, **options)
        if call.label in self.bounds:
            functions = self.contracts[call.to].artifact.functions.values()
            function = next(entry for entry in functions if entry.selector == call.data[:4])
            bound = self.bounds[call.label](function.inputs.decode(call.data[4:]))
            assert receipt.gas_used <= bound, f"{call.label} took {receipt.gas_used:,} gas; its bound is {bound:,}"
            self.peaks[call.label] = max(self.peaks.get(call.label, 0), receipt.gas_used / bound)
        return receipt

    def send_in_bulk(self, calls_and_senders, gas):
        """For setting up: many transactions to a block, with no receipts. The caller checks the outcome."""
        self.rpc("evm_setAutomine", False)
        for number, (call, sender) in enumerate(calls_and_senders, 1):
            transaction = {"from": sender, "to": call.to, "data": "0x" + call.data.hex(), "gas": hex(gas)}
            self.rpc("eth_sendTransaction", transaction | {"gasPrice": "0x0"})
            if number % (GAS_LIMIT // gas) == 0:
                self.rpc("evm_mine", self.now)
        self.rpc("evm_mine", self.now)
        self.rpc("evm_setAutomine", True)
