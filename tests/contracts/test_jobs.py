"""Batch jobs: one record for many inputs, claimed in chunks of 64."""

import pytest
from eth_utils.crypto import keccak

from tests.contracts.support import (
    BASE_FEE,
    DAY,
    HOUR,
    INPUT_FEE,
    backlog,
    chunk,
    deploy,
    keep_alive,
    lapse,
    owed,
)
from tests.harness import reverts
from tests.harness.world import INPUT
from tidegate.chain.enums import Outcome


@pytest.fixture
def lease(world):
    return world.active_lease()


def fee(inputs, chunks):
    return inputs * INPUT_FEE + chunks * BASE_FEE


def refund(amount):
    return amount * 95 // 100


def progress(world, job):
    record = world.read(world.queue.get_job(job))
    return record.unclaimed, record.served, record.refunded


def close(world, job, sender=None):
    return world.send(world.queue.close_job(job), sender or world.client)


def test_a_job_is_one_record_and_one_payment(each_world):
    world = each_world
    price = fee(130, chunks=3)
    assert world.read(world.queue.quote_job(130, 1000)) == price
    with reverts("FeeAboveLimit", fee=price):
        world.pay(world.queue.submit_job(INPUT, 130, 1000, DAY, price - 1), price, world.client)
    receipt = world.pay(world.queue.submit_job(INPUT, 130, 1000, DAY, price), price, world.client)
    terms = {"payer": world.client, "input_root": INPUT, "inputs": 130, "units": 1000, "chunk_size": 64}
    receipt.check("JobSubmitted", job=1, deadline=world.now + DAY, **terms)
    assert world.read(world.queue.get_job(receipt.value))._asdict().items() >= terms.items()
    assert (progress(world, 1), world.wallet(world.queue)) == ((130, 0, 0), price)


def test_jobs_are_claimed_in_order_and_the_last_chunk_is_short(world, lease):
    first, second = world.submit_job(130), world.submit_job(64)
    assert not world.ticket(chunk(first, 0))[0].open
    chunks = world.claim(lease)
    assert chunks == [chunk(first, 0), chunk(first, 1), chunk(first, 2), chunk(second, 0)]
    assert [world.ticket(each)[0].inputs for each in chunks] == [64, 64, 2, 64]
    assert world.ticket(chunks[0])[0][:3] == (world.client, world.now + DAY, 1000)


def test_many_leases_finish_a_job_of_a_hundred_thousand(world):
    leases = world.active_leases(4, slots=128)
    job = world.submit_job(100_000)
    last = chunk(job, 1562)
    for lease in leases * 2:
        deliveries = [world.delivery(each, served=32 if each == last else 64) for each in world.claim(lease)]
        world.send(world.queue.deliver(lease, deliveries), world.provider)
    assert progress(world, job) == (0, 100_000, 0)
    assert owed(world, world.queue) == world.read(world.queue.unswept_fees()) == fee(100_000, 1563) // 2


def test_inputs_of_a_chunk_that_went_unserved_are_refunded(world, lease):
    job = world.submit_job(128)
    partly, refused = world.claim(lease)
    receipt = world.deliver(lease, [partly], served=60)
    receipt.check("Refunded", id=partly, payer=world.client, inputs=4, refund=refund(fee(4, chunks=0)))
    assert owed(world, world.queue) == (fee(64, 1) - refund(fee(4, 0))) // 2
    world.deliver(lease, [refused], outcome=Outcome.REFUSED).check("Refunded", refund=refund(fee(64, 1)))
    assert progress(world, job) == (0, 60, 68)
    assert owed(world, world.queue, world.client) == refund(fee(68, 1))


def test_a_chunk_is_delivered_once_and_for_no_more_inputs_than_it_has(world, lease):
    world.submit_job(3)
    chunks = world.claim(lease)
    world.deliver(lease, chunks, served=4).one("DeliverySkipped")
    world.deliver(lease, chunks, served=3, output=b"\xff" * 32).one("Ended")
    world.deliver(lease, chunks, served=3).one("DeliverySkipped")
    request, claim = world.ticket(chunks[0])
    assert (request.open, any(claim)) == (False, False)
    assert world.read(world.queue.get_holding(lease)).batch == 0


def test_an_output_that_would_read_as_a_claim_cannot_keep_a_chunk_open(world, lease):
    world.submit_job(3)
    (ticket,) = world.claim(lease)
    world.deliver(lease, [ticket], output=(ticket << 128 | lease << 64).to_bytes(32)).one("DeliverySkipped")
    assert world.read(world.queue.output_root(ticket)) == bytes(32)
    world.deliver(lease, [ticket], output=INPUT)
    assert world.read(world.queue.output_root(ticket)) == INPUT


def test_a_job_keeps_its_chunk_size_and_prices(world, lease):
    job = world.submit_job(100)
    world.configure("intake", chunk_size=10)
    world.configure("terms", base_price=1, batch_price=1, booking_bps=2500)
    world.deliver(lease, world.claim(lease, most=1))
    assert owed(world, world.queue) == fee(64, 1) // 2
    close(world, job).check("JobClosed", refund=refund(fee(36, 1)))


def test_cancelling_refunds_the_unclaimed_part_and_lets_held_chunks_finish(world, lease):
    job, later = world.submit_job(64 * 4 + 8), world.submit_job(1)
    delivered, lapsed = world.claim(lease, most=2)
    with reverts("JobNotClosable", job=job):
        close(world, job, world.stranger)
    close(world, job).check("JobClosed", job=job, refunded_inputs=136, refund=refund(fee(136, 3)))
    assert owed(world, world.queue, world.client) == refund(fee(136, 3))
    assert world.read(world.queue.unswept_fees()) == fee(136, 3) // 20
    with reverts("JobNotClosable"):
        close(world, job)

    world.deliver(lease, [delivered])
    lapse(world, [lapsed]).check("Ended", outcome=Outcome.EXPIRED)
    assert progress(world, job) == (0, 64, 200)
    assert world.claim(lease) == [chunk(later, 0)]


def test_cancelling_a_job_that_is_all_claimed_ends_its_retries_at_once(world, lease):
    job = world.submit_job(1)
    lapse(world, world.claim(lease))
    later = world.submit_job(1)
    close(world, job).check("JobClosed", refunded_inputs=0, refund=0)
    assert world.read(world.queue.get_job(job)).deadline == world.now - 1
    assert world.expire([chunk(job, 0)]).value == 1
    assert world.claim(lease) == [chunk(later, 0)]


def test_refunds_of_chunks_and_of_the_rest_add_up(world, lease):
    job = world.submit_job(100)
    world.deliver(lease, world.claim(lease, most=1), served=60)
    close(world, job)
    assert progress(world, job) == (0, 60, 40)


def test_anyone_closes_a_job_after_its_deadline(world):
    job = world.submit_job(4, lifetime=HOUR)
    world.skip(HOUR)
    with reverts("JobNotClosable"):
        close(world, job, world.stranger)
    world.skip(1)
    close(world, job, world.stranger)
    assert owed(world, world.queue, world.client) == refund(fee(4, 1))
    with reverts("JobNotClosable", job=99):
        close(world, 99)


def test_the_backlog_lists_what_is_unclaimed_oldest_first(world, lease):
    jobs = [world.submit_job(inputs, units=7) for inputs in (100, 20, 30)]
    world.claim(lease, most=1)
    close(world, jobs[1])
    assert backlog(world).jobs == [(36, 7, world.now + DAY), (30, 7, world.now + DAY)]


def test_a_full_lane_refuses_until_a_job_leaves_it():
    world = deploy(intake={"max_jobs": 2})
    lease = world.active_lease()
    world.submit_job(1)
    second = world.submit_job(1)
    for make_room in (lambda: world.claim(lease, most=1), lambda: close(world, second)):
        with reverts("LaneFull", limit=2):
            world.submit_job(1)
        make_room()
        world.submit_job(1)


def test_a_dead_job_makes_room_in_a_full_lane():
    world = deploy(intake={"max_jobs": 1})
    world.submit_job(4, lifetime=HOUR)
    world.skip(HOUR)
    with reverts("LaneFull"):
        world.submit_job(1)
    world.skip(1)
    world.submit_job(1)
    assert (progress(world, 1), len(backlog(world).jobs)) == ((0, 0, 4), 1)


@pytest.mark.parametrize(("dead", "empty_claims"), [(8, 0), (9, 1), (17, 2)])
def test_a_claim_refunds_dead_jobs_in_bounded_steps(world, lease, dead, empty_claims):
    for _ in range(dead):
        world.submit_job(4, lifetime=HOUR)
    job = world.submit_job(1, lifetime=HOUR + 1)
    keep_alive(world, HOUR + 1)
    assert [world.claim(lease) for _ in range(empty_claims + 1)] == [[]] * empty_claims + [[chunk(job, 0)]]
    assert owed(world, world.queue, world.client) == dead * refund(fee(4, 1))


class TestProofs:
    """A job of four inputs in chunks of two. Trees are built here as the interface describes them."""

    @staticmethod
    def leaf(index, commitment):
        return keccak(keccak(index.to_bytes(32) + commitment))

    @staticmethod
    def pair(*nodes):
        return keccak(b"".join(sorted(nodes)))

    def test_any_one_input_can_be_checked(self, world):
        inputs = [keccak(bytes([index])) for index in range(4)]
        leaves = [self.leaf(*each) for each in enumerate(inputs)]
        left, right = self.pair(*leaves[:2]), self.pair(*leaves[2:])
        job = world.submit_job(3, root=self.pair(left, right))

        def verify(job, index, commitment, proof):
            return world.read(world.deployment.proofs.verify_input(world.queue.address, job, index, commitment, proof))

        assert verify(job, 2, inputs[2], [leaves[3], left])
        assert not verify(job, 2, inputs[1], [leaves[3], left])
        assert not verify(job, 1, inputs[2], [leaves[3], left])
        assert not verify(job + 1, 2, inputs[2], [leaves[3], left])
        assert not verify(job, 3, inputs[3], [leaves[2], left]), "in the tree, but not paid for"

    def test_any_one_output_can_be_checked(self):
        world = deploy(intake={"chunk_size": 2})
        lease, job = world.active_lease(), world.submit_job(3)
        outputs = [keccak(bytes([index])) for index in range(4)]
        leaves = [self.leaf(*each) for each in enumerate(outputs)]

        def verify(job, index, commitment):
            proof = [leaves[index ^ 1]]
            return world.read(world.deployment.proofs.verify_output(world.queue.address, job, index, commitment, proof))

        assert not verify(job, 2, outputs[2])
        world.deliver(lease, world.claim(lease)[1:], output=self.pair(*leaves[2:]))
        assert [verify(job, index, outputs[index]) for index in range(4)] == [False, False, True, False]
        assert not verify(job, 2, outputs[0])
        assert not verify(job + 1, 2, outputs[2])
