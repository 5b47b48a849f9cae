import json
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.offchain.drivers.fakes.containers import root_of
from tests.offchain.drivers.support import API_KEY, spec
from tidegate.drivers.relay import Relay
from tidegate.drivers.streams import BrokenStream, assemble
from tidegate.inference import CHAT, COMPLETIONS, EMBEDDINGS, RESPONSES
from tidegate.standin import Settings, create_app
from tidegate.web.outbound import UrlPolicy

HEADERS = {"Authorization": f"Bearer {API_KEY}"}
LOCAL = UrlPolicy(allow_http=True, allow_private=True)
CHAT_BODY = {"messages": [{"role": "user", "content": "潮 é"}], "max_tokens": 12}


@asynccontextmanager
async def relayed(app):
    relay = Relay(LOCAL, always_stream=True)
    await relay.open()
    try:
        async with TestServer(app) as server:
            yield root_of(server), relay.route(spec(1).tag, root_of(server))
    finally:
        await relay.close()


async def post(url, body, headers=HEADERS):
    async with aiohttp.request("POST", url, json=body, headers=headers) as reply:
        return reply.status, await reply.json()


def comparable(value):
    """Without what differs between any two answers."""
    if isinstance(value, dict):
        return {name: comparable(item) for name, item in value.items() if name not in ("id", "created", "created_at")}
    return [comparable(item) for item in value] if isinstance(value, list) else value


def events(*pieces, done=True):
    lines = [f"data: {json.dumps(piece)}\r\n\r\n" for piece in pieces]
    return "".join([": keep-alive\n\n", *lines, "data: [DONE]\n\n" if done else ""]).encode()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, CHAT_BODY),
        (COMPLETIONS, {"prompt": "hi", "max_tokens": 5}),
        (RESPONSES, {"input": "hi", "max_output_tokens": 5}),
        (EMBEDDINGS, {"input": "hi"}),
        (CHAT, {"messages": "not a list"}),
    ],
)
async def test_the_relayed_answer_equals_the_direct_one(path, body):
    async with relayed(create_app(Settings(API_KEY))) as (direct, relay):
        assert comparable(list(await post(relay + path, body))) == comparable(list(await post(direct + path, body)))


async def test_a_stream_passes_through_and_the_node_still_checks_the_key():
    async with relayed(create_app(Settings(API_KEY))) as (_, relay):
        async with aiohttp.request("POST", relay + CHAT, json=CHAT_BODY | {"stream": True}, headers=HEADERS) as reply:
            assert (reply.content_type, (await reply.text()).count("data: ")) == ("text/event-stream", 14)
        assert (await post(relay + CHAT, CHAT_BODY, {}))[0] == 401


async def test_a_stream_that_breaks_off_is_never_taken_for_an_answer():
    async def break_off(request):
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        await stream.write(events({"choices": []}, done=False))
        request.transport.close()
        return stream

    app = web.Application()
    app.router.add_post(CHAT, break_off)
    async with relayed(app) as (_, relay):
        assert (await post(relay + CHAT, CHAT_BODY))[0] == 502
        with pytest.raises(aiohttp.ClientError):
            await post_for_text(relay + CHAT, CHAT_BODY | {"stream": True})


async def post_for_text(url, body):
    async with aiohttp.request("POST", url, json=body) as reply:
        return await reply.text()


def test_choices_tool_calls_and_logprobs_are_put_together():
    def piece(index, delta, **rest):
        return {"object": "chat.completion.chunk", "choices": [{"index": index, "delta": delta, **rest}], "usage": None}

    call = {"index": 0, "id": "call-1", "type": "function", "function": {"name": "tide", "arguments": ""}}
    stream = events(
        piece(1, {"role": "assistant", "tool_calls": [call]}, finish_reason=None),
        piece(0, {"reasoning": "Hm", "content": "Hi"}, logprobs={"content": [{"token": "Hi"}]}),
        piece(1, {"tool_calls": [{"index": 0, "function": {"arguments": '{"port"'}}]}),
        piece(0, {"reasoning": "m", "content": "gh"}, logprobs={"content": [{"token": "gh"}]}, finish_reason="stop"),
        piece(
            1, {"tool_calls": [{"index": 0, "id": None, "function": {"arguments": ": 1}"}}]}, finish_reason="tool_calls"
        ),
        {"choices": [], "usage": {"total_tokens": 9}},
    )
    status, whole = assemble(CHAT, stream)
    first, second = whole["choices"]
    assert (status, whole["object"], whole["usage"]) == (200, "chat.completion", {"total_tokens": 9})
    assert first["message"] == {"role": "assistant", "content": "High", "reasoning": "Hmm"}
    assert first["logprobs"] == {"content": [{"token": "Hi"}, {"token": "gh"}]}
    assert (second["finish_reason"], second["message"]["content"]) == ("tool_calls", None)
    function = {"name": "tide", "arguments": '{"port": 1}'}
    assert second["message"]["tool_calls"] == [{"id": "call-1", "type": "function", "function": function}]


@pytest.mark.parametrize(("code", "status"), [(400, 400), ("overloaded", 500), (200, 500)])
def test_an_error_inside_a_stream_becomes_an_error_reply(code, status):
    assert assemble(CHAT, events({"choices": []}, {"error": {"code": code}})) == (status, {"error": {"code": code}})


@pytest.mark.parametrize(
    "stream",
    [
        events(),
        events({"choices": []}, done=False),
        events({"id": "no choices"}),
        events({"choices": [1]}),
        events({"choices": "text"}, {"choices": [{}]}),
        b"data: {\n\n",
    ],
)
def test_a_short_or_malformed_stream_is_refused(stream):
    with pytest.raises(BrokenStream):
        assemble(CHAT, stream)
