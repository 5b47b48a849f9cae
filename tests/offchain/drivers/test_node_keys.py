"""The keys that a keeper's fleet gives to nodes, as the platform receives them."""

from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import pytest

from tests.offchain.drivers.fakes.containers import container_template
from tests.offchain.drivers.fakes.devices import new_key
from tests.offchain.drivers.fakes.dispersed import render_options
from tidegate.chain.enums import State
from tidegate.chain.signer import KeySigner
from tidegate.drivers import load_driver
from tidegate.keeper.fleet import Fleet
from tidegate.settings import Serving
from tidegate.units import Currency

SIGNER = KeySigner(new_key())


@pytest.fixture
async def new_fleet(api):
    def new(signer=SIGNER, chain_id=1, pool="pool", provider="provider", lease=1, opened_at=10):
        async def offer(_):
            return SimpleNamespace(provider=provider, gpu="", region="")

        async def serving():
            return Serving()

        terms = {"state": State.STARTING, "offer": 1, "slots": 2, "price_per_hour": 10**15, "expiry": 3600}
        view = SimpleNamespace(offer=offer, serving=serving, now=lambda: 0, head=None)
        view.deployment = SimpleNamespace(chain_id=chain_id, currency=Currency())
        view.pool = SimpleNamespace(allocator_address=pool, model="stand-in", api="chat")
        view.leases = {lease: SimpleNamespace(**terms, opened_at=opened_at)}
        driver = load_driver("render", render_options(api.url), container_template())
        exits.push_async_callback(driver.close)
        return Fleet(view, SimpleNamespace(signer=signer), driver, provider, session, None)

    async with aiohttp.ClientSession() as session, AsyncExitStack() as exits:
        yield new


async def test_a_key_repeats_only_for_the_same_lease_and_keeper(api, new_fleet):
    async def key_for(**changes):
        await new_fleet(**changes).reconcile()
        return api.jobs.popitem()[1]["parameters"]["parameters"]["env"]["STANDIN_API_KEY"]

    others = {"signer": KeySigner(new_key()), "chain_id": 2, "pool": "b", "provider": "b", "lease": 2, "opened_at": 11}
    keys = {await key_for(**{name: value}) for name, value in others.items()} | {await key_for(), await key_for()}
    assert [len(bytes.fromhex(key)) for key in keys] == [32] * (len(others) + 1)


async def test_a_node_is_served_only_by_a_keeper_that_knows_its_key(new_fleet):
    async def serves(fleet):
        for _ in range(4):
            await fleet.reconcile()
        return 1 in fleet.nodes

    await (first := new_fleet()).reconcile()
    first.view.leases[1].opened_at += 1  # as a reorganisation may
    assert await serves(first)
    async with first.nodes[1].post("/v1/completions", b'{"model": "stand-in", "prompt": "a"}') as reply:
        assert reply.status == 200
    assert await serves(new_fleet())
    assert not await serves(new_fleet(signer=KeySigner(new_key())))
