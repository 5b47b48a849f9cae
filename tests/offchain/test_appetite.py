from tidegate.keeper.appetite import Appetite, holding_limits, share_out
from tidegate.scheduling import Limits

LIMITS = holding_limits(Limits(4, reserved=1), multiple=2)


def claims(leases, requests=0, chunks=0, chunk_size=16):
    share_out(leases, requests, chunks, chunk_size)
    return [(lease.requests, lease.chunks) for lease in leases]


def test_requests_go_to_the_least_loaded_and_stop_at_the_chains_limit():
    assert claims([Appetite(1, LIMITS, 3, 0, 3, 0), Appetite(2, LIMITS, 0, 0, 0, 0)], requests=5) == [(1, 0), (4, 0)]
    assert claims([Appetite(1, LIMITS, 3, 2, 3, 0)], requests=100) == [(3, 0)]


def test_a_node_that_the_fast_lane_fills_still_takes_one_request():
    assert claims([Appetite(1, LIMITS, 0, 0, 50, 0)], requests=9) == [(1, 0)]


def test_a_node_that_flex_traffic_fills_still_takes_one_chunk():
    assert claims([Appetite(1, LIMITS, 0, 0, 0, 50)], chunks=9) == [(0, 1)]


def test_no_lease_hoards_chunks_that_others_could_run():
    assert claims([Appetite(n, LIMITS, 0, 0, 0, 0) for n in (1, 2)], chunks=50) == [(0, 1), (0, 1)]


def test_small_chunks_stop_short_of_the_reserved_slots():
    assert claims([Appetite(1, LIMITS, 0, 0, 0, 0)], chunks=50, chunk_size=1) == [(0, 6)]


def test_under_weights_batch_is_asked_for_even_while_requests_wait():
    weighted = holding_limits(Limits(4, 0, 0, 7, 3), multiple=2)
    assert claims([Appetite(1, weighted, 0, 0, 0, 0)], requests=100, chunks=5) == [(7, 1)]
