"""Asks each argument as a private request on chain, all side by side."""

import asyncio
import os
import sys

from tidegate.client import AsyncClient, NotAnswered


async def ask(client: AsyncClient, question: str) -> None:
    try:
        print(question, "->", (await client.ask(question, max_tokens=50)).text)
    except NotAnswered as refund:
        print(question, "->", refund)


async def main(questions: list[str]) -> None:
    rpc_url, key = os.environ["TIDEGATE_RPC_URL"], os.environ["TIDEGATE_PRIVATE_KEY"]
    async with AsyncClient.connect("deployment.json", rpc_url, key) as client:
        await asyncio.gather(*(ask(client, question) for question in questions))


asyncio.run(main(sys.argv[1:]))
