"""A pool that is paid in a 6-decimal token, used by a contract, the Python client and an API key."""

import asyncio

import openai

from tests.e2e.support import events, move_clock, tidegate, until
from tests.harness import fixture_artifact
from tidegate.chain.abi import Contract
from tidegate.chain.enums import Outcome
from tidegate.chain.plan import created_address
from tidegate.devnet.presets import PROVIDERS, quick_pool
from tidegate.devnet.stack import local_stack
from tidegate.drivers import standin_template
from tidegate.gateway.keys import open_key
from tidegate.settings import CurrencySettings, Settings


async def create(sender, name, *arguments):
    address = created_address(sender.address, await sender.chain.nonce(sender.address))
    await sender.send(fixture_artifact(name).deploy(*arguments))
    return Contract(fixture_artifact(name), address)


async def test_a_consumer_contract_hears_its_answer_and_its_failure(local):
    owner = await local.account("client")
    token = await create(owner, "TestToken")
    for name in ("client", "admin", PROVIDERS[0].name):
        await owner.send(token.mint((await local.account(name)).address, 10_000 * 10**6))
    settings = Settings(currency=CurrencySettings(token=token.address), pools=[quick_pool()])

    async with local_stack(local, settings, PROVIDERS[:1], standin_template()) as stack:
        assert (stack.deployment.currency.symbol, stack.deployment.currency.decimals) == ("USDC", 6)
        oracle = await create(owner, "Oracle", stack.pool.queue_address)
        await owner.pay(stack.deployment, stack.pool.queue.deposit(oracle.address, 10**6), 10**6)
        await asyncio.gather(owner.send(oracle.ask("When is high tide?")), owner.send(oracle.ask("too long " * 200)))

        (failed,) = await until(lambda: events(stack, oracle, "Failed"))
        assert failed["reason"] == Outcome.REFUSED
        answer = await until(lambda: stack.chain.read(oracle.answers(3 - failed["id"])))
        assert answer.startswith("[stand-in]")

        async with stack.client("client") as client:
            assert (await client.ask("And low tide?", max_tokens=4)).text.startswith("[stand-in]")
        assert await stack.chain.read(token.allowance(owner.address, stack.pool.queue_address)) == 0

        await spend_from_a_key_and_close_it(stack, owner, token)


async def spend_from_a_key_and_close_it(stack, owner, token):
    channels, gateway = stack.deployment.channels, await stack.local.account("gateway")
    await stack.chain.request("evm_setAutomine", True)
    before = await stack.chain.read(token.balance_of(owner.address))
    key = await open_key(owner, stack.deployment, gateway.address, 10**6, 86400)
    async with openai.AsyncOpenAI(base_url=f"{stack.deployment.gateway_urls[0]}/v1", api_key=key.text) as client:
        await client.completions.create(model=stack.pool.model, prompt="And the next?", max_tokens=4)
        spent = int((await client.get("/key", cast_to=object))["spent"])

    closing = asyncio.create_task(tidegate("key", "close", key.channel, "--wait", env=stack.environment("client")))
    (paid,) = await until(lambda: events(stack, stack.pool.allocator, "ServicePaid"))
    assert sum(paid["amounts"]) == spent > 0
    assert not closing.done()
    await move_clock(stack.chain, await stack.chain.read(channels.notice_seconds()) + 1)
    status, _, errors = await closing
    assert status == 0, errors
    assert await stack.chain.read(token.balance_of(owner.address)) == before - spent
    assert await stack.chain.read(token.balance_of(channels.address)) == 0
