"""A gateway as the fast lane's tests see it, and one of its customers."""

from dataclasses import dataclass

import openai
import pytest

from tests.e2e.support import until
from tidegate.gateway.keys import ApiKey, open_key
from tidegate.inference import Inference

MODEL, SECRET, NOTICE = "stand-in", "marmalade-sandwich", 60
MESSAGES = [{"role": "user", "content": f"my secret is {SECRET}"}]
PRICE, FLEX_PRICE, DEPOSIT = 2, 1, 10**6
"""In wei; the prices are for one unit."""
ORIGIN = "https://app.example"


@dataclass
class Customer:
    key: ApiKey
    client: openai.AsyncOpenAI

    async def chat(self, model=MODEL, max_tokens=8, **options):
        return await self.client.chat.completions.create(
            model=model, messages=MESSAGES, max_tokens=max_tokens, **options
        )

    async def long_stream(self, **options):
        return await self.chat(stream=True, max_tokens=8000, **options)

    async def balance(self):
        return await self.client.get("/key", cast_to=object)

    async def spent(self):
        """Once none of its requests is open."""

        async def at_rest():
            balance = await self.balance()
            return balance["held"] == "0" and balance

        return int((await until(at_rest))["spent"])


class Shop:
    def __init__(self, stack, payer, exits):
        self.stack, self.payer, self.exits = stack, payer, exits
        self.url = stack.deployment.gateway_urls[0]
        self.port = int(self.url.rpartition(":")[2])
        self.spare_keys = []

    async def open(self, deposit=DEPOSIT, lifetime=86400, gateway="gateway"):
        address = (await self.stack.local.account(gateway)).address
        return await open_key(self.payer, self.stack.deployment, address, deposit, lifetime)

    def customer(self, key):
        client = openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=key.text, max_retries=0)
        self.exits.push_async_callback(client.close)
        return Customer(key, client)

    async def settled(self, key):
        return (await self.stack.chain.read(self.stack.deployment.channels.get_channel(key.channel)))[0].spent

    async def start_gateway(self, config=None, options=()):
        await (await self.stack.start("gateway", "gateway", config, options)).wait_for_port(self.port)


async def serves_from_both(customer):
    if not (await customer.client.models.retrieve(MODEL)).ready:
        return False
    async with await customer.long_stream() as one, await customer.long_stream() as other:
        return lease_of(one) != lease_of(other)


def lease_of(stream):
    return int(stream.response.headers["Tidegate-Lease"])


async def refusal(request, status):
    with pytest.raises(openai.APIStatusError) as caught:
        await request
    assert caught.value.status_code == status
    assert set(caught.value.body) == {"message", "type", "param", "code"}
    return caught.value


def prompt_units(**fields):
    return Inference.check("/v1/chat/completions", {"messages": MESSAGES, **fields}).prompt_units
