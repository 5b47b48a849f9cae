"""`tidegate device-agent` as a process of its own."""

import json
import ssl
import time
from dataclasses import replace

import aiohttp
import pytest
import trustme

from tests.offchain.drivers.fakes.devices import new_key
from tests.offchain.drivers.support import API_KEY, SCOPE, answer, eventually, listed_as, spec
from tidegate.chain.signer import KeySigner
from tidegate.devnet.processes import free_ports
from tidegate.drivers import DriverError, NodeState, load_driver, standin_template
from tidegate.drivers.device_messages import device_audience
from tidegate.web.tokens import TokenIssuer

pytestmark = pytest.mark.platforms

KEEPER = KeySigner(new_key())


async def test_a_killed_agent_takes_its_node_back_and_ends_it_on_time(ioid, tmp_path, closing):
    device = await ioid.new_device(tmp_path)
    driver = closing(load_driver("iotex", ioid.options(device), standin_template(), KEEPER))
    async with device.process(KEEPER.address, grace_seconds=0) as agent:
        await driver.start(spec(1))
        node = await listed_as(driver, spec(1).tag, NodeState.RUNNING)
        agent.process.kill()

    async with device.process(KEEPER.address, grace_seconds=0) as agent:
        assert await answer(node) == "[stand-in]"
        await driver.renew(replace(spec(1), expires_at=time.time() + 1))

        async def has_ended():
            return not device.held()

        await eventually(has_ended)
        assert await driver.list(SCOPE) == []
    assert not any(secret in agent.log.read_text() for secret in (device.key, API_KEY))


async def test_the_agent_serves_tls_and_the_driver_checks_its_certificate(ioid, tmp_path, closing):
    device, authority, trusting = await ioid.new_device(tmp_path), trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := str(tmp_path / "tls.pem"))
    authority.configure_trust(trusting)
    device.url = device.url.replace("http:", "https:")
    async with device.process(KEEPER.address, tls={"certificate": pem, "key": pem}), aiohttp.ClientSession() as session:
        headers = TokenIssuer(KEEPER).headers(device_audience(device.address))
        async with session.get(f"{device.url}/v1/nodes", headers=headers, ssl=trusting) as reply:
            assert await reply.json() == {"nodes": [], "models": ["stand-in"]}
        with pytest.raises(DriverError, match="CertificateError"):
            await closing(load_driver("iotex", ioid.options(device), standin_template(), KEEPER)).check()


async def test_the_agent_has_json_logs_health_and_metrics(ioid, tmp_path):
    device, (port,) = await ioid.new_device(tmp_path), free_ports(1)
    async with (
        device.process(KEEPER.address, "--log-format=json", f"--metrics-port={port}") as agent,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):

        async def is_healthy():
            return (await session.get("/health")).ok

        await eventually(is_healthy)
        metrics = await (await session.get("/metrics")).text()
    assert 'tidegate_loop_healthy{loop="ending expired nodes"} 1.0' in metrics
    assert "tidegate_chain_readable" not in metrics
    assert "obeys" in json.loads(agent.log.read_text().splitlines()[0])["message"]
