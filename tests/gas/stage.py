"""Puts a pool into the states in which gas is measured."""

from eth_utils.crypto import keccak

from tests.harness import World
from tidegate.chain.enums import Outcome

UNITS = 1000
RING_SIZE = 256
"""The queue reuses a request's storage after this many later ones."""
LARGE_FLEET = {
    "funds": "$100000",
    "budget": {"per_day": "$50000", "cap": "$50000"},
    "scaling": {"max_nodes": 256},
}


class Stage(World):
    """A world in which each lease has a provider of its own, and each provider a separate keeper key."""

    def __init__(self, chain, **settings):
        super().__init__(chain, **settings)
        self.fee = self.read(self.queue.quote(UNITS))

    def keeper(self, provider):
        return self.chain.account(f"keeper of {provider}")

    def node(self, name, slots=8):
        """An active lease, and the keeper that serves it."""
        provider = self.account(name)
        self.send(self.registry.set_keeper(self.keeper(provider)), provider)
        return self.active_lease(provider, slots=slots), self.keeper(provider)

    def request(self, prepaid=False):
        call = self.queue.submit(keccak(b"input"), UNITS, self.fee)
        return self.send(call, self.client) if prepaid else self.pay(call, self.fee, self.client)

    def take(self, node, most):
        lease, keeper = node
        return self.send(self.queue.claim(lease, most, most), keeper)

    def answer(self, node, claimed, served=lambda ticket: 1):
        lease, keeper = node
        return self.send(self.queue.deliver(lease, deliveries(claimed, served)), keeper)

    def serve(self, node, count):
        """Submits `count` requests, then claims them at once and delivers them at once."""
        for _ in range(count):
            self.request()
        claimed = self.take(node, count)
        assert len(claimed.value) == count
        answered = self.answer(node, claimed)
        assert len(answered.named("Ended")) == count
        return claimed.gas_used, answered.gas_used

    def fill_ring(self, node, at_a_time):
        for _ in range(RING_SIZE // at_a_time + 1):
            self.serve(node, at_a_time)

    def pass_minutes(self, minutes, leases=()):
        """Puts demand into each minute's bucket, and keeps `leases` alive."""
        for minute in range(minutes):
            self.skip(60)
            self.report_demand(10, 10 * UNITS)
            if leases and minute % 5 == 4:
                self.attest(leases)

    def age_window(self):
        """Writes every word of the demand ring, and of the daily profile."""
        for _ in range(50):
            self.skip(3600)
            self.report_demand(10, 10 * UNITS)
        self.pass_minutes(96)

    def want_nodes(self, count):
        self.configure("scaling", min_nodes=count)


def deliveries(claimed, served=lambda ticket: 1):
    return [(grant.id, Outcome.DELIVERED, served(grant.id), keccak(b"output")) for grant in claimed.value]
