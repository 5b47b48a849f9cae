"""The queue's money: what each input costs, and who gets that when it ends."""

from dataclasses import dataclass

from tests.properties.model.ledger import Ledger, ceil_div, share
from tests.properties.model.verdict import require, require_equal
from tidegate.chain.enums import Outcome

CHUNK_BITS = 40
INLINE_GAS = 150_000


def is_chunk(ticket):
    return ticket >> CHUNK_BITS != 0


@dataclass
class Order:
    """A job, or an interactive request as a job of one input."""

    payer: str
    deadline: int
    units: int
    terms: tuple
    price: int
    inputs: int = 1
    chunk_size: int = 1
    unclaimed: int = 0
    served: int = 0
    refunded: int = 0
    escrow: int = 0

    def fee(self, inputs, claims):
        return claims * self.terms.base_price + inputs * ceil_div(self.units * self.price, 1000)

    def whole_fee(self, inputs):
        return self.fee(inputs, ceil_div(inputs, self.chunk_size))


@dataclass
class Ticket:
    order: Order
    inputs: int = 1
    lease: int = 0
    expiry: int = 0
    attempts: int = 0
    out_of_retries: bool = False
    is_inline: bool = False
    callback_gas: int = 0
    callback_fee: int = 0


class Escrow(Ledger):
    def __init__(self, model):
        super().__init__(model)
        self.tickets, self.jobs = {}, {}
        """Only open tickets, but every job."""
        self.last_request = self.last_deadline = self.escrow = self.unswept = 0
        self.paused = False
        self.unsettled_gas = {}
        self.touched = set()
        """Tickets that changed since they were last compared with the chain's."""
        self.deliveries = {}
        """What the transaction under way should end: inputs served, by ticket."""
        self.cancelling = None
        self.contract_clients, self.callbacks_due = set(), 0

    def held(self):
        return self.escrow + self.unswept

    def request(self, payer, units):
        deadline = max(self.now + self.intake.request_lifetime, self.last_deadline)
        return Order(payer, deadline, units, self.terms, self.terms.interactive_price)

    def job(self, payer, inputs, units, deadline):
        price, size = self.terms.batch_price, self.intake.chunk_size
        return Order(payer, deadline, units, self.terms, price, inputs, size, unclaimed=inputs)

    def callback_fee(self, gas):
        return ceil_div((gas + INLINE_GAS) * self.gas_price, 10**6)

    def on_terms_set(self, terms_id, terms, price_per_million_gas):
        self.terms, self.gas_price = terms, price_per_million_gas

    def on_intake_set(self, intake):
        self.intake = intake

    def on_paused_set(self, paused):
        self.paused = paused

    def on_deposited(self, account, amount):
        self.credit[account] += amount

    def on_demand_reported(self, gateway, requests, units):
        self.model.window.record(self.now, False, requests, units)

    def on_submitted(self, id, payer, input, units, deadline):
        require_equal(2, "the new request's id", id, self.last_request + 1)
        order = self.request(payer, units)
        require_equal(4, "the new request's deadline", deadline, order.deadline)
        self.last_request, self.last_deadline = id, deadline
        self.tickets[id] = Ticket(order)
        self.touched.add(id)
        if overtaken := self.tickets.get(id - 256):
            self.touched.add(id - 256)
            self.seen[f"ring came round to a {'held' if overtaken.lease else 'waiting'} request"] += 1
        self._take(order, is_batch=False)

    def on_input_published(self, id, prompt, callback_gas):
        ticket = self.tickets[id]
        ticket.is_inline, ticket.callback_gas = True, callback_gas
        ticket.callback_fee = self.callback_fee(callback_gas)
        self._charge(ticket.order.payer, ticket.callback_fee)

    def on_job_submitted(self, job, payer, input_root, inputs, units, chunk_size, deadline):
        require_equal(2, "the new job's id", job, len(self.jobs) + 1)
        self.jobs[job] = self.job(payer, inputs, units, deadline)
        self._take(self.jobs[job], is_batch=True)

    def on_job_closed(self, job, refunded_inputs, refund):
        order = self.jobs[job]
        if self.now <= order.deadline:
            require(2, job == self.cancelling, "a live job was closed without its payer")
            order.deadline = self.now - 1
            self.seen["job cancelled"] += 1
        fee = order.whole_fee(order.unclaimed)
        require_equal(2, "the job's refunded inputs", refunded_inputs, order.unclaimed)
        require_equal(2, "the job's refund", refund, self._settle(order, fee, 0, order.unclaimed, fee))
        order.unclaimed = 0

    def on_ended(self, id, lease, outcome, output):
        require(2, id in self.tickets, f"ticket {id} ended, but was not open")
        ticket = self.tickets.pop(id)
        order, served, provider = ticket.order, 0, None
        require_equal(2, "the lease that ended the ticket", lease, ticket.lease)
        if lease:
            require(2, id in self.deliveries, "a delivery that should be skipped was taken")
            served, provider = self.deliveries.pop(id), self.model.fleet.leases[lease].provider
        elif outcome == Outcome.EXPIRED:
            require(2, self.now > order.deadline, "a ticket expired before its deadline")
        else:
            require(2, ticket.out_of_retries, "a ticket with retries left was abandoned")

        unserved = ticket.inputs - served
        unserved_fee = order.fee(unserved, claims=0 if served else 1)
        self._refund = self._settle(order, order.fee(ticket.inputs, 1), served, unserved, unserved_fee, provider)
        if ticket.callback_fee:
            self.unsettled_gas[id] = ticket, provider or self.model.callers[-1]
        self.callbacks_due += bool(ticket.callback_gas) and order.payer in self.contract_clients
        self.touched.add(id)
        self.seen[f"{'chunk' if is_chunk(id) else 'request'} {Outcome(outcome).name.lower()}"] += 1
        self.seen["chunk served in part"] += bool(served and unserved)
        self.seen["ended under earlier prices"] += order.terms != self.terms

    def on_refunded(self, id, payer, inputs, refund):
        require_equal(2, "the refund", refund, self._refund)

    def on_gas_settled(self, id, change):
        if id not in self.unsettled_gas:
            require_equal(2, "the change from no prepaid gas", change, 0)
            return
        ticket, runner = self.unsettled_gas.pop(id)
        payer, gas = ticket.order.payer, ticket.callback_gas
        most = ticket.callback_fee * gas // (gas + INLINE_GAS)
        if payer in self.contract_clients:
            require(2, change <= most, "more gas was refunded than the callback prepaid")
        else:
            require_equal(2, "the change for a callback that never ran", change, most)
        self.escrow -= ticket.callback_fee
        self.credit[payer] += change
        self.credit[runner] += ticket.callback_fee - change

    def on_callback_failed(self, id):
        self.callbacks_due -= 1
        self.seen["callback failed"] += 1

    def _take(self, order, is_batch):
        require(3, not self.paused, "a paused queue took a request")
        order.escrow = order.whole_fee(order.inputs)
        self._charge(order.payer, order.escrow)
        self.model.window.record(self.now, is_batch, order.inputs, order.inputs * order.units)

    def _charge(self, payer, fee):
        """Any coin sent is already in the payer's credit. A token's shortfall comes from the wallet."""
        require(1, fee <= self.credit[payer] or not self.model.is_native, "a fee was not paid")
        self.credit[payer] = max(0, self.credit[payer] - fee)
        self.escrow += fee

    def _settle(self, order, fee, served, unserved, unserved_fee, provider=None):
        """Splits `fee` three ways, and returns the refund."""
        refund = share(unserved_fee, 10_000 - order.terms.booking_bps)
        earned = share(fee - refund, order.terms.provider_bps) if provider else 0
        self.credit[order.payer] += refund
        if provider:
            self.credit[provider] += earned
        self.unswept += fee - refund - earned
        self.escrow -= fee
        order.escrow -= fee
        order.served += served
        order.refunded += unserved
        if order.served + order.refunded >= order.inputs:
            require_equal(2, "the count of ended inputs", order.served + order.refunded, order.inputs)
            require_equal(2, "what is left of a finished order's fee", order.escrow, 0)
        return refund
