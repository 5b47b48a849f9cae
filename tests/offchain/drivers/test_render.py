import asyncio
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
from aiohttp import web

from tests.e2e.support import until
from tests.offchain.drivers.fakes.containers import container_template
from tests.offchain.drivers.fakes.dispersed import render_options
from tests.offchain.drivers.support import API_KEY, SCOPE, answer, listed_as, spec
from tests.platforms.specs import ROOT, read_spec
from tidegate.drivers import CannotDeliver, DriverConfigError, DriverError, NodeState, NodeTemplate, load_driver
from tidegate.drivers.api import Request
from tidegate.drivers.render import COMMAND_VARIABLE, sign

TAG = spec(1).tag


@pytest.fixture
def render(api, closing):
    return lambda **options: closing(load_driver("render", render_options(api.url, **options), container_template()))


@pytest.mark.platforms
def test_the_signer_matches_the_five_vectors():
    vectors = json.loads(read_spec("dispersed-signing-vectors.json"))
    assert len(vectors["cases"]) == 5
    for case in vectors["cases"]:
        request = Request.build(case["method"], case["path"], case["query"], case["body"])
        headers = sign(request, vectors["public_key"], vectors["secret_key"], int(vectors["time"]), vectors["nonce"])
        assert (request.query, request.body.decode()) == (case["canonical_query"], case["canonical_body"])
        assert headers["X-Signature"] == case["signature"]


async def test_the_job_carries_the_offer(api, render):
    await render(allowed_ips=["203.0.113.7"], extra_ports=[22]).start(spec(1))
    (job,) = api.live()
    container = job["parameters"]["parameters"]
    assert (job["title"], job["gpu_name"], job["gpu_count"]) == (str(TAG), "a100", 1)
    assert job["allowed_region_codes"] == ["eu"]
    assert (container["image"], container["tag"]) == ("registry.example/stand-in", "1")
    assert (container["ports"], container["allowed_ips"]) == ([8000, 22], ["203.0.113.7/32"])
    assert container["env"]["STANDIN_API_KEY"] == API_KEY


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("BATCH", 21_600_000)),
        ({"max_run_hours": 2}, ("BATCH", 7_200_000)),
        ({"max_run_hours": None}, ("PERSISTENT", None)),
    ],
)
async def test_a_job_ends_by_itself_unless_that_is_turned_off(api, render, options, expected):
    await render(**options).start(spec(1))
    assert [(job["task"], job["max_timeout_run_ms"]) for job in api.live()] == [expected]


async def test_a_job_has_as_long_to_start_as_its_lease_and_to_find_a_machine_as_is_set(api, render):
    await render(give_up_seconds=900).start(spec(1))
    await render(give_up_seconds=1).start(replace(spec(2), expires_at=0))
    roomy, least = [(job["max_timeout_assign_ms"], job["max_timeout_start_ms"]) for job in api.live()]
    assert (roomy, least) == ((900_000, pytest.approx(3_600_000, rel=0.1)), (300_000, 120_000))


@pytest.mark.parametrize(
    ("options", "change", "cause"),
    [
        ({"any_region": True}, {}, r"up to \$1.90 an hour, over the ceiling of \$1.50"),
        ({"max_dollars_per_hour": "1.49"}, {}, r"up to \$1.50 an hour, over the ceiling of \$1.49"),
        ({}, {"gpu": "h100"}, "no machine on Dispersed fits"),
        ({}, {"dollars_per_hour": None}, "no price ceiling"),
    ],
)
async def test_no_job_is_made_unless_every_machine_that_fits_is_within_the_ceiling(
    api, render, monkeypatch, options, change, cause
):
    monkeypatch.setattr("tidegate.drivers.render.PAGE_SIZE", 1)
    with pytest.raises(CannotDeliver, match=cause):
        await render(**options).start(replace(spec(1), **change))
    assert api.jobs == {}
    await render(**options, check_prices=False).start(replace(spec(1), **change))
    assert len(api.jobs) == 1


async def running_out(api, driver):
    """Starts a node whose job has ten minutes left."""
    await driver.start(spec(1))
    node = await listed_as(driver, TAG, NodeState.RUNNING)
    api.near_its_end(api.live()[0])
    return node, api.live()[0]


async def polled(driver):
    """Often enough for a job to be made, to start and to take over."""
    return {(node.state, node.url) for _ in range(8) for node in await driver.list(SCOPE)}


async def test_a_new_job_takes_over_before_the_old_one_ends_and_no_request_is_cut(api, render):
    driver, loaded, finish = render(), asyncio.Event(), asyncio.Event()

    @web.middleware
    async def pace(request, handler):
        # Some builds of llama.cpp list their model while it loads.
        if request.url.port != old["port"] and not loaded.is_set() and request.path != "/v1/models":
            raise web.HTTPServiceUnavailable
        if request.url.port == old["port"]:
            await finish.wait()
        return await handler(request)

    api.containers.middlewares.append(pace)
    node, old = await running_out(api, driver)
    assert await polled(driver) == {(NodeState.RUNNING, node.url)}
    in_hand = asyncio.create_task(answer(node))
    await until(lambda: api.containers.requests)

    loaded.set()
    assert await polled(driver) == {(NodeState.RUNNING, node.url)}
    assert (await answer(node), in_hand.done(), len(api.live())) == ("[stand-in]", False, 2)
    finish.set()
    assert (await in_hand, len(api.containers.requests)) == ("[stand-in]", 2)
    assert await polled(driver) == {(NodeState.RUNNING, node.url)}
    assert [job["status"] for job in api.jobs.values()] == ["CANCELLED", "RUNNING"]


async def test_a_restarted_or_a_second_keeper_goes_on_with_the_same_successor(api, render):
    first, second = render(), render(max_run_hours=None)
    await running_out(api, first)
    api.has_machines = False
    await polled(first)
    await second.renew(spec(1))
    await polled(second)
    api.has_machines = True
    assert [state for driver in (first, second) for state, _ in await polled(driver)] == [NodeState.RUNNING] * 2
    assert [job["status"] for job in api.jobs.values()] == ["CANCELLED", "RUNNING"]


async def test_a_successor_is_held_to_the_ceiling_replaced_if_it_fails_and_stopped_with_its_lease(
    api, render, monkeypatch
):
    monkeypatch.setattr("tidegate.drivers.rented.SUCCESSOR_RETRY_SECONDS", 0)
    node, _ = await running_out(api, driver := render())
    api.has_machines, api.machines = False, [("a100", "eu", 1.51)]
    assert (await polled(driver), len(api.jobs)) == ({(NodeState.RUNNING, node.url)}, 1)
    api.machines = [("a100", "eu", 1.5)]
    await polled(driver)
    api.live()[1]["status"] = "FAILED"
    assert await polled(driver) == {(NodeState.RUNNING, node.url)}
    await driver.stop(TAG)
    assert [job["status"] for job in api.jobs.values()] == ["CANCELLED", "FAILED", "CANCELLED"]


async def test_a_job_that_could_not_be_cancelled_gets_no_successor(api, render):
    await running_out(api, driver := render())
    api.faults = [403]
    with pytest.raises(DriverError, match="403"):
        await driver.stop(TAG)
    await polled(driver)
    assert len(api.jobs) == 1


async def test_a_start_that_is_cancelled_in_flight_shows_in_the_next_list(api, render):
    driver = render(poll_seconds=60)
    assert await driver.list(SCOPE) == []
    starting = asyncio.create_task(driver.start(spec(1)))
    api.on_create = starting.cancel
    await asyncio.wait([starting])
    assert (starting.cancelled(), [node.tag for node in await driver.list(SCOPE)]) == (True, [TAG])


async def test_a_job_that_bills_without_an_address_is_cancelled(api, render):
    api.shows_addresses, driver = False, render(give_up_seconds=0.05)
    await driver.start(spec(1))
    assert "shows no address" in (await listed_as(driver, TAG, NodeState.FAILED)).detail
    assert api.live() == []


async def test_after_one_node_without_tls_no_more_are_paid_for(api, render):
    driver = render(allow_plain_http=False)
    await driver.start(spec(1))
    await listed_as(driver, TAG, NodeState.FAILED)
    with pytest.raises(CannotDeliver, match="set allow_plain_http"):
        await driver.start(spec(2))
    assert len(api.jobs) == 1


def test_the_example_image_runs_the_command_that_it_is_sent():
    lines = (ROOT / "examples" / "platforms" / "render.Dockerfile").read_text().splitlines()
    assert f"FROM {NodeTemplate(preset='vllm').image}" in lines
    _, *arguments = json.loads(lines[-1].removeprefix("ENTRYPOINT "))
    env = os.environ | {COMMAND_VARIABLE: json.dumps(["echo", "$HOME 'é'"])}
    assert subprocess.check_output([sys.executable, *arguments], env=env).decode() == "$HOME 'é'\n"


async def test_a_running_job_without_an_address_is_still_starting(api, render):
    api.shows_addresses, driver = False, render()
    await driver.start(spec(1))
    assert [node.state for _ in range(4) for node in await driver.list(SCOPE)] == [NodeState.STARTING] * 4
    api.shows_addresses = True
    await listed_as(driver, TAG, NodeState.RUNNING)


async def test_a_job_with_an_unknown_status_is_kept_and_cancelled(api, render):
    driver = render()
    await driver.start(spec(1))
    api.live()[0]["status"] = "PREPARING"
    assert [node.state for node in await driver.list(SCOPE)] == [NodeState.STARTING]
    await driver.stop(TAG)
    assert api.live() == []


async def test_a_failed_job_is_reported_until_it_is_stopped(api, render):
    driver = render()
    await driver.start(spec(1))
    api.live()[0]["status"] = "FAILED"
    assert "is FAILED" in (await listed_as(driver, TAG, NodeState.FAILED)).detail
    await driver.stop(TAG)
    assert await driver.list(SCOPE) == []


@pytest.mark.parametrize(
    ("has_machines", "options", "cause"),
    [
        (False, {"give_up_seconds": 0.05}, "no machine took"),
        (True, {"allow_plain_http": False}, "set allow_plain_http"),
    ],
)
async def test_a_job_that_cannot_serve_is_cancelled(api, render, has_machines, options, cause):
    api.has_machines, driver = has_machines, render(**options)
    await driver.start(spec(1))
    assert cause in (await listed_as(driver, TAG, NodeState.FAILED)).detail
    assert (api.live(), api.containers.requests) == ([], [])


async def test_a_refusal_declines_the_lease(api, render):
    with pytest.raises(CannotDeliver, match="must be ASCII"):
        await render().start(replace(spec(1), gpu="显卡"))
    api.has_credit = False
    with pytest.raises(CannotDeliver, match="HTTP 402: insufficient credit"):
        await render().start(spec(1))


async def test_each_retry_is_signed_afresh(api, render):
    api.faults = [429, 500]
    await render().check()
    assert len(api.nonces) == 3


async def test_a_wrong_key_is_explained(render, monkeypatch):
    monkeypatch.setenv("DISPERSED_SECRET_KEY", "sk_wrong")
    with pytest.raises(DriverError, match=r"HTTP 401.*check DISPERSED_PUBLIC_KEY"):
        await render().check()


@pytest.mark.parametrize(("image", "cause"), [(None, "can't pass a command"), (f"a@sha256:{'0' * 64}", "by its tag")])
async def test_an_unusable_image_is_refused(render, image, cause):
    with pytest.raises(DriverConfigError, match=cause):
        render(image=image)
