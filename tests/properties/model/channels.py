"""The payment channels."""

from dataclasses import dataclass

from tests.properties.model.ledger import Ledger
from tests.properties.model.verdict import require, require_equal


@dataclass
class Channel:
    owner: str
    gateway: str
    closes_at: int
    deposit: int = 0
    spent: int = 0
    closing: bool = False


class Channels(Ledger):
    def __init__(self, model, notice_seconds):
        super().__init__(model)
        self.notice_seconds, self.channels = notice_seconds, {}

    def held(self):
        return sum(channel.deposit - channel.spent for channel in self.channels.values())

    def edges(self):
        return [channel.closes_at for channel in self.channels.values()]

    def raises(self, gateway, charges):
        """What `charges` would add to each channel's total."""
        added = {}
        for id, spent in charges:
            channel = self.channels.get(id)
            if channel and channel.gateway == gateway and self.now <= channel.closes_at:
                added[id] = max(added.get(id, 0), min(spent, channel.deposit) - channel.spent)
        return added

    def on_opened(self, channel, owner, gateway, secret_hash, closes_at):
        require(1, channel not in self.channels, "a channel's id was used again")
        self.channels[channel] = Channel(owner, gateway, closes_at)

    def on_topped_up(self, channel, amount):
        self.channels[channel].deposit += amount

    def on_closing_at(self, channel, closes_at):
        record = self.channels[channel]
        record.closing, record.closes_at = True, min(record.closes_at, self.now + self.notice_seconds)
        require_equal(3, "the channel's closing time", closes_at, record.closes_at)

    def on_reclaimed(self, channel, amount):
        record = self.channels[channel]
        self.credit[record.owner] += record.deposit - record.spent
        record.deposit = record.spent

    def on_settled(self, gateway, charges, total):
        added = self.raises(gateway, charges)
        require_equal(1, "the total settled", total, sum(added.values()))
        for id, amount in added.items():
            self.channels[id].spent += amount
        self.seen["channel charged"] += total > 0
