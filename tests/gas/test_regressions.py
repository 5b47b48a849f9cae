"""Faults that the contracts once had, and those that their ways of saving gas could bring in."""

import pytest

from tests.gas.stage import RING_SIZE
from tests.harness import RevmChain, World, reverts
from tidegate.chain.enums import Outcome, Reason, State

RICH = {"funds": "$100000", "budget": {"per_day": "$50000", "cap": "$50000"}}


def new_world(**settings):
    return World(RevmChain(), **settings)


@pytest.fixture
def world():
    return new_world()


class TestKeepers:
    def test_a_replaced_keeper_stops_at_once_in_every_pool(self):
        world = new_world(models=("first", "second"), scaling={"min_nodes": 1})
        old, new = world.account("old"), world.account("new")
        world.offer()
        world.stake(world.provider, "$100")
        world.send(
            world.registry.list_offer(world.deployment.pools[1].allocator_address, world.listing()), world.provider
        )
        world.send(world.registry.set_keeper(old), world.provider)
        for pool in world.deployment.pools:
            world.pay(pool.allocator.fund(world.amount("$10")), world.amount("$10"), world.admin)
            world.send(pool.allocator.rebalance(), world.stranger).one("LeaseOpened")
            world.send(pool.queue.deliver(1, []), old)
        world.send(world.registry.set_keeper(new), world.provider)
        for pool in world.deployment.pools:
            with reverts("NotKeeper", caller=old):
                world.send(pool.queue.deliver(1, []), old)
            world.send(pool.queue.deliver(1, []), new)

    def test_one_providers_keeper_is_not_anothers(self, world):
        own, other = world.active_lease(), world.active_lease(world.account("other"))
        world.send(world.registry.set_keeper(world.stranger), world.provider)
        world.send(world.queue.deliver(own, []), world.stranger)
        with reverts("NotKeeper"):
            world.send(world.queue.deliver(other, []), world.stranger)

    def test_a_pool_of_another_registry_cannot_be_added(self, world):
        with reverts("NotRegistry"):
            world.send(world.registry.add_pool(World(world.chain).allocator.address), world.admin)

    def test_a_keeper_serves_several_leases_in_one_transaction(self, world):
        leases = world.active_leases(2)
        requests = [world.submit(), world.submit()]
        calls = [world.queue.claim(lease, 1, 0).data for lease in leases]
        with reverts("NotKeeper"):
            world.send(world.queue.multicall(calls), world.stranger)
        world.send(world.queue.multicall(calls), world.provider)
        assert [world.ticket(request)[1].lease for request in requests] == leases


class TestTickets:
    def test_a_request_does_not_inherit_the_claim_of_its_place_in_the_ring(self, world):
        lease = world.active_lease()
        world.submit()
        world.deliver(lease, world.claim(lease))
        heir = [world.submit() for _ in range(RING_SIZE)][-1]
        assert world.ticket(heir)[1] == (0, 0, 0, 0, 0)
        world.deliver(lease, [heir]).one("DeliverySkipped")

    def test_an_output_cannot_pass_for_a_claim_and_reopen_its_chunk(self, world):
        lease = world.active_lease()
        world.submit_job(10)
        (chunk,) = world.claim(lease)
        forged = (chunk << 128 | lease << 64 | 1 << 28).to_bytes(32)
        world.deliver(lease, [chunk], output=forged).one("DeliverySkipped")
        assert world.read(world.queue.output_root(chunk)) == bytes(32)
        world.deliver(lease, [chunk], output=b"r" * 32).one("Ended")
        assert world.read(world.queue.output_root(chunk)) == b"r" * 32
        world.deliver(lease, [chunk], served=10).one("DeliverySkipped")

    @pytest.mark.parametrize("later_requests", [0, RING_SIZE])
    @pytest.mark.parametrize(("units", "seconds"), [(4096, 300), (4097, 300 + 246), (100_000, 300 + 6000)])
    def test_a_long_request_gets_a_longer_claim_each_time(self, world, units, seconds, later_requests):
        world.configure("intake", request_lifetime=86400)
        lease, request = world.active_lease(), world.submit(units)
        assert world.ticket(request)[1] == (0, 0, 0, 0, 0)
        for _ in range(later_requests):
            world.submit(1)
        for attempt in (1, 2):
            assert world.claim(lease, 1) == [request]
            held = world.ticket(request)[1]
            assert (held.expiry - world.now, held.attempts) == (seconds, attempt)
            world.run(seconds + 1)
            world.expire([request])
            world.run(1)

    def test_dead_retries_are_not_demand(self, world):
        lease = world.active_lease()
        world.submit()
        world.submit_job(1, lifetime=3600)
        tickets = world.claim(lease)
        world.skip(600)
        world.expire(tickets)
        backlog = world.read(world.queue.backlog())
        assert (backlog.waiting, backlog.waiting_chunks) == (1, 1)
        world.skip(3001)
        backlog = world.read(world.queue.backlog())
        assert (backlog.waiting, backlog.waiting_chunks) == (0, 0)

    def test_dead_jobs_do_not_keep_the_lane_full(self):
        world = new_world(intake={"max_jobs": 1})
        dead = world.submit_job(5, lifetime=3600)
        world.skip(3600)
        with reverts("LaneFull"):
            world.submit_job(5)
        world.skip(1)
        world.submit_job(5)
        assert world.read(world.queue.get_job(dead)).refunded == 5

    def test_the_smallest_fee_still_leaves_a_booking_share(self, world):
        world.configure("terms", base_price=0, interactive_price=1)
        request = world.submit(1)
        world.skip(86400)
        assert world.expire([request]).one("Refunded")["refund"] == 0
        assert world.read(world.queue.unswept_fees()) == 1


class TestLeases:
    @pytest.mark.parametrize("position", [0, 20, 39])
    def test_rebalance_finds_an_expired_lease_anywhere_in_the_fleet(self, position):
        world = new_world(**RICH)
        leases = world.active_leases(40)
        forgotten = leases.pop(position)
        world.skip(600)
        world.attest(leases)
        assert world.rebalance().value == 0
        world.skip(1)
        ended = world.rebalance().one("LeaseEnded")
        assert (ended["lease"], ended["reason"]) == (forgotten, Reason.EXPIRED)

    def test_a_shorter_drain_applies_to_leases_that_are_draining(self, world):
        lease = world.active_lease()
        world.configure("scaling", min_nodes=0)
        world.settle_fleet()
        assert world.state(lease) == State.DRAINING
        world.configure("leasing", drain_seconds=0)
        world.rebalance()
        assert world.state(lease) == State.RELEASED

    def test_one_outage_is_one_failure(self, world):
        offer = world.lease(world.starting_leases(10)[0]).offer
        world.skip(1201)
        assert len(world.rebalance().named("LeaseEnded")) == 10
        record = world.read(world.registry.get_offer(offer))
        assert (record.failures, record.cools_until) == (1, world.now + 300)

    def test_fees_in_the_queue_renew_a_lease_that_costs_more_than_the_ceiling_now(self, world):
        lease = world.active_lease(price="$10")
        world.configure("leasing", max_price_per_hour=1)
        world.configure("terms", base_price="$100")
        world.submit()
        world.deliver(lease, world.claim(lease), outcome=Outcome.DELIVERED)
        world.configure("budget", per_day=0, cap="$0.01")
        world.run(1500, step=500)
        assert (world.state(lease), world.lease(lease).used_fees) == (State.ACTIVE, True)

    def test_a_lease_drains_before_its_seconds_overflow(self):
        term = 4 * 3600
        world = new_world(leasing={"term_seconds": term})
        lease = world.active_lease(price=1)
        renew = world.allocator.attest([lease], [])
        for _ in range(2**29 // term - 1):
            world.skip(term)
            world.send(renew, world.monitor)
        before = world.lease(lease)
        assert (before.state, before.reserved_seconds) == (State.ACTIVE, 2**29 // term * term)
        world.skip(term)
        world.send(renew, world.monitor)
        assert world.lease(lease) == before._replace(state=State.DRAINING, attested_at=world.now, drained_at=world.now)

    def test_a_rate_may_span_the_whole_window_only_between_thresholds(self, world):
        with reverts("OutOfRange", name="rateBuckets", max=19):
            world.configure("scaling", rate_buckets=20)
        world.configure("scaling", rate_buckets=20, up_above=50, down_below=10)
