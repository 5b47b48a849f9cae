"""The stand-in model, as the official OpenAI client sees it."""

import asyncio
import math
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack

import aiohttp
import openai
import pytest
from aiohttp import web

from tidegate.standin import MAX_BODY_BYTES, Settings, create_app

KEY = "test-key"
HELLO = [{"role": "user", "content": "héllo 世界"}]
ANSWER = "[stand-in] This is not a real model. You said: héllo 世界"
CHAT = {"model": "stand-in", "messages": HELLO}


@pytest.fixture
async def serve():
    """Starts a stand-in and gives its client, which checks every reply against OpenAI's schemas."""
    async with AsyncExitStack() as stack:

        async def start(**settings):
            runner = web.AppRunner(create_app(Settings(KEY, **settings)), shutdown_timeout=0.1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            client = openai.AsyncOpenAI(
                base_url=f"http://127.0.0.1:{runner.addresses[0][1]}/v1",
                api_key=KEY,
                max_retries=0,
                _strict_response_validation=True,
            )
            return await stack.enter_async_context(client)

        yield start


async def health(client):
    async with aiohttp.request("GET", str(client.base_url.join("/health"))) as reply:
        return reply.status, await reply.json()


async def until_health(client, **expected):
    async with asyncio.timeout(20):
        while not expected.items() <= (body := (await health(client))[1]).items():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return body


async def test_chat_says_what_it_is_and_echoes_the_prompt(serve):
    reply = await (await serve()).chat.completions.create(**CHAT, max_tokens=11)
    assert reply.choices[0].message.content == ANSWER
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (4, 11, 15)


@pytest.mark.parametrize(
    ("limit", "tokens"),
    [({"max_tokens": 1}, 1), ({"max_completion_tokens": 300, "max_tokens": 2}, 300), ({}, 16)],
)
async def test_an_answer_of_any_length_is_exact_and_labelled(serve, limit, tokens):
    reply = await (await serve()).chat.completions.create(**CHAT, **limit)
    words = reply.choices[0].message.content.split()
    assert (words[0], len(words), reply.usage.completion_tokens) == ("[stand-in]", tokens, tokens)


@pytest.mark.parametrize("include_usage", [True, False])
async def test_chat_streams_a_chunk_per_token_and_usage_on_request(serve, include_usage):
    stream = await (await serve()).chat.completions.create(
        **CHAT, max_tokens=11, stream=True, stream_options={"include_usage": include_usage}
    )
    chunks = [chunk async for chunk in stream]
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert "".join(choice.delta.content or "" for choice in choices) == ANSWER
    assert choices[0].delta.role == "assistant"
    assert [choice.finish_reason for choice in choices] == [None] * 11 + ["length"]
    assert [chunk.usage.total_tokens for chunk in chunks if chunk.usage] == ([15] if include_usage else [])


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
async def test_completions_whole_and_streamed(serve):
    client = await serve()
    request = {"model": "stand-in", "prompt": "héllo 世界", "max_tokens": 11}
    assert (await client.completions.create(**request)).choices[0].text == ANSWER
    # OpenAI's schema for this path forbids the null finish_reason that its own streams carry.
    client._strict_response_validation = False
    stream = await client.completions.create(**request, stream=True, stream_options={"include_usage": True})
    *chunks, last = [chunk async for chunk in stream]
    assert "".join(chunk.choices[0].text for chunk in chunks) == ANSWER
    assert last.usage.completion_tokens == 11


async def test_responses_whole_and_streamed(serve):
    client = await serve()
    reply = await client.responses.create(model="stand-in", input="héllo 世界", max_output_tokens=11)
    assert (reply.output_text, reply.usage.input_tokens, reply.usage.output_tokens) == (ANSWER, 4, 11)
    async with client.responses.stream(
        model="stand-in", instructions="Be brief", input=HELLO, max_output_tokens=11
    ) as stream:
        deltas = [event.delta async for event in stream if event.type == "response.output_text.delta"]
        final = await stream.get_final_response()
    assert ("".join(deltas), final.output_text, final.usage.input_tokens) == (ANSWER, ANSWER, 6)


async def test_embeddings_are_repeatable_unit_vectors_in_both_encodings(serve):
    client = await serve()
    floats = await client.embeddings.create(model="stand-in", input=["a", "b", "a"], encoding_format="float")
    first, second, third = (entry.embedding for entry in floats.data)
    assert first == third != second
    assert math.hypot(*first) == pytest.approx(1)
    client._strict_response_validation = False  # the schema knows only floats; the client asks for base64
    packed = await client.embeddings.create(model="stand-in", input="a")
    assert packed.data[0].embedding == pytest.approx(first)


async def test_serves_only_its_own_model(serve):
    client = await serve(model="llama")
    assert [(m.id, m.owned_by) async for m in client.models.list()] == [("llama", "tidegate-stand-in")]
    with pytest.raises(openai.NotFoundError) as refusal:
        await client.chat.completions.create(**CHAT)
    assert refusal.value.code == "model_not_found"


async def test_needs_the_key_except_for_health(serve):
    client = (await serve()).with_options(api_key="wrong")
    with pytest.raises(openai.AuthenticationError):
        await client.chat.completions.create(**CHAT)
    assert await health(client) == (
        200,
        {"status": "ok", "stand_in": True, "busy_slots": 0, "tokens_generated": 0},
    )


async def test_is_unavailable_while_loading(serve):
    client = await serve(start_delay=3600)
    assert (await health(client))[0] == 503
    with pytest.raises(openai.InternalServerError, match="loading model"):
        await client.chat.completions.create(**CHAT)


async def test_becomes_available_after_the_start_delay(serve):
    began = time.monotonic()
    await until_health(await serve(start_delay=0.2), status="ok")
    assert time.monotonic() - began >= 0.2


async def test_the_context_holds_prompt_and_answer(serve):
    client = await serve(context_size=10)
    assert (await client.chat.completions.create(**CHAT, max_tokens=6)).usage.total_tokens == 10
    with pytest.raises(openai.BadRequestError, match="needs 11 tokens; the context size is 10"):
        await client.chat.completions.create(**CHAT, max_tokens=7)
    with pytest.raises(openai.BadRequestError, match="needs 11 tokens") as refusal:
        await client.embeddings.create(model="stand-in", input="x" * 41)
    assert refusal.value.code == "context_length_exceeded"


async def test_bad_requests_get_openai_errors_that_name_the_cause(serve):
    cases = [
        ("chat/completions", b"{", 400, "not valid JSON"),
        ("chat/completions", b'"\xff"', 400, "not valid JSON"),
        ("chat/completions", b"[" * 100_000, 400, "not valid JSON"),
        ("chat/completions", b"[]", 400, "JSON object"),
        ("chat/completions", b'{"messages": []}', 400, "at least one message"),
        ("chat/completions", b'{"messages": ["hi"]}', 400, "with a role"),
        ("chat/completions", b'{"messages": [{"role": "user", "content": [{}]}]}', 400, "text parts"),
        ("completions", b'{"prompt": ["a", "b"]}', 400, "one string"),
        ("completions", b'{"prompt": "a", "max_tokens": 0}', 400, "at least 1"),
        ("completions", b'{"prompt": "a", "max_tokens": true}', 400, "max_tokens must be of type int"),
        ("completions", b'{"prompt": "a", "n": 2}', 400, "n must be 1"),
        ("completions", b'{"prompt": "a", "stream_options": 1}', 400, "stream_options"),
        ("completions", b" " * (MAX_BODY_BYTES + 1), 413, "body size"),
        ("responses", b"{}", 400, "input"),
        ("embeddings", b'{"input": [1]}', 400, "input"),
        ("embeddings", b'{"input": "a", "encoding_format": "hex"}', 400, "float or base64"),
        ("images", b"{}", 404, "/v1/images"),
    ]
    client = await serve()
    for path, body, status, cause in cases:
        with pytest.raises(openai.APIStatusError, match=cause) as refusal:
            await client.post(path, content=body, cast_to=object)
        assert (refusal.value.status_code, refusal.value.type) == (status, "invalid_request_error")


async def test_work_past_the_slots_waits_its_turn(serve):
    client = await serve(slots=2, seconds_per_token=0.01)
    first, second, third = [
        await client.chat.completions.create(**CHAT, max_tokens=8000, stream=True) for _ in range(3)
    ]
    waiting = asyncio.ensure_future(anext(third))
    for _ in range(5):
        await anext(second)
    assert not waiting.done()
    assert (await health(client))[1]["busy_slots"] == 2
    await first.close()
    assert (await asyncio.wait_for(waiting, 20)).choices[0].delta.content == "[stand-in]"


async def test_each_token_takes_its_time(serve):
    client = await serve(seconds_per_token=0.02)
    await client.chat.completions.create(**CHAT, max_tokens=1)  # the client's first call is slow by itself
    began = time.monotonic()
    await client.chat.completions.create(**CHAT, max_tokens=10)
    assert time.monotonic() - began >= 0.199


async def test_work_stops_when_the_client_leaves(serve):
    client = await serve(seconds_per_token=0.01)
    call = asyncio.create_task(client.chat.completions.create(**CHAT, max_tokens=8000))
    await until_health(client, busy_slots=1)
    call.cancel()
    assert (await until_health(client, busy_slots=0))["tokens_generated"] < 8000


@pytest.mark.parametrize(
    "settings", [{"slots": 0}, {"context_size": 0}, {"start_delay": -1}, {"seconds_per_token": math.nan}]
)
def test_unusable_settings_are_refused(settings):
    with pytest.raises(ValueError, match="must be"):
        Settings(KEY, **settings)


def test_the_command_refuses_to_run_without_a_key():
    command = [sys.executable, "-m", "tidegate.standin", "--port=0"]
    env = os.environ | {"STANDIN_API_KEY": ""}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert result.stderr == "stand-in: the stand-in needs an API key; set STANDIN_API_KEY\n"
