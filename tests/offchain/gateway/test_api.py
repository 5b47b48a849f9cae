"""The fast lane over real sockets, between a chain and a keeper that the test controls."""

import asyncio
import json
import time

import pytest

from tests.e2e.support import until
from tests.offchain.gateway.support import CLOSES_AT, NOTICE, REQUEST
from tidegate.inference import COMPLETIONS, EMBEDDINGS


async def test_a_gateway_that_has_not_read_the_chain_for_half_a_notice_period_serves_nothing(gateway):
    gateway.answer.set()
    gateway.channels._followed_at = time.monotonic() - NOTICE / 2 + 100
    assert await gateway.post() == (200, None, False)
    gateway.channels._followed_at -= 101
    assert await gateway.post() == (503, "chain_unreachable", True)
    assert (gateway.asked, gateway.account.spent) == (1, 3)


async def test_a_whole_answer_that_can_no_longer_be_paid_for_is_withheld(gateway):
    request = asyncio.create_task(gateway.post())
    await until(lambda: gateway.asked)
    gateway.now = CLOSES_AT + 1
    gateway.answer.set()
    assert await request == (401, "expired_api_key", False)
    assert gateway.account.spent == 0


async def test_a_chunked_body_counts_as_its_real_size_once_it_is_read(gateway):
    requests = []
    for _ in range(3):
        requests.append(asyncio.create_task(gateway.post(data=json.dumps(REQUEST), chunked=True)))
        await until(lambda: gateway.asked == len(requests) or requests[-1].done())
    gateway.answer.set()
    assert await asyncio.gather(*requests) == [(200, None, False)] * 3


async def test_draining_gives_up_on_a_request_after_its_time(gateway):
    request = asyncio.create_task(gateway.post())
    await until(lambda: gateway.asked)
    draining = asyncio.create_task(gateway.lane.drain())
    await asyncio.sleep(0)
    assert not draining.done()
    await until(draining.done)
    assert not request.done()
    gateway.answer.set()
    await request


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {"prompt_embeds": ["more", "prompts"]}),
        (EMBEDDINGS, {"input": [{}], "messages": [{"content": [{"image_url": {"url": "https://a.example/b"}}]}]}),
    ],
)
async def test_a_second_prompt_beside_the_one_that_is_checked_is_refused(gateway, path, fields):
    gateway.answer.set()
    assert await gateway.post(path, json=REQUEST | fields) == (400, None, False)
