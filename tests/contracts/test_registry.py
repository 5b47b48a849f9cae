"""Providers, their stake, and the ranking of their offers."""

from tests.contracts.support import DAY, STAKE, USD, best, deploy, owed, shrink_to, update
from tests.harness import fixture_artifact, reverts


def ranked(world):
    return world.read(world.registry.ranked_offers(world.allocator.address))


def provider(world):
    return world.read(world.registry.get_provider(world.provider))


def list_offer(world, **listing):
    return world.send(world.registry.list_offer(world.allocator.address, world.listing(**listing)), world.provider)


def approve(world, approved):
    return world.send(world.registry.set_approval(world.provider, approved), world.curator)


def unbond(world, amount):
    return world.send(world.registry.start_unbonding(amount), world.provider)


def slash(world, amount):
    return world.send(world.registry.slash(world.provider, amount, "wrong model"), world.monitor)


class TestListing:
    def test_an_offer_records_what_the_provider_says(self, world):
        approve(world, True).check("ApprovalSet", provider=world.provider, approved=True)
        world.stake(world.provider, STAKE)
        listing = world.listing("$2", slots=4, capacity=3, latency_ms=250, min_seconds=60, gpu="Ünïcode")
        receipt = world.send(world.registry.list_offer(world.allocator.address, listing), world.provider)
        receipt.check("OfferSet", offer=1, provider=world.provider, pool=world.allocator.address)
        assert receipt.one("OfferSet")["listing"]._asdict() == listing
        assert world.read(world.registry.get_offer(receipt.value))._asdict().items() >= listing.items()
        assert world.read(world.registry.provider_of(1)) == world.provider

    def test_it_needs_approval_stake_and_a_known_pool(self, world):
        with reverts("NotApproved", provider=world.provider):
            list_offer(world)
        approve(world, True)
        world.stake(world.provider, STAKE - 1)
        with reverts("StakeTooLow", needed=STAKE, stake=STAKE - 1):
            list_offer(world)
        world.stake(world.provider, 1)
        with reverts("UnknownPool", pool=world.queue.address):
            world.send(world.registry.list_offer(world.queue.address, world.listing()), world.provider)
        list_offer(world)
        with reverts("StakeTooLow", needed=2 * STAKE):
            list_offer(world)

    def test_open_listing_needs_no_approval_but_a_ban_still_holds(self):
        world = deploy(registry={"open_listing": True})
        world.stake(world.provider, 2 * STAKE)
        assert list_offer(world).value == best(world)
        approve(world, False)
        assert best(world) == 0
        with reverts("NotApproved"):
            list_offer(world)
        approve(world, True)
        assert (best(world), provider(world).banned) == (1, False)

    def test_the_list_is_bounded_and_a_curator_can_make_room(self, world):
        world.configure("registry", max_offers=2)
        first, second = world.offer(), world.offer()
        with reverts("TooManyOffers", limit=2):
            world.offer()
        world.send(world.registry.remove_offer(first), world.curator).check("OfferWithdrawn", offer=first)
        with reverts("NotYourOffer", offer=first):
            world.send(world.registry.remove_offer(first), world.curator)
        third = world.offer()
        assert ranked(world) == [second, third]

    def test_only_its_provider_changes_an_offer_and_only_until_it_is_withdrawn(self, world):
        offer = world.offer()
        calls = [world.registry.update_offer(offer, world.listing()), world.registry.withdraw_offer(offer)]
        for call in calls:
            with reverts("NotYourOffer", offer=offer):
                world.send(call, world.stranger)
        world.send(calls[1], world.provider).check("OfferWithdrawn", offer=offer)
        for call in calls:
            with reverts("NotYourOffer", offer=offer):
                world.send(call, world.provider)
        assert (ranked(world), provider(world).offers) == ([], 0)

    def test_a_keeper_acts_for_its_provider_until_it_is_replaced(self, world):
        def acts(caller):
            return world.read(world.registry.acts_for(caller, world.provider))

        receipt = world.send(world.registry.set_keeper(world.client), world.provider)
        receipt.check("KeeperSet", provider=world.provider, keeper=world.client)
        assert [acts(world.provider), acts(world.client), acts(world.stranger)] == [True, True, False]
        world.send(world.registry.set_keeper(world.stranger), world.provider)
        assert not acts(world.client)


class TestPools:
    def add(self, world, pool):
        return world.send(world.registry.add_pool(pool), world.admin)

    def test_a_pool_must_be_an_allocator_of_this_registry(self, world):
        with reverts("UnknownPool", pool=world.stranger):
            self.add(world, world.stranger)
        with reverts("NotRegistry"):
            self.add(world, deploy(world.chain).allocator.address)
        assert not world.read(world.registry.is_pool(world.stranger))

    def test_adding_a_pool_again_changes_nothing(self, world):
        world.offer()
        self.add(world, world.allocator.address).check("PoolAdded", pool=world.allocator.address)
        assert shrink_to(world, 1).value == 1

    def test_the_number_of_pools_is_bounded(self, world):
        pools = [world.chain.deploy(fixture_artifact("BarePool"), world.queue.address).address for _ in range(256)]
        for pool in pools[:-1]:
            self.add(world, pool)
        with reverts("OutOfRange", name="pools", max=256):
            self.add(world, pools[-1])
        assert world.read(world.registry.is_pool(pools[-2]))

    def test_a_pool_cannot_touch_anothers_offers(self, world):
        other = world.chain.deploy(fixture_artifact("BarePool"), world.queue.address)
        self.add(world, other.address)
        with reverts("NotYourOffer"):
            world.send(other.take_node(world.registry.address, world.offer()), world.stranger)
        with reverts("NotYourOffer"):
            world.send(world.registry.take_node(99, 0), world.stranger)

    def test_a_replaced_keeper_is_shut_out_of_every_pool_at_once(self):
        world = deploy(models=("small", "large"), scaling={"min_nodes": 1})
        world.offer(capacity=4)
        world.send(world.registry.set_keeper(world.client), world.provider)
        pools = world.deployment.pools
        world.send(world.registry.list_offer(pools[1].allocator.address, world.listing()), world.provider)
        for pool in pools:
            world.pay(pool.allocator.fund(USD), USD, world.admin)
            world.send(pool.allocator.rebalance(), world.stranger)
            world.send(pool.queue.deliver(1, []), world.client)
        world.send(world.registry.set_keeper(world.stranger), world.provider)
        for pool in pools:
            with reverts("NotKeeper"):
                world.send(pool.queue.deliver(1, []), world.client)
            world.send(pool.queue.deliver(1, []), world.stranger)


class TestRanking:
    def test_by_price_per_slot_times_latency_then_by_age(self, world):
        slow = world.offer(price="$1", latency_ms=1500)
        plain = world.offer(price="$2")
        wide = world.offer(price="$3", slots=16)
        tied = world.offer(price="$1", latency_ms=1000)
        tied_again = world.offer(price="$2")
        assert ranked(world) == [wide, plain, tied, tied_again, slow]

    def test_prices_of_a_few_units_stay_apart(self, world):
        dearer, cheaper = world.offer(price=1, slots=1023), world.offer(price=1, slots=1024)
        assert ranked(world) == [cheaper, dearer]

    def test_a_change_moves_the_offer_and_a_tie_still_goes_to_the_older(self, world):
        first, second, third = (world.offer(price=price) for price in ("$1", "$2", "$3"))
        update(world, first, price="$4").check("OfferSet", offer=first)
        assert ranked(world) == [second, third, first]
        update(world, first, price="$3")
        assert ranked(world) == [second, first, third]

    def test_a_monitor_corrects_latency_and_the_provider_cannot_undo_it(self, world):
        boastful, honest = world.offer(latency_ms=10), world.offer(latency_ms=200)
        receipt = world.send(world.registry.correct_latency(boastful, 900), world.monitor)
        receipt.check("LatencyCorrected", offer=boastful, latency_ms=900)
        update(world, boastful, latency_ms=0)
        assert ranked(world) == [honest, boastful]
        world.send(world.registry.correct_latency(boastful, 0), world.monitor)
        assert ranked(world) == [boastful, honest]
        for unknown in (0, 3):
            with reverts("OutOfRange", name="offer"):
                world.send(world.registry.correct_latency(unknown, 1), world.monitor)

    def test_a_full_offer_leaves_the_ranking_until_a_node_is_free(self, world):
        world.starting_leases(2)
        other = world.offer(price="$2")
        world.send(world.registry.correct_latency(1, 5), world.monitor)
        assert ranked(world) == [other]
        for nodes in (1, 0):
            shrink_to(world, nodes)
            assert (ranked(world), world.read(world.registry.get_offer(1)).leases) == ([1, other], nodes)

    def test_changing_a_full_offer_leaves_its_old_neighbours_alone(self, world):
        world.offer(price="$2")
        world.starting_leases(1, price="$1")
        newcomer = world.offer(price="$0.5")
        update(world, 2, price="$1", capacity=2)
        assert ranked(world) == [newcomer, 2, 1]

    def test_capacity_can_drop_below_the_open_leases(self, world):
        world.starting_leases(3)
        update(world, 1, capacity=2)
        shrink_to(world, 2)
        assert ranked(world) == []
        shrink_to(world, 1)
        assert ranked(world) == [1]

    def test_a_withdrawn_offer_stays_out_when_its_lease_ends(self, world):
        world.starting_leases(1)
        world.send(world.registry.withdraw_offer(1), world.provider)
        shrink_to(world, 0)
        assert ranked(world) == []


class TestStake:
    def test_it_comes_back_after_the_delay(self, each_world):
        world = each_world
        before = world.wallet(world.provider)
        world.stake(world.provider, 70).check("Staked", provider=world.provider, amount=70)
        assert world.wallet(world.registry) == 70
        due = world.now + 3 * DAY
        unbond(world, 30).check("UnbondingStarted", provider=world.provider, amount=30, unbonded_at=due)

        world.chain.warp(due - 1)
        with reverts("StillUnbonding", until=due):
            world.send(world.registry.finish_unbonding(), world.provider)
        world.skip(1)
        for amount in (30, 0):
            receipt = world.send(world.registry.finish_unbonding(), world.provider)
            receipt.check("Unbonded", provider=world.provider, amount=amount)
        world.send(world.registry.withdraw(world.provider, 30), world.provider)
        assert (provider(world).stake, before - world.wallet(world.provider)) == (40, 40)

    def test_an_unlocked_withdrawal_locks_again_when_more_is_added(self, world):
        world.stake(world.provider, 100)
        unbond(world, 1)
        world.skip(3 * DAY)
        unbond(world, 99)
        with reverts("StillUnbonding", until=world.now + 3 * DAY):
            world.send(world.registry.finish_unbonding(), world.provider)
        assert provider(world).unbonding == 100

    def test_leases_and_offers_hold_their_stake(self, world):
        world.starting_leases(2, capacity=3)
        with reverts("StakeTooLow", needed=3 * STAKE + 1, stake=3 * STAKE):
            unbond(world, STAKE + 1)
        shrink_to(world, 0)
        unbond(world, 2 * STAKE)
        with reverts("StakeTooLow"):
            unbond(world, 1)
        world.send(world.registry.withdraw_offer(1), world.provider)
        unbond(world, STAKE)

    def test_no_lease_opens_without_stake_for_it(self, world):
        world.offer(capacity=3)
        unbond(world, 1)
        assert shrink_to(world, 3).value == 2
        world.stake(world.provider, 1)
        assert world.rebalance().value == 1


class TestSlashing:
    def test_it_takes_at_most_a_tenth_once_a_day(self, world):
        world.stake(world.provider, 1009)
        for amount in (0, 101):
            with reverts("OutOfRange", name="amount", min=1, max=100):
                slash(world, amount)
        slash(world, 100).check("Slashed", provider=world.provider, amount=100, reason="wrong model")
        world.skip(DAY - 1)
        with reverts("SlashedRecently", next_at=world.now + 1):
            slash(world, 1)
        world.skip(1)
        slash(world, 90)
        assert (provider(world).stake, owed(world, world.registry, world.admin)) == (819, 190)
        assert owed(world, world.registry, world.monitor) == 0

    def test_unbonding_is_no_escape(self, world):
        world.stake(world.provider, 1000)
        unbond(world, 970)
        slash(world, 100)
        assert (provider(world).stake, provider(world).unbonding) == (0, 900)

    def test_stake_that_has_left_is_out_of_reach(self, world):
        world.stake(world.provider, 1000)
        unbond(world, 1000)
        world.skip(3 * DAY)
        world.send(world.registry.finish_unbonding(), world.provider)
        with reverts("OutOfRange", max=0):
            slash(world, 1)
