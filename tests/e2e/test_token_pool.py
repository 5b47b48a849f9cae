"""A pool that is paid in a 6-decimal token, used by a contract and by the Python client."""

import asyncio

from tests.e2e.support import events, until
from tests.harness import fixture_artifact
from tidegate.chain.abi import Contract
from tidegate.chain.enums import Outcome
from tidegate.chain.plan import created_address
from tidegate.devnet.presets import PROVIDERS, quick_pool
from tidegate.devnet.stack import local_stack
from tidegate.drivers import standin_template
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
