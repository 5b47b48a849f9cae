"""The real agent, with a stand-in ioID registry on anvil."""

import asyncio
import json
import time
from contextlib import AsyncExitStack
from dataclasses import replace

import aiohttp
import pytest
from pydantic import ValidationError

from tests.e2e.support import until
from tests.offchain.drivers.fakes.containers import lossy_link
from tests.offchain.drivers.fakes.devices import PROJECT, Device, new_key
from tests.offchain.drivers.support import API_KEY, SCOPE, eventually, listed_as, spec
from tidegate.chain.signer import KeySigner
from tidegate.device.agent import serving
from tidegate.device.config import AgentConfig
from tidegate.drivers import CannotDeliver, DriverConfigError, DriverError, NodeState, load_driver, standin_template
from tidegate.drivers.device_messages import device_audience
from tidegate.errors import TidegateError
from tidegate.web.tokens import TokenIssuer

KEEPER, STRANGER = KeySigner(new_key()), KeySigner(new_key())
TAG = spec(1).tag
IDLE = {"stand-in": {"command": ["sleep", "600"], "api_key_env": "KEY"}}


@pytest.fixture
async def agents():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def run_agent(agents):
    async def run(device, key=None, stack=agents, **changes):
        config = AgentConfig(**device.config(KEEPER.address, **{"models": IDLE, **changes}))
        await stack.enter_async_context(serving(config, key or device.key))
        return device

    return run


@pytest.fixture
def iotex(ioid, closing):
    def load(*devices, signer=KEEPER, **options):
        return closing(load_driver("iotex", ioid.options(*devices, **options), standin_template(), signer))

    return load


@pytest.fixture
async def device(ioid, tmp_path):
    return await ioid.new_device(tmp_path)


@pytest.mark.parametrize(
    ("agent", "options", "cause"),
    [
        ({}, {"project": PROJECT + 1}, f"is in ioID project {PROJECT}, not"),
        ({}, {"owner": STRANGER.address}, "belongs to"),
        ({}, {"signer": STRANGER}, "not this device's keeper"),
        ({"key": new_key()}, {}, "not signed for this server"),
        ({"chain_id": 4690}, {}, "did not prove"),
    ],
)
async def test_nothing_starts_unless_each_side_knows_the_other(device, run_agent, iotex, agent, options, cause):
    driver = iotex(await run_agent(device, **agent), **options)
    with pytest.raises(DriverError, match=cause):
        await driver.check()
    with pytest.raises(CannotDeliver, match=cause):
        await driver.start(spec(1))
    assert device.held() == []


async def test_an_owner_may_stand_in_for_a_project(ioid, device, run_agent, iotex):
    assert "runs stand-in" in await iotex(await run_agent(device), project=None, owner=ioid.owner.address).check()


async def test_an_unregistered_device_is_refused(ioid, tmp_path, run_agent, iotex):
    with pytest.raises(CannotDeliver, match="is not in ioID"):
        await iotex(await run_agent(Device(ioid, tmp_path))).start(spec(1))


async def test_a_proof_that_another_server_passes_on_is_refused(device, run_agent, iotex):
    await run_agent(device)
    async with lossy_link(device.url) as go_between:
        device.url = go_between.url
        with pytest.raises(CannotDeliver, match="did not prove"):
            await iotex(device).start(spec(1))


async def test_a_device_that_leaves_the_registry_loses_its_nodes(ioid, device, run_agent, iotex):
    driver = iotex(await run_agent(device), recheck_seconds=0)
    await driver.start(spec(1))
    await ioid.send(ioid.registry.remove(device.address))
    assert "is not in ioID" in (await listed_as(driver, TAG, NodeState.FAILED)).detail
    await driver.stop(TAG)
    assert device.held() == []


async def test_a_registry_that_cannot_be_read_gives_no_verdict(ioid, device, run_agent, iotex):
    await run_agent(device)
    with pytest.raises(DriverError, match="ioID can't be read") as fault:
        await iotex(device, registry=STRANGER.address).start(spec(1))
    assert not isinstance(fault.value, CannotDeliver)


async def test_a_device_that_cannot_be_judged_hides_no_others_nodes(
    ioid, tmp_path, device, run_agent, iotex, monkeypatch
):
    async def unreadable(*_):
        raise TidegateError("the endpoint is down")

    monkeypatch.setattr("tidegate.drivers.device.RETRY_SECONDS", 0)
    latecomer = await ioid.new_device(tmp_path)
    driver = iotex(await run_agent(device), latecomer)
    await driver.start(spec(1))
    monkeypatch.setattr("tidegate.device.iotex.look_up", unreadable)
    await run_agent(latecomer)
    assert [node.tag for node in await driver.list(SCOPE)] == [TAG]
    with pytest.raises(CannotDeliver, match="ioID can't be read"):
        await driver.start(spec(2))
    assert latecomer.held() == []


@pytest.mark.parametrize(
    ("node", "cause"),
    [(spec(1, model="other"), "not among this device's models"), (replace(spec(1), slots=9), "8 slots")],
)
async def test_only_what_the_device_allows_is_started(device, run_agent, iotex, node, cause):
    with pytest.raises(CannotDeliver, match=cause):
        await iotex(await run_agent(device, max_slots=8)).start(node)
    assert device.held() == []


async def test_nodes_spread_over_devices_until_all_are_full(ioid, tmp_path, device, run_agent, iotex):
    other = await run_agent(await ioid.new_device(tmp_path), gpus=["0", "1"])
    driver = iotex(await run_agent(device), other)
    for lease in (1, 2, 3):
        await driver.start(spec(lease))
    with pytest.raises(CannotDeliver, match="no room"):
        await driver.start(spec(4))
    assert (len(device.held()), len(other.held())) == (1, 2)


@pytest.mark.parametrize(("patience", "leases"), [(60, [1, 2]), (0, [2])])
async def test_a_silent_device_keeps_its_nodes_for_a_while_and_stops_no_other(
    ioid, tmp_path, device, run_agent, iotex, patience, leases
):
    other = await run_agent(await ioid.new_device(tmp_path))
    async with AsyncExitStack() as short_lived:
        driver = iotex(await run_agent(device, stack=short_lived), other, patience_seconds=patience)
        await driver.start(spec(1))
        await driver.list(SCOPE)
    assert device.held() == []
    await driver.start(spec(2))
    assert [node.tag.lease for node in await driver.list(SCOPE)] == leases


async def test_a_node_ends_by_itself_unless_it_is_renewed(device, run_agent, iotex):
    driver = iotex(await run_agent(device, grace_seconds=0, max_nodes=2))
    for lease in (1, 2):
        await driver.start(spec(lease))
    await driver.renew(replace(spec(1), expires_at=time.time()))

    async def only_the_second_runs():
        return device.held() == [str(spec(2).tag)]

    await eventually(only_the_second_runs)


async def test_a_start_that_a_killed_agent_left_half_done_can_be_repeated(device, run_agent, iotex):
    (device.state_dir / "local").mkdir(mode=0o700, parents=True)
    (device.state_dir / "local" / "terms").mkdir()
    term = {"ends_at": time.time() + 3600, "key_digest": ""}
    (device.state_dir / "local" / "terms" / str(TAG)).write_text(json.dumps(term))
    await iotex(await run_agent(device)).start(spec(1))
    assert device.held() == [str(TAG)]


async def test_every_call_needs_the_keepers_token_or_the_nodes_key(device, run_agent, iotex):
    await iotex(await run_agent(device)).start(spec(1))
    calls = [("POST", "/v1/identity"), ("GET", "/v1/nodes"), ("POST", f"/nodes/{TAG}/v1/completions")]
    calls += [(method, f"/v1/nodes/{TAG}") for method in ("PUT", "PATCH", "DELETE")]
    strangers = TokenIssuer(STRANGER).headers(device_audience(device.address))
    for_another_device = TokenIssuer(KEEPER).headers(device_audience(STRANGER.address))
    for headers in ({}, strangers, for_another_device):
        for method, path in calls:
            async with aiohttp.request(method, device.url + path, json={"seconds_left": 0}, headers=headers) as reply:
                assert reply.status in (401, 403)
    assert device.held() == [str(TAG)]


async def test_a_malformed_order_is_refused_without_quoting_the_key(device, run_agent):
    await run_agent(device)
    headers = TokenIssuer(KEEPER).headers(device_audience(device.address))
    order = json.dumps({"model": "stand-in", "slots": 0, "api_key": f"{API_KEY}\0", "seconds_left": 1})
    for name, body, status in [(TAG, order, 400), (TAG, "{", 400), ("other", "{}", 404)]:
        async with aiohttp.request("PUT", f"{device.url}/v1/nodes/{name}", data=body, headers=headers) as reply:
            assert (reply.status, API_KEY in await reply.text()) == (status, False)


async def test_unsafe_settings_are_refused(device, iotex):
    with pytest.raises(DriverConfigError, match="set project or owner"):
        iotex(device, project=None)
    with pytest.raises(DriverConfigError, match="listed twice"):
        iotex(device, device)
    device.url = "http://device.example"
    with pytest.raises(DriverConfigError, match="takes https, or allow_plain_http"):
        iotex(device)
    with pytest.raises(ValidationError, match="url must be https"):
        AgentConfig(**device.config(KEEPER.address))


async def test_an_agent_that_is_leaving_starts_no_node(run_agent, agents, device, iotex, tmp_path):
    ready, told, leave = tmp_path / "ready", tmp_path / "told", tmp_path / "leave"
    script = f"trap 'touch {told}' TERM; touch {ready}; until [ -e {leave} ]; do sleep 0.02; done"
    slow = {"slow": {"command": ["sh", "-c", script], "api_key_env": "KEY"}}
    driver = iotex(await run_agent(device, models=IDLE | slow, max_nodes=2))
    await driver.start(spec(1, model="slow"))
    await until(ready.exists)
    leaving = asyncio.create_task(agents.aclose())
    await until(told.exists)
    with pytest.raises(CannotDeliver):
        await driver.start(spec(2))
    leave.touch()
    await leaving
    assert device.held() == []
