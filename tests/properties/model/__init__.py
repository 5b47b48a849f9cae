"""What the contracts should do, in lists and dictionaries.

The model reads each transaction's events in order, so calls that re-enter need no special case. It refuses an event
that the rules don't allow, and works out every fee, refund and rent for itself. It has no scaling policy.
"""

from functools import cache

from pydantic.alias_generators import to_snake

from tests.properties.model.channels import Channels
from tests.properties.model.fleet import Fleet
from tests.properties.model.lanes import Lanes
from tests.properties.model.market import Market
from tests.properties.model.window import Window


@cache
def _handler(event):
    return f"on_{to_snake(event)}"


class Model:
    def __init__(self, world, seen):
        self.chain, self.is_native = world.chain, world.token is None
        self.seen = seen
        """Counts the situations that were reached."""
        self.callers = []
        """The sender of the transaction, then of any call that re-entered."""
        self.window = Window(world.settings.pools[0].window)
        self.queue = Lanes(self)
        self.fleet, self.market = Fleet(self), Market(self)
        self.channels = Channels(self, world.settings.channel_notice_seconds)
        self.scaling, self.scaling_changed_at = None, 0
        self.ledgers = {
            world.queue.address: self.queue,
            world.allocator.address: self.fleet,
            world.registry.address: self.market,
            world.channels.address: self.channels,
        }

    @property
    def now(self):
        return self.chain.now

    def read(self, event):
        if handler := getattr(self.ledgers.get(event.address, self), _handler(event.name), None):
            handler(**event.values)

    def on_scaling_set(self, scaling):
        self.scaling, self.scaling_changed_at = scaling, self.now if self.scaling else 0

    def edges(self):
        """Every time at which something falls due."""
        next_bucket = self.now - self.now % self.window.seconds + self.window.seconds
        return [next_bucket, *(time for ledger in self.ledgers.values() for time in ledger.edges())]
