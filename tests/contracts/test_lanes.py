"""Which lane a claim draws from. A lease of 8 slots may hold 16 claims, of which 2 are reserved."""

import pytest

from tests.contracts.support import MINUTE, is_chunk, submit_many
from tests.harness import reverts


@pytest.fixture
def lease(world):
    return world.active_lease()


def lanes(tickets):
    return "".join("B" if is_chunk(ticket) else "i" for ticket in tickets)


def flood(world):
    world.submit_job(10_000)


def serve_one_at_a_time(world, lease, count):
    served = []
    for _ in range(count):
        served += world.claim(lease, most=1)
        world.deliver(lease, served[-1:])
    return lanes(served)


def test_an_empty_queue_grants_nothing_and_logs_nothing(world, lease):
    receipt = world.send(world.queue.claim(lease, 8, 8), world.provider)
    assert (receipt.value, receipt.events) == ([], [])


def test_claims_follow_submission_order_across_leases(world, lease):
    other = world.active_lease(world.account("other"))
    submit_many(world, 5)
    assert [world.claim(each, most=2) for each in (lease, other, lease)] == [[1, 2], [3, 4], [5]]


def test_interactive_goes_first_however_old_the_batch(world, lease):
    flood(world)
    submit_many(world, 3)
    assert lanes(world.claim(lease, most=5)) == "iiiBB"


def test_a_flood_of_batch_leaves_the_reserved_slots_free(world, lease):
    flood(world)
    assert lanes(world.claim(lease)) == "B" * 14
    assert world.claim(lease) == []
    submit_many(world, 3)
    assert lanes(world.claim(lease)) == "ii"
    holding = world.read(world.queue.get_holding(lease))
    assert (holding.provider, holding.interactive, holding.batch) == (world.provider, 2, 14)
    assert world.read(world.queue.held_claims(lease)) == 16


def test_interactive_claims_count_against_the_room_for_batch(world, lease):
    submit_many(world, 10)
    world.claim(lease)
    flood(world)
    assert lanes(world.claim(lease)) == "BBBB"


@pytest.mark.parametrize(("multiple", "reserved", "chunks"), [(1, 0, 8), (1, 1, 7), (3, 2, 18), (2, 8, 0), (2, 99, 0)])
def test_the_reserve_and_the_hold_limit_change_on_a_live_pool(world, lease, multiple, reserved, chunks):
    flood(world)
    world.configure("serving", hold_multiple=multiple, reserved_slots=reserved)
    assert len(world.claim(lease)) == chunks
    submit_many(world, 20)
    assert len(world.claim(lease)) == 8 * multiple - chunks


def test_a_lease_over_a_lowered_limit_gets_nothing_until_it_is_under(world, lease):
    submit_many(world, 20)
    held = world.claim(lease)
    world.configure("serving", hold_multiple=1)
    world.deliver(lease, held[:7])
    assert world.claim(lease) == []
    world.deliver(lease, held[7:9])
    assert world.claim(lease) == [17]


@pytest.mark.parametrize("multiple", [1, 2])
def test_a_quota_caps_batch_at_five_of_eight(world, lease, multiple):
    flood(world)
    world.configure("serving", batch_quota=5, hold_multiple=multiple)
    held = world.claim(lease)
    assert len(held) == 5 * multiple
    world.deliver(lease, held[:1])
    assert len(world.claim(lease)) == 1
    world.configure("serving", batch_quota=0)
    assert len(world.claim(lease)) == 2 * multiple


def test_a_keeper_can_ask_for_fewer_chunks(world, lease):
    flood(world)
    world.submit()
    assert lanes(world.claim(lease, most_chunks=0)) == "i"
    assert lanes(world.claim(lease, most_chunks=2)) == "BB"
    assert world.claim(lease, most=0) == []


def test_weights_share_contended_slots_evenly_through_a_round(world, lease):
    flood(world)
    submit_many(world, 30)
    assert serve_one_at_a_time(world, lease, 5) == "iiiii"
    world.configure("serving", interactive_weight=70, batch_weight=30)
    assert serve_one_at_a_time(world, lease, 20) == "iiiBiiBiiB" * 2
    assert world.read(world.queue.get_holding(lease)).credit == 0
    assert lanes(world.claim(lease, most=10)) == "iiiBiiBiiB"


def test_a_lane_that_waits_alone_gets_every_slot_and_saves_up_no_turns(world, lease):
    world.configure("serving", interactive_weight=2, batch_weight=1)
    submit_many(world, 4)
    assert serve_one_at_a_time(world, lease, 4) == "iiii"
    flood(world)
    assert serve_one_at_a_time(world, lease, 4) == "BBBB"
    submit_many(world, 4)
    assert serve_one_at_a_time(world, lease, 6) == "iiBiiB"


def test_weights_do_not_open_the_reserved_slots(world, lease):
    world.configure("serving", interactive_weight=1, batch_weight=100)
    flood(world)
    submit_many(world, 5)
    assert lanes(world.claim(lease)) == "i" + "B" * 13 + "ii"


def test_going_back_to_strict_priority_takes_effect_at_once(world, lease):
    world.configure("serving", interactive_weight=70, batch_weight=30)
    flood(world)
    submit_many(world, 10)
    world.claim(lease, most=3)
    world.configure("serving", interactive_weight=1, batch_weight=0)
    assert lanes(world.claim(lease, most=8)) == "i" * 7 + "B"


def test_only_an_active_lease_claims(world):
    (lease,) = world.starting_leases(1)
    with reverts("LeaseCannotClaim", lease=lease):
        world.claim(lease)
    world.attest([lease])
    world.skip(10 * MINUTE)
    assert [world.submit()] == world.claim(lease)
    world.skip(1)
    with reverts("LeaseCannotClaim"):
        world.claim(lease)
    for unknown in (0, 99):
        with reverts("NotKeeper"):
            world.send(world.queue.claim(unknown, 1, 1), world.provider)
