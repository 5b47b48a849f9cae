"""The half of invariant 8 that needs a quiet pool, which the state machine never leaves it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import RevmChain, World

TICKS_PER_BUCKET = 3

windows = st.integers(2, 8).flatmap(lambda count: st.tuples(st.just(count), st.integers(1, count - 1)))
offers = st.fixed_dictionaries(
    {
        "price": st.integers(1, 30).map(lambda dimes: f"${dimes / 10}"),
        "slots": st.sampled_from([8, 2, 5, 32]),
        "capacity": st.integers(1, 8),
        "latency_ms": st.sampled_from([0, 3000]),
    }
)
policies = st.fixed_dictionaries(
    {
        "spare_nodes": st.integers(0, 1),
        "headroom_bps": st.sampled_from([2000, 0]),
        "up_above": st.sampled_from([0, 9000]),
        "down_below": st.sampled_from([0, 4000]),
    }
)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    window=windows,
    policy=policies,
    listings=st.lists(offers, min_size=1, max_size=4),
    spike=st.integers(0, 3000),
    rate=st.integers(0, 200),
)
def test_steady_demand_gives_a_steady_fleet(window, policy, listings, spike, rate):
    buckets, rate_buckets = window
    world = World(
        RevmChain(),
        funds="$10000",
        budget={"cap": "$10000"},
        window={"bucket_count": buckets},
        scaling=policy | {"rate_buckets": rate_buckets},
        leasing={"drain_seconds": 0},
    )
    for listing in listings:
        world.offer(**listing)
    world.report_demand(spike)

    def fleets_over(bucket_count):
        for _ in range(bucket_count * TICKS_PER_BUCKET):
            world.skip(60 // TICKS_PER_BUCKET)
            # Before the report too: a new bucket is then empty.
            world.settle_fleet()
            yield sorted(world.open_leases())
            world.report_demand(rate)
            world.settle_fleet()
            world.attest(world.open_leases())
            yield sorted(world.open_leases())

    *_, settled = fleets_over(buckets + 2)
    assert all(fleet == settled for fleet in fleets_over(buckets + 1))
    if rate == 0 and not policy["spare_nodes"]:
        assert settled == []
    if rate and not policy["up_above"]:
        assert settled
