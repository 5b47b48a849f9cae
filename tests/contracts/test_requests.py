"""An interactive request, from its fee to its answer or its refund."""

import pytest

from tests.contracts.support import (
    BASE_FEE,
    BOOKING,
    FEE,
    MINUTE,
    REFUND,
    backlog,
    deploy,
    lapse,
    owed,
    submit_many,
)
from tests.harness import NO_LIMIT, reverts
from tests.harness.world import INPUT, OUTPUT
from tidegate.chain.enums import Outcome

LIFETIME = 45 * MINUTE
RING = 256


def treasury_share(world):
    return world.read(world.queue.unswept_fees())


def ended(receipt):
    return [event["id"] for event in receipt.named("Ended")]


class TestSubmitting:
    def test_it_escrows_the_fee_and_commits_to_the_input(self, each_world):
        world = each_world
        before = world.wallet(world.client)
        receipt = world.pay(world.queue.submit(INPUT, 1000, FEE), FEE, world.client)
        deadline = world.now + LIFETIME
        receipt.check("Submitted", id=1, payer=world.client, input=INPUT, units=1000, deadline=deadline)
        assert before - world.wallet(world.client) == world.wallet(world.queue) == FEE
        request, claim = world.ticket(receipt.value)
        assert (request.payer, request.deadline, request.units) == (world.client, deadline, 1000)
        assert (request.inputs, request.is_inline, request.open, claim.lease) == (1, False, True, 0)

    @pytest.mark.parametrize(("units", "price"), [(1, 1), (2, 1), (3, 2), (131_072, 65_536)])
    def test_the_fee_is_a_base_plus_the_units_rounded_up(self, world, units, price):
        assert world.read(world.queue.quote(units)) == BASE_FEE + price

    def test_a_price_rise_cannot_overcharge(self, world):
        world.configure("terms", base_price=BASE_FEE + 1)
        with reverts("FeeAboveLimit", fee=FEE + 1, max_fee=FEE):
            world.pay(world.queue.submit(INPUT, 1000, FEE), 2 * FEE, world.client)

    def test_no_request_is_free(self, world):
        with reverts("InsufficientFunds", needed=FEE, available=0):
            world.send(world.queue.submit(INPUT, 1000, NO_LIMIT), world.client)

    def test_a_full_lane_refuses_until_work_is_claimed(self):
        world = deploy(intake={"max_waiting": 3})
        lease = world.active_lease()
        submit_many(world, 3)
        with reverts("LaneFull", limit=3):
            world.submit()
        world.submit_job(1)
        world.claim(lease, most=1)
        assert world.submit() == 4

    def test_dead_requests_take_no_room(self):
        world = deploy(intake={"max_waiting": 3})
        submit_many(world, 2)
        world.skip(1)
        world.submit()
        world.skip(LIFETIME)
        submit_many(world, 2)
        with reverts("LaneFull"):
            world.submit()
        assert world.claim(world.active_lease()) == [3, 4, 5]


class TestDelivering:
    def test_the_fee_is_split_between_provider_and_treasury(self, each_world):
        world = each_world
        world.configure("terms", provider_bps=3333)
        lease, request = world.active_lease(), world.submit()
        receipt = world.send(world.queue.claim(lease, 1, 0), world.provider)
        receipt.check("Claimed", lease=lease, grants=receipt.value)
        assert receipt.value == [(request, world.now + 5 * MINUTE)]

        receipt = world.deliver(lease, [request])
        receipt.check("Ended", id=request, lease=lease, outcome=Outcome.DELIVERED, output=OUTPUT)
        assert not receipt.named("Refunded")
        assert (owed(world, world.queue), treasury_share(world)) == (1833, FEE - 1833)
        assert not world.ticket(request)[0].open

    @pytest.mark.parametrize("outcome", [Outcome.REFUSED, Outcome.UNAVAILABLE])
    def test_bad_input_ends_with_a_reason_and_a_refund_and_is_no_strike(self, world, outcome):
        lease, request = world.active_lease(), world.submit()
        receipt = world.deliver(lease, world.claim(lease), outcome=outcome).check("Ended", outcome=outcome)
        receipt.check("Refunded", id=request, payer=world.client, inputs=1, refund=REFUND)
        assert owed(world, world.queue, world.client) == REFUND
        assert (owed(world, world.queue), treasury_share(world)) == (137, BOOKING - 137)
        assert [world.submit()] == world.claim(lease)

    def test_a_fee_too_small_to_split_goes_to_the_treasury(self, world):
        world.configure("terms", base_price=0)
        lease = world.active_lease()
        world.submit(units=1)
        world.deliver(lease, world.claim(lease))
        assert (owed(world, world.queue), treasury_share(world)) == (0, 1)

    def test_a_request_keeps_the_terms_that_it_paid(self, world):
        lease = world.active_lease()
        served, refunded = submit_many(world, 2)
        world.configure("terms", base_price=1, interactive_price=9, booking_bps=2500, provider_bps=9000)
        world.submit()
        world.deliver(lease, [served, world.claim(lease)[-1]])
        assert owed(world, world.queue) == FEE // 2 + 9
        world.deliver(lease, [refunded], outcome=Outcome.REFUSED).check("Refunded", refund=REFUND)

    def test_one_transaction_delivers_and_claims(self, world):
        lease = world.active_lease(slots=2)
        submit_many(world, 9)
        deliveries = [world.delivery(request) for request in world.claim(lease)[:3]]
        receipt = world.send(world.queue.deliver_and_claim(lease, deliveries, 9, 0), world.provider)
        assert (ended(receipt), [grant.id for grant in receipt.value]) == ([1, 2, 3], [5, 6, 7])
        assert (owed(world, world.queue), treasury_share(world)) == (3 * FEE // 2, 3 * FEE // 2)

    def test_one_transaction_serves_many_leases(self, world):
        leases = world.active_leases(2)
        submit_many(world, 3)
        calls = [world.queue.deliver_and_claim(lease, [], 2, 0).data for lease in leases]
        world.send(world.queue.multicall(calls), world.provider)
        assert [world.read(world.queue.held_claims(lease)) for lease in leases] == [2, 1]

    def test_multicall_cannot_spend_one_payment_twice(self, world):
        call = world.queue.multicall([world.queue.submit(INPUT, 1000, FEE).data] * 2)
        with reverts("Reverted"):
            world.send(call.paying(FEE), world.client)

    def test_a_lease_that_has_ended_is_still_paid_for_what_it_holds(self, world):
        lease = world.active_lease()
        submit_many(world, 2)
        deliveries = [world.delivery(*world.claim(lease, most=1))]
        world.send(world.allocator.decline(lease), world.provider)
        receipt = world.send(world.queue.deliver_and_claim(lease, deliveries, 9, 9), world.provider)
        assert (ended(receipt), receipt.value, owed(world, world.queue)) == ([1], [], FEE // 2)

    def test_a_keeper_works_for_its_provider_and_earns_nothing_itself(self, world):
        lease, request, keeper = world.active_lease(), world.submit(), world.account("keeper")
        world.send(world.registry.set_keeper(keeper), world.provider)
        world.send(world.queue.claim(lease, 1, 0), keeper)
        world.send(world.queue.deliver(lease, [world.delivery(request)]), keeper)
        assert (owed(world, world.queue), owed(world, world.queue, keeper)) == (FEE // 2, 0)

    def test_a_front_runner_cannot_steal_a_delivery(self, world):
        lease, request = world.active_lease(), world.submit()
        thief = world.account("thief")
        thiefs_lease = world.active_lease(thief)
        world.claim(lease)
        with reverts("NotKeeper", lease=lease, caller=thief):
            world.send(world.queue.deliver(lease, [world.delivery(request)]), thief)
        world.deliver(thiefs_lease, [request]).check("DeliverySkipped", id=request, lease=thiefs_lease)
        world.deliver(lease, [request])
        assert (owed(world, world.queue), owed(world, world.queue, thief)) == (FEE // 2, 0)

    def test_sending_a_delivery_again_neither_pays_nor_punishes(self, world):
        lease, request = world.active_lease(), world.submit()
        deliver = world.queue.deliver(lease, [world.delivery(*world.claim(lease))])
        world.send(deliver, world.provider)
        world.send(deliver, world.provider).check("DeliverySkipped", id=request)
        assert owed(world, world.queue) == FEE // 2
        assert [world.submit()] == world.claim(lease)

    @pytest.mark.parametrize(
        ("ticket", "outcome", "served"),
        [
            pytest.param(0, Outcome.DELIVERED, 1, id="id zero"),
            pytest.param(3, Outcome.DELIVERED, 1, id="unclaimed"),
            pytest.param(1 + RING, Outcome.DELIVERED, 1, id="not yet submitted"),
            pytest.param(2**256 - RING + 1, Outcome.DELIVERED, 1, id="wraps round to a held one"),
            pytest.param(1 + 2**80, Outcome.DELIVERED, 1, id="too wide"),
            pytest.param(1, Outcome.DELIVERED, 0, id="delivered, none served"),
            pytest.param(1, Outcome.DELIVERED, 2, id="too many served"),
            pytest.param(1, Outcome.REFUSED, 1, id="refused, yet served"),
            pytest.param(1, Outcome.EXPIRED, 0, id="not a keeper's outcome"),
        ],
    )
    def test_one_bad_item_does_not_spoil_the_batch(self, world, ticket, outcome, served):
        lease = world.active_lease()
        submit_many(world, 3)
        world.claim(lease, most=2)
        deliveries = [world.delivery(ticket, outcome, served), world.delivery(2)]
        receipt = world.send(world.queue.deliver(lease, deliveries), world.provider)
        assert ended(receipt.check("DeliverySkipped", id=ticket)) == [2]
        assert world.read(world.queue.get_holding(lease)).interactive == 1


class TestDeadlines:
    def test_past_its_deadline_a_request_is_refunded_once_less_the_booking(self, world):
        request = world.submit()
        world.skip(LIFETIME)
        assert world.expire([request]).value == 0
        world.skip(1)
        receipt = world.expire([0, request, request, 99])
        receipt.check("Ended", id=request, lease=0, outcome=Outcome.EXPIRED, output=bytes(32))
        assert [event.name for event in receipt.events] == ["Ended", "Refunded"]
        assert (receipt.value, owed(world, world.queue, world.client), treasury_share(world)) == (
            1,
            REFUND,
            BOOKING,
        )

    @pytest.mark.parametrize("dead", [0, 1, 2, 5, 11, 12])
    def test_a_claim_passes_dead_requests_and_they_can_still_be_refunded(self, world, dead):
        for _ in range(12):
            world.submit()
            world.skip(1)
        world.skip(LIFETIME - 12 + dead)
        assert backlog(world).waiting == 12 - dead
        assert world.claim(world.active_lease()) == list(range(dead + 1, 13))
        assert world.expire(range(1, 13)).value == dead

    def test_an_id_that_wraps_round_to_a_dead_request_refunds_nothing(self, world):
        request = world.submit()
        world.skip(LIFETIME + 1)
        assert world.expire([2**256 - RING + request]).value == 0

    def test_deadlines_never_decrease_when_the_lifetime_is_shortened(self, world):
        first = world.submit()
        world.configure("intake", request_lifetime=MINUTE)
        assert world.ticket(world.submit())[0].deadline == world.ticket(first)[0].deadline
        world.skip(LIFETIME)
        assert world.ticket(world.submit())[0].deadline == world.now + MINUTE

    def test_work_claimed_in_time_can_be_delivered_after_the_deadline(self, world):
        request = world.submit()
        world.skip(LIFETIME)
        lease = world.active_lease()
        world.claim(lease)
        world.skip(MINUTE)
        assert world.expire([request]).value == 0
        world.deliver(lease, [request]).check("Ended", outcome=Outcome.DELIVERED)


class TestRing:
    """New requests reuse the storage of those `RING` ids before them."""

    def test_a_new_request_inherits_nothing_from_a_finished_one(self, world):
        lease = world.active_lease()
        world.submit()
        world.deliver(lease, world.claim(lease))
        assert submit_many(world, RING)[-1] == 1 + RING
        assert not any(world.ticket(1 + RING)[1])
        assert not world.ticket(1)[0].open
        assert ended(world.deliver(lease, [1, 1 + RING], served=1)) == []
        world.skip(LIFETIME + 1)
        assert ended(world.expire([1, 1 + RING])) == [1 + RING]

    def test_unfinished_requests_survive_in_every_state(self, world):
        lease = world.active_lease()
        held, retrying, waiting = (world.submit(units) for units in (1000, 2000, 3000))
        world.claim(lease, most=2)
        lapse(world, [retrying])
        before = [world.ticket(request) for request in (held, retrying, waiting)]
        for _ in range(2 * RING):
            world.submit(units=1, client=world.stranger)
        assert [world.ticket(request) for request in (held, retrying, waiting)] == before
        assert world.ticket(1 + RING)[0].open
        assert not any(world.ticket(1 + RING)[1])

        assert world.claim(lease, most=3) == [retrying, waiting, 4]
        world.deliver(lease, [held, retrying, waiting])
        assert owed(world, world.queue) == (3 * BASE_FEE + 3000) // 2

    def test_a_long_request_keeps_its_time_limit_when_it_is_moved(self, world):
        lease, request = world.active_lease(), world.submit(units=5000)
        submit_many(world, RING)
        assert not any(world.ticket(request)[1])
        world.claim(lease, most=1)
        assert world.ticket(request)[1] == (request, lease, world.now + 600, 1, 0)
        assert world.read(world.queue.output_root(request)) == bytes(32)

    def test_every_request_of_a_long_backlog_is_served_in_order_or_refunded(self, world):
        dead = submit_many(world, RING + 10)
        world.skip(LIFETIME + 1)
        live = submit_many(world, RING + 10)
        lease = world.active_lease(slots=200)
        first = world.claim(lease, most=1000)
        assert (len(first), first + world.claim(lease)) == (256, live)
        assert ended(world.deliver(lease, live, served=1)) == live
        assert ended(world.expire(dead + live)) == dead
        assert world.expire(dead + live).value == 0
        assert owed(world, world.queue, world.client) == len(dead) * REFUND


def test_a_pause_stops_new_requests_and_nothing_else(world):
    lease = world.active_lease()
    served, unserved = submit_many(world, 2)
    world.send(world.queue.set_paused(True), world.guardian).check("PausedSet", paused=True)
    assert world.read(world.queue.get_intake())[1] is True
    inline = world.queue.submit_inline(b"?", 1, 0, NO_LIMIT)
    for call in (
        world.queue.submit(INPUT, 1, NO_LIMIT),
        world.queue.submit_job(INPUT, 1, 1, 3600, NO_LIMIT),
        inline,
    ):
        with reverts("Paused"):
            world.pay(call, 10 * FEE, world.client)

    assert ended(world.deliver(lease, world.claim(lease, most=1))) == [served]
    world.skip(LIFETIME + 1)
    world.expire([unserved])
    world.send(world.queue.withdraw(world.client, REFUND), world.client)
    world.send(world.queue.withdraw(world.provider, FEE // 2), world.provider)
    assert world.wallet(world.queue) == treasury_share(world) == FEE // 2 + BOOKING

    world.send(world.queue.set_paused(False), world.guardian)
    assert world.submit() == 3
