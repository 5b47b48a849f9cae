"""What all the contracts that hold money have in common."""

from collections import Counter

from tests.properties.model.verdict import require


def share(amount, bps):
    return amount * bps // 10_000


def ceil_div(dividend, divisor):
    return -(-dividend // divisor)


class Ledger:
    def __init__(self, model):
        self.model, self.seen = model, model.seen
        self.credit = Counter()

    @property
    def now(self):
        return self.model.now

    def owed(self):
        return sum(self.credit.values()) + self.held()

    def held(self):
        """All that the contract owes and no account can withdraw yet."""
        raise NotImplementedError

    def on_withdrawn(self, account, to, amount):
        require(1, account == self.model.callers[-1], "someone else's balance was withdrawn")
        require(1, amount <= self.credit[account], "more was withdrawn than was owed")
        self.credit[account] -= amount
