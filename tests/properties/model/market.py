"""The registry: stakes, offers and which of them is best."""

from collections import defaultdict
from dataclasses import dataclass

from tests.properties.model.ledger import Ledger, share
from tests.properties.model.verdict import require, require_equal


@dataclass
class Provider:
    stake: int = 0
    unbonding: int = 0
    unbonded_at: int = 0
    slashed_at: int = 0
    approved: bool | None = None
    keeper: str | None = None
    cools_until: int = 0


@dataclass
class Offer:
    provider: str
    listing: tuple = ()
    measured_latency: int = 0
    cools_until: int = 0
    withdrawn: bool = False

    def rank(self):
        latency = self.measured_latency or self.listing.latency_ms
        return (self.listing.price_per_hour * (1000 + latency) << 32) // self.listing.slots


class Market(Ledger):
    def __init__(self, model):
        super().__init__(model)
        self.providers, self.offers = defaultdict(Provider), {}

    def held(self):
        return sum(provider.stake + provider.unbonding for provider in self.providers.values())

    def edges(self):
        unbonded = [provider.unbonded_at for provider in self.providers.values()]
        return unbonded + [offer.cools_until for offer in self.offers.values()]

    def listed(self, provider=None):
        offers = self.offers.items()
        return [id for id, offer in offers if not offer.withdrawn and provider in (None, offer.provider)]

    def may_list(self, provider):
        approved = self.providers[provider].approved
        return self.settings.open_listing if approved is None else approved

    def acts_for(self, caller, provider):
        return caller in (provider, self.providers[provider].keeper)

    def free_stake(self, provider, more_offers=0):
        nodes = max(len(self.model.fleet.kept_by(provider)), len(self.listed(provider)) + more_offers)
        return self.providers[provider].stake - nodes * self.settings.stake_per_node

    def slashable(self, provider):
        record = self.providers[provider]
        return share(record.stake + record.unbonding, self.settings.slash_bps)

    def best(self):
        takeable = filter(self._is_takeable, self.listed())
        return min(takeable, key=lambda id: (self.offers[id].rank(), id), default=None)

    def _is_takeable(self, id):
        offer, fleet = self.offers[id], self.model.fleet
        leases = [fleet.leases[lease] for lease in fleet.kept_by(offer.provider)]
        return (
            sum(lease.offer == id for lease in leases) < offer.listing.capacity
            and self.now >= offer.cools_until
            and self.may_list(offer.provider)
            and self.providers[offer.provider].stake >= (len(leases) + 1) * self.settings.stake_per_node
            and offer.listing.price_per_hour <= fleet.leasing.max_price_per_hour
            and offer.listing.min_seconds <= fleet.leasing.max_min_seconds
            and offer.listing.slots > self.model.queue.serving.reserved_slots
        )

    def on_settings_set(self, settings):
        self.settings = settings

    def on_approval_set(self, provider, approved):
        self.providers[provider].approved = approved

    def on_keeper_set(self, provider, keeper):
        self.providers[provider].keeper = keeper

    def on_offer_set(self, offer, provider, pool, listing):
        new = Offer(provider, cools_until=self.providers[provider].cools_until)
        self.offers.setdefault(offer, new).listing = listing

    def on_offer_withdrawn(self, offer):
        self.offers[offer].withdrawn = True

    def on_latency_corrected(self, offer, latency_ms):
        self.offers[offer].measured_latency = latency_ms

    def on_offer_cooling(self, offer, until):
        length, settings = until - self.now, self.settings
        require(8, settings.cool_down_seconds <= length <= settings.max_cool_down_seconds, "a bad cool-down")
        provider = self.providers[self.offers[offer].provider]
        self.offers[offer].cools_until, provider.cools_until = until, max(until, provider.cools_until)

    def on_staked(self, provider, amount):
        self.providers[provider].stake += amount

    def on_unbonding_started(self, provider, amount, unbonded_at):
        require_equal(3, "the unbonding delay", unbonded_at - self.now, self.settings.unbonding_seconds)
        record = self.providers[provider]
        record.stake -= amount
        record.unbonding += amount
        record.unbonded_at = unbonded_at

    def on_unbonded(self, provider, amount):
        record = self.providers[provider]
        self.credit[provider] += record.unbonding
        record.unbonding = 0

    def on_slashed(self, provider, amount, reason):
        record = self.providers[provider]
        bonded = min(amount, record.stake)
        record.stake -= bonded
        record.unbonding -= amount - bonded
        record.slashed_at = self.now
        self.credit[self.settings.slash_recipient] += amount
        self.seen["provider slashed"] += 1
