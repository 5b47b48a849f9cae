import asyncio
import time
from dataclasses import replace
from decimal import Decimal

import aiohttp
import pytest
from tenacity import wait_none

from tests.offchain.drivers.fakes.akash import KEY, akash_console, akash_options
from tests.offchain.drivers.fakes.containers import container_template, lossy_link
from tests.offchain.drivers.support import API_KEY, SCOPE, answer, listed_as, spec
from tests.platforms.specs import check_console
from tidegate.drivers import CannotDeliver, DriverConfigError, DriverError, NodeState, load_driver

TAG = spec(1).tag


@pytest.fixture(params=["plain", pytest.param("checked", marks=pytest.mark.platforms)])
async def console(request, monkeypatch):
    monkeypatch.setenv("AKASH_API_KEY", KEY)
    async with akash_console() as started:
        yield started
    if request.param == "checked":
        check_console(started)


@pytest.fixture
def akash(console, closing):
    def load(template=None, url=None, **options):
        settings = akash_options(url or console.url, **options)
        return closing(load_driver("akash", settings, template or container_template()))

    return load


async def run(driver, state=NodeState.RUNNING, node=None):
    await driver.start(node or spec(1))
    return await listed_as(driver, TAG, state)


async def test_the_sdl_carries_the_offer(console, akash):
    await akash(auditors=["akash1auditor"]).start(replace(spec(1), gpu="NVIDIA A100 80GB"))
    (deployed,) = console.live()
    placement = deployed.sdl["profiles"]["placement"]["offer"]
    assert placement["pricing"] == {"node": {"denom": "uact", "amount": 2500}}
    assert (placement["attributes"], placement["signedBy"]) == ({"region": "eu"}, {"anyOf": ["akash1auditor"]})
    gpu = deployed.sdl["profiles"]["compute"]["node"]["resources"]["gpu"]
    assert gpu == {"units": 1, "attributes": {"vendor": {"nvidia": [{"model": "a100", "ram": "80Gi"}]}}}
    assert (deployed.name, deployed.hours) == (str(TAG), 2)


@pytest.mark.parametrize(
    ("options", "unreachable", "winner"),
    [
        ({}, set(), "akash1cheap"),
        ({"providers": ["akash1dear"]}, set(), "akash1dear"),
        ({}, {"akash1cheap"}, "akash1dear"),
    ],
)
async def test_the_cheapest_usable_bid_wins(console, akash, options, unreachable, winner):
    console.unreachable = unreachable
    await run(akash(**options))
    assert [deployed.provider for deployed in console.live()] == [winner]


async def test_no_bid_is_taken_while_bids_gather(console, akash):
    driver = akash(bid_seconds=100)
    await driver.start(spec(1))
    assert [node.state for _ in range(3) for node in await driver.list(SCOPE)] == [NodeState.STARTING] * 3
    assert console.live()[0].provider is None


@pytest.mark.parametrize(
    ("prices", "options", "cause"),
    [
        ({}, {}, "no provider bid at up to 2500 uact"),
        ({"akash1dear": "2500.01"}, {}, "none of 1 bids was usable at up to 2500 uact"),
        ({"akash1dear": "1001"}, {"max_dollars_per_hour": "0.60"}, "none of 1 bids was usable at up to 1000 uact"),
    ],
)
async def test_without_a_bid_under_the_ceiling_the_node_fails_and_is_closed(console, akash, prices, options, cause):
    console.prices = prices
    driver = akash(give_up_seconds=0.1, **options)
    await driver.start(spec(1))
    console.live()[0].bid_polls = 1
    assert cause in (await listed_as(driver, TAG, NodeState.FAILED)).detail
    assert (console.live(), console.calls("POST", "/v1/leases")) == ([], [])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"dollars_per_hour": None}, "no price ceiling"),
        ({"dollars_per_hour": Decimal(0)}, "no price ceiling"),
        ({"dollars_per_hour": Decimal("0.0001")}, "less than 1 uact"),
        ({"gpu": "a100/h100"}, "no Akash model"),
    ],
)
async def test_an_offer_that_makes_no_sdl_is_declined(console, akash, change, cause):
    with pytest.raises(CannotDeliver, match=cause):
        await akash().start(replace(spec(1), **change))
    assert console.deployments == {}


async def test_no_credit_declines_at_once(console, akash):
    console.balance = 100_000
    with pytest.raises(CannotDeliver, match="HTTP 402: Not enough balance"):
        await akash().start(spec(1))
    assert len(console.calls("POST", "/v1/deployments")) == 1
    with pytest.raises(DriverError, match=r"holds \$0.10.*add credit"):
        await akash().check()


async def test_an_undelivered_manifest_is_sent_again(console, akash):
    console.manifest_failures = 2
    assert await answer(await run(akash())) == "[stand-in]"


async def test_a_lease_that_bills_without_its_manifest_is_closed(console, akash):
    console.manifest_failures = 100
    assert "does not take the manifest" in (await run(akash(), NodeState.FAILED)).detail
    assert console.live() == []


async def test_a_restarted_keeper_sends_a_manifest_that_was_left_undelivered(console, akash):
    console.manifest_failures, first, second = 1, akash(), akash()
    await first.start(spec(1))
    while console.manifest_failures:
        await first.list(SCOPE)
    await second.renew(spec(1))
    assert await answer(await listed_as(second, TAG, NodeState.RUNNING)) == "[stand-in]"


async def test_a_deployment_that_no_lease_asks_for_takes_no_bid(console, akash):
    await akash().start(spec(1))
    restarted = akash()
    for _ in range(3):
        await restarted.list(SCOPE)
    assert console.live()[0].provider is None


async def test_a_missing_status_or_list_entry_does_not_end_a_node(console, akash):
    driver = akash()
    node = await run(driver)
    console.hides_status = console.lists_nothing = True
    assert [found for _ in range(5) for found in await driver.list(SCOPE)] == [node] * 5


async def test_while_the_list_is_down_known_nodes_can_end_and_new_leases_are_declined(console, akash, monkeypatch):
    monkeypatch.setattr("tidegate.retrying.wait_random_exponential", lambda **_: wait_none())
    driver = akash()
    node = await run(driver)
    console.list_is_down = True
    assert await driver.list(SCOPE) == [node]
    with pytest.raises(CannotDeliver, match="HTTP 503"):
        await driver.start(spec(2))
    await driver.stop(TAG)
    assert console.live() == []
    with pytest.raises(DriverError, match="HTTP 503"):
        await akash().list(SCOPE)


async def test_a_twin_that_a_lagging_list_hid_is_closed(console, akash):
    console.lists_nothing = True
    async with lossy_link(console.url) as link:
        link.lose_reply_to("POST", "/v1/deployments")
        driver = akash(url=link.url)
        node = await run(driver)
        assert len(console.live()) == 2
        console.lists_nothing = False
        assert await driver.list(SCOPE) == [node]
    assert [deployed.provider for deployed in console.live()] == ["akash1cheap"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"state": "closed"}, "Akash closed"), ({"lease_state": "insufficient_funds"}, "insufficient")],
)
async def test_a_node_that_akash_ends_has_failed(console, akash, change, cause):
    driver = akash()
    await run(driver)
    vars(console.live()[0]).update(change)
    assert cause in (await listed_as(driver, TAG, NodeState.FAILED)).detail
    assert console.live() == []


@pytest.mark.parametrize(("field", "cause"), [("name", "keeps no names"), ("runtimeLimitHours", "no runtime limit")])
async def test_an_older_console_gets_no_lease(console, akash, field, cause):
    console.ignored_fields = (field,)
    assert cause in (await run(akash(), NodeState.FAILED)).detail
    assert (console.live(), console.calls("POST", "/v1/leases")) == ([], [])


async def test_the_runtime_limit_follows_the_lease_and_survives_a_restart(console, akash):
    await run(akash())
    (deployed,), driver, limits = console.live(), akash(), []
    for hours_ahead in (1, 1.5, 3, 3, 2, 100, 100):
        await driver.renew(replace(spec(1), expires_at=time.time() + hours_ahead * 3600))
        limits.append(deployed.hours)
    assert limits == [2, 2, 4, 4, 4, 52, 100]


async def test_a_whole_answer_is_streamed_from_the_node(console, akash):
    node = await run(akash())
    body = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 3}
    headers = {"Authorization": f"Bearer {API_KEY}"}
    async with aiohttp.request("POST", f"{node.url}/v1/chat/completions", json=body, headers=headers) as reply:
        whole = await reply.json()
    assert (whole["choices"][0]["message"]["content"], whole["usage"]["completion_tokens"]) == ("[stand-in] This is", 3)
    assert [request["stream"] for request in console.containers.requests] == [True]


async def test_a_provider_cannot_name_a_private_address(console, akash):
    node = await run(akash(allow_private_nodes=False), NodeState.FAILED)
    assert (node.detail, console.live()) == ("127.0.0.1 is not a public address", [])


async def test_without_consent_to_plain_http_nodes_are_reached_by_https(akash):
    assert "at https://" in (await run(akash(allow_plain_http=False, providers=["akash1cheap"]))).detail


async def test_rate_limits_and_outages_are_retried(console, akash):
    console.faults = [429, 503]
    await run(akash())
    assert len(console.deployments) == 1


async def test_console_is_asked_no_more_often_than_set(console, akash):
    driver = akash(poll_seconds=60)
    await asyncio.gather(*(driver.list(SCOPE) for _ in range(5)))
    assert len(console.traffic) == 1


async def test_errors_quote_no_credential(console, akash, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    console.quotes_env = True
    with pytest.raises(CannotDeliver, match=r"HF_TOKEN=\*\*\*.*STANDIN_API_KEY=\*\*\*"):
        await akash(container_template(secret_env=["HF_TOKEN"])).start(spec(1))
    monkeypatch.setenv("AKASH_API_KEY", "a-revoked-key")
    with pytest.raises(DriverError, match=r"HTTP 401: Invalid API key \*\*\*; set AKASH_API_KEY"):
        await akash().check()


@pytest.mark.parametrize(
    ("options", "key", "cause"),
    [
        ({"allow_plain_http": False}, KEY, "promises nodes no TLS"),
        ({"api_url": "http://console.example"}, KEY, "only to an https URL"),
        ({"bid_seconds": 200}, KEY, "more than bid_seconds"),
        ({}, "", "set AKASH_API_KEY, or AKASH_API_KEY_FILE"),
        ({}, "two\nlines", "one line of ASCII"),
    ],
)
def test_bad_settings_are_refused(monkeypatch, options, key, cause):
    monkeypatch.setenv("AKASH_API_KEY", key)
    monkeypatch.delenv("AKASH_API_KEY_FILE", raising=False)
    with pytest.raises(DriverConfigError, match=cause):
        load_driver("akash", akash_options("http://127.0.0.1") | options, container_template())
