"""Both edges of every setting and every bounded argument, and the event of each change."""

import pytest
from pydantic.alias_generators import to_camel

from tests.contracts.support import DAY, HOUR, deploy
from tests.harness import NO_LIMIT, reverts
from tidegate import settings
from tidegate.chain.abi import ZERO_ADDRESS
from tidegate.errors import TidegateError


def uint(bits):
    return 2**bits - 1


# Edges that depend on another setting are those under the defaults.
RANGES = {
    "terms": {
        "base_price": (0, uint(64)),
        "interactive_price": (1, uint(64)),
        "batch_price": (1, uint(64)),
        "booking_bps": (1, 2500),
        "provider_bps": (1, 9000),
        "price_per_million_gas": (0, uint(96)),
    },
    "intake": {
        "max_units": (1, 2_000_000),
        "max_waiting": (1, 50_000),
        "request_lifetime": (10, DAY),
        "max_jobs": (1, 256),
        "chunk_size": (1, 128),
        "min_job_lifetime": (10, 7 * DAY),
        "max_job_lifetime": (10, 30 * DAY),
    },
    "serving": {
        "reserved_slots": (0, 1023),
        "batch_quota": (0, 1024),
        "interactive_weight": (1, 100),
        "batch_weight": (0, 100),
        "hold_multiple": (1, 8),
        "max_retries": (0, 10),
        "claim_seconds": (2, HOUR),
        "seconds_per_thousand_units": (1, HOUR),
    },
    "budget": {"per_day": (0, uint(96)), "cap": (1, uint(96))},
    "leasing": {
        "max_price_per_hour": (1, uint(80)),
        "max_min_seconds": (0, DAY),
        "start_seconds": (5, 4 * HOUR),
        "paid_start_seconds": (0, 1200),
        "term_seconds": (5, 4 * HOUR),
        "drain_seconds": (0, 600),
        "max_strikes": (1, 10),
        "max_changes": (1, 32),
    },
    "scaling": {
        "min_nodes": (0, 16),
        "max_nodes": (1, 1024),
        "spare_nodes": (0, 16),
        "node_slots": (1, 1024),
        "requests_per_node_hour": (1, uint(32)),
        "units_per_node_hour": (0, uint(40)),
        "headroom_bps": (0, 20_000),
        "rate_buckets": (1, 19),
        "backlog_seconds": (0, 4 * HOUR),
        "lead_seconds": (0, 4 * HOUR),
        "up_above": (0, uint(24)),
        "down_below": (0, uint(24)),
    },
    "registry": {
        "stake_per_node": (0, uint(96)),
        "unbonding_seconds": (1, 30 * DAY),
        "cool_down_seconds": (1, DAY),
        "max_cool_down_seconds": (1, 30 * DAY),
        "max_offers": (1, 1024),
        "slash_bps": (0, 2000),
    },
}
# Lowered first, so that they do not hide the lower edge of the setting that bounds them.
DEPENDENTS = {
    "max_job_lifetime": {"min_job_lifetime": 10},
    "start_seconds": {"paid_start_seconds": 0},
    "term_seconds": {"drain_seconds": 0},
    "max_cool_down_seconds": {"cool_down_seconds": 1},
}
EVENTS = {section: f"{section.title()}Set" for section in RANGES} | {"registry": "SettingsSet"}


def check_edges(attempt, name, low, high):
    """`attempt` takes both edges, and is refused just past each, by name."""
    attempt(low)
    attempt(high)
    for value in (low - 1, high + 1):
        if value < 0 or (value == high + 1 and high in map(uint, range(24, 97, 8))):
            with pytest.raises(TidegateError, match="which is no uint"):
                attempt(value)
        else:
            with reverts("OutOfRange", name=name, value=value, min=low, max=high):
                attempt(value)


def stored(world, section):
    terms, price_per_million_gas = world.read(world.queue.get_terms())
    return {
        "terms": lambda: terms._asdict() | {"price_per_million_gas": price_per_million_gas},
        "intake": lambda: world.read(world.queue.get_intake())[0]._asdict(),
        "serving": lambda: world.read(world.queue.get_serving())._asdict(),
        "budget": lambda: world.read(world.allocator.treasury())[1]._asdict(),
        "leasing": lambda: world.read(world.allocator.get_settings())[0]._asdict(),
        "scaling": lambda: world.read(world.scaler.get_settings())[0]._asdict(),
        "registry": lambda: world.read(world.registry.get_settings())._asdict(),
    }[section]()


def announced(event):
    """The event's arguments, with its struct spread out."""
    values = {}
    for key, value in event.values.items():
        values |= value._asdict() if isinstance(value, tuple) else {key: value}
    return values


@pytest.mark.parametrize("section", RANGES)
def test_deploying_stores_and_announces_each_section_and_the_table_misses_no_number(world, section):
    given = getattr(world.settings if section == "registry" else world.settings.pools[0], section)
    expected = settings.in_units(given, world.currency)
    assert RANGES[section].keys() == {key for key, value in expected.items() if type(value) is int}
    if section == "registry":
        expected["slash_recipient"] = world.admin
    assert stored(world, section) == expected
    (event,) = [event for receipt in world.deployment_receipts for event in receipt.named(EVENTS[section])]
    assert announced(event).items() >= expected.items()


@pytest.mark.parametrize(("section", "setting"), [(section, name) for section in RANGES for name in RANGES[section]])
def test_a_setting(world, section, setting):
    world.configure(section, **DEPENDENTS.get(setting, {}))

    def change(value):
        event = world.configure(section, **{setting: value}).one(EVENTS[section])
        assert announced(event)[setting] == stored(world, section)[setting] == value

    check_edges(change, to_camel(setting), *RANGES[section][setting])


def test_the_lower_threshold_cannot_pass_the_upper(world):
    check_edges(lambda value: world.configure("scaling", up_above=50, down_below=value), "downBelow", 0, 50)


def test_a_rate_may_span_the_whole_window_only_between_two_thresholds(world):
    for thresholds in ({"up_above": 1}, {"down_below": 1}):
        with reverts("OutOfRange", name="rateBuckets", max=19):
            world.configure("scaling", rate_buckets=20, **thresholds)
    world.configure("scaling", up_above=1, down_below=1)
    check_edges(lambda value: world.configure("scaling", rate_buckets=value), "rateBuckets", 1, 20)


def test_a_pool_can_live_on_fees_alone(world):
    world.configure("budget", per_day=0, cap=0).check("BudgetSet", budget=(0, 0))


def test_slashed_stake_needs_somewhere_to_go(world):
    with reverts("ZeroAddress"):
        world.configure("registry", slash_recipient=ZERO_ADDRESS)


def test_each_change_of_terms_gets_the_next_number(world):
    world.configure("terms").check("TermsSet", terms_id=2)
    assert world.ticket(world.submit())[0].terms_id == 2


@pytest.mark.parametrize(
    ("name", "low", "high", "settings_for"),
    [
        ("bucketSeconds", 1, HOUR, lambda value: {"window": {"bucket_seconds": value}}),
        (
            "bucketCount",
            2,
            96,
            lambda value: {"window": {"bucket_count": value}, "scaling": {"rate_buckets": 1}},
        ),
        ("noticeSeconds", 10, 7 * DAY, lambda value: {"channel_notice_seconds": value}),
        ("model bytes", 1, 256, lambda value: {"models": ["m" * value]}),
    ],
)
def test_a_setting_that_is_fixed_at_deployment(name, low, high, settings_for):
    check_edges(lambda value: deploy(**settings_for(value)), name, low, high)


SHIFT = {"weekdays": 1, "start_minute": 0, "length_minutes": 1, "nodes": 1}


def schedule(world, shifts):
    expected = [tuple(shift.values()) for shift in shifts]
    world.send(world.scaler.set_schedule(shifts), world.admin).check("ScheduleSet", schedule=expected)
    assert world.read(world.scaler.get_settings())[1] == expected


@pytest.mark.parametrize(
    ("field", "low", "high"),
    [("weekdays", 1, 127), ("start_minute", 0, 1439), ("length_minutes", 1, 1440), ("nodes", 1, 1024)],
)
def test_a_shift(world, field, low, high):
    check_edges(lambda value: schedule(world, [SHIFT, SHIFT | {field: value}]), to_camel(field), low, high)


def test_the_number_of_shifts(world):
    schedule(world, [SHIFT] * 8)
    with reverts("OutOfRange", name="shifts", min=0, max=8):
        schedule(world, [SHIFT] * 9)


@pytest.mark.parametrize(
    ("field", "low", "high"),
    [("price_per_hour", 1, uint(80)), ("slots", 1, 1024), ("capacity", 1, 1024), ("min_seconds", 0, DAY)],
)
def test_a_listing(world, field, low, high):
    offer = world.offer(latency_ms=uint(16))

    def update(value):
        world.send(world.registry.update_offer(offer, world.listing(**{field: value})), world.provider)

    check_edges(update, to_camel(field), low, high)


@pytest.mark.parametrize("field", ["platform", "gpu", "region", "url"])
def test_a_listings_text(world, field):
    world.offer(**{field: "é" * 128})
    with reverts("OutOfRange", name=f"{field} bytes", min=0, max=256):
        world.offer(**{field: "x" * 257})


@pytest.mark.parametrize(
    ("name", "low", "high", "call"),
    [
        ("units", 1, 131_072, lambda queue, value: queue.submit(bytes(32), value, NO_LIMIT)),
        ("units", 1, 131_072, lambda queue, value: queue.submit_inline(b"?", value, 0, NO_LIMIT)),
        ("units", 1, 131_072, lambda queue, value: queue.submit_job(bytes(32), 1, value, DAY, NO_LIMIT)),
        ("prompt bytes", 1, 16_384, lambda queue, value: queue.submit_inline(b"?" * value, 1, 0, NO_LIMIT)),
        ("callbackGas", 0, 1_000_000, lambda queue, value: queue.submit_inline(b"?", 1, value, NO_LIMIT)),
        ("inputs", 1, 100_000, lambda queue, value: queue.submit_job(bytes(32), value, 1, DAY, NO_LIMIT)),
        ("lifetime", HOUR, 7 * DAY, lambda queue, value: queue.submit_job(bytes(32), 1, 1, value, NO_LIMIT)),
    ],
)
def test_a_request(world, name, low, high, call):
    check_edges(lambda value: world.pay(call(world.queue, value), 10**9, world.client), name, low, high)


def test_a_channels_lifetime(world):
    def open_for(lifetime):
        world.pay(world.channels.open(world.client, world.gateway, bytes(32), lifetime, 1), 1, world.client)

    check_edges(open_for, "lifetime", HOUR, 730 * DAY)
