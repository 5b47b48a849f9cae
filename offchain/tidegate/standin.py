"""A stand-in for a model server, for demos and tests. It is not a model: it says so and echoes the prompt.

It speaks the OpenAI API and keeps a real server's habits: it loads for a while, has a few slots and a
context size, and takes time for each token. A prompt token is four bytes of text; an answer token is a word.
"""

import argparse
import asyncio
import base64
import hashlib
import hmac
import itertools
import json
import math
import os
import struct
import time
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import from_json

NOTICE = "[stand-in] This is not a real model."
DEFAULT_MAX_TOKENS = 16
EMBEDDING_SIZE = 16
MAX_BODY_BYTES = 8 * 2**20

Json = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    api_key: str = field(repr=False)
    model: str = "stand-in"
    slots: int = 8
    start_delay: float = 0.0
    seconds_per_token: float = 0.0
    context_size: int = 8192
    """The most tokens that one prompt and its answer may have together."""

    def __post_init__(self) -> None:
        if not self.api_key:
            raise ValueError("the stand-in needs an API key; set STANDIN_API_KEY")
        if self.slots < 1 or self.context_size < 1:
            raise ValueError("the slots and the context size must be at least 1")
        if not (0 <= self.start_delay < math.inf and 0 <= self.seconds_per_token < math.inf):
            raise ValueError("the start delay and the seconds per token must be finite and not negative")


class _ApiError(Exception):
    def __init__(self, message: str, status: int = 400, code: str | None = None, param: str | None = None):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.status = status
        self.body = {"error": {"message": f"stand-in: {message}", "type": kind, "param": param, "code": code}}


def _optional(body: Json, name: str, kind: type[T], default: T) -> T:
    value = body.get(name)
    if value is None:
        return default
    if type(value) is not kind:
        raise _ApiError(f"{name} must be of type {kind.__name__}", param=name)
    return value


def _content_text(content: object, param: str) -> str:
    match content:
        case str():
            return content
        case list() if all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            return " ".join(part["text"] for part in content)
    raise _ApiError("a message's content must be a string or a list of text parts", param=param)


def _message_texts(messages: object, param: str) -> list[str]:
    if not isinstance(messages, list) or not messages:
        raise _ApiError(f"{param} must be a list of at least one message", param=param)
    if not all(isinstance(message, dict) and isinstance(message.get("role"), str) for message in messages):
        raise _ApiError("each message must be an object with a role", param=param)
    return [_content_text("" if m.get("tool_calls") else m.get("content"), param) for m in messages]


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # a header that is not UTF-8 arrives with surrogates


def _count_tokens(texts: Iterable[str]) -> int:
    return sum(max(1, math.ceil(len(_bytes(text)) / 4)) for text in texts)


def _embed(text: str, encoding: str) -> list[float] | str:
    """A unit vector made from the text's hash: equal texts agree, and nearness means nothing."""
    raw = [byte - 127.5 for byte in hashlib.shake_128(_bytes(text)).digest(EMBEDDING_SIZE)]
    vector = [value / math.hypot(*raw) for value in raw]
    if encoding == "base64":
        return base64.b64encode(struct.pack(f"<{EMBEDDING_SIZE}f", *vector)).decode()
    return vector


@dataclass(frozen=True)
class _Job:
    prompt_tokens: int
    tokens: list[str]
    stream: bool
    include_usage: bool

    def usage(self, prompt_key: str, answer_key: str) -> Json:
        total = self.prompt_tokens + len(self.tokens)
        return {prompt_key: self.prompt_tokens, answer_key: len(self.tokens), "total_tokens": total}


class _EventStream(web.StreamResponse):
    def __init__(self) -> None:
        super().__init__(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
        self._sequence = itertools.count()

    async def send(self, data: Json) -> None:
        await self.write(f"data: {json.dumps(data)}\n\n".encode())

    async def send_named(self, name: str, **fields: object) -> None:
        data = {"type": name, "sequence_number": next(self._sequence), **fields}
        await self.write(f"event: {name}\ndata: {json.dumps(data)}\n\n".encode())


class _Server:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loaded_at = time.monotonic() + settings.start_delay
        self._slots = asyncio.Semaphore(settings.slots)
        self._busy_slots = 0
        self._tokens_generated = 0

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._admit(request)
            return await handler(request)
        except _ApiError as error:
            refusal = error
        except web.HTTPClientError as error:
            refusal = _ApiError(f"{request.method} {request.path}: {error.text}", error.status)
        except ConnectionError:
            refusal = _ApiError("the client went away", 499)
        return web.json_response(refusal.body, status=refusal.status)

    def _admit(self, request: web.Request) -> None:
        if time.monotonic() < self._loaded_at:
            raise _ApiError("loading model", 503, "model_loading")
        offered, expected = request.headers.get("Authorization", ""), f"Bearer {self._settings.api_key}"
        if request.path != "/health" and not hmac.compare_digest(_bytes(offered), _bytes(expected)):
            raise _ApiError("invalid API key", 401, "invalid_api_key")

    async def health(self, _: web.Request) -> web.Response:
        load = {"busy_slots": self._busy_slots, "tokens_generated": self._tokens_generated}
        return web.json_response({"status": "ok", "stand_in": True, **load})

    async def models(self, _: web.Request) -> web.Response:
        model = {"id": self._settings.model, "object": "model", "created": 0, "owned_by": "tidegate-stand-in"}
        return web.json_response({"object": "list", "data": [model]})

    async def chat(self, request: web.Request) -> web.StreamResponse:
        body = await self._read(request)
        limit = "max_tokens" if body.get("max_completion_tokens") is None else "max_completion_tokens"
        job = self._plan(body, _message_texts(body.get("messages"), "messages"), limit)
        if job.stream:
            deltas: list[Json] = [{"delta": {"content": token}} for token in job.tokens]
            deltas[0]["delta"]["role"] = "assistant"
            return await self._stream_choices(request, job, "chat.completion.chunk", [*deltas, {"delta": {}}])
        message = {"role": "assistant", "content": "".join(job.tokens)}
        return await self._answer_choice(request, job, "chat.completion", {"message": message})

    async def completions(self, request: web.Request) -> web.StreamResponse:
        body = await self._read(request)
        if not isinstance(body.get("prompt"), str):
            raise _ApiError("prompt must be one string", param="prompt")
        job = self._plan(body, [body["prompt"]], "max_tokens")
        if job.stream:
            pieces = [{"text": token} for token in (*job.tokens, "")]
            return await self._stream_choices(request, job, "text_completion", pieces)
        return await self._answer_choice(request, job, "text_completion", {"text": "".join(job.tokens)})

    async def responses(self, request: web.Request) -> web.StreamResponse:
        body = await self._read(request)
        given, instructions = body.get("input"), _optional(body, "instructions", str, "")
        texts = [given] if isinstance(given, str) else _message_texts(given, "input")
        job = self._plan(body, [instructions, *texts] if instructions else texts, "max_output_tokens")

        part = {"type": "output_text", "text": "".join(job.tokens), "annotations": []}
        item = {"id": f"msg-{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
        opened = self._envelope("response", "created_at") | {"status": "in_progress", "output": []}
        opened |= {"parallel_tool_calls": False, "tool_choice": "none", "tools": []}
        finished_item = item | {"status": "completed", "content": [part]}
        usage = job.usage("input_tokens", "output_tokens") | {
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        finished = opened | {"status": "completed", "output": [finished_item], "usage": usage}
        if not job.stream:
            await self._work(request, len(job.tokens))
            return web.json_response(finished)

        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        empty_item = item | {"status": "in_progress", "content": []}
        stream = _EventStream()
        await stream.prepare(request)
        await stream.send_named("response.created", response=opened)
        await stream.send_named("response.output_item.added", output_index=0, item=empty_item)
        await stream.send_named("response.content_part.added", **place, part=part | {"text": ""})
        async with self._generating(request, job.tokens) as tokens:
            async for token in tokens:
                await stream.send_named("response.output_text.delta", **place, delta=token, logprobs=[])
        await stream.send_named("response.output_text.done", **place, text=part["text"], logprobs=[])
        await stream.send_named("response.content_part.done", **place, part=part)
        await stream.send_named("response.output_item.done", output_index=0, item=finished_item)
        await stream.send_named("response.completed", response=finished)
        return stream

    async def embeddings(self, request: web.Request) -> web.Response:
        body = await self._read(request)
        texts: list[Any] = body["input"] if isinstance(body.get("input"), list) else [body.get("input")]
        if not texts or not all(isinstance(text, str) for text in texts):
            raise _ApiError("input must be a string or a list of at least one string", param="input")
        encoding = _optional(body, "encoding_format", str, "float")
        if encoding not in ("float", "base64"):
            raise _ApiError("encoding_format must be float or base64", param="encoding_format")
        prompt_tokens = _count_tokens(texts)
        self._check_context(prompt_tokens)
        await self._work(request, len(texts))
        data = [
            {"object": "embedding", "index": index, "embedding": _embed(text, encoding)}
            for index, text in enumerate(texts)
        ]
        usage = {"prompt_tokens": prompt_tokens, "total_tokens": prompt_tokens}
        return web.json_response(self._envelope("list") | {"data": data, "usage": usage})

    async def _read(self, request: web.Request) -> Json:
        try:
            # This parser bounds nesting. json.loads can crash once py_ecc has raised the recursion limit.
            body = from_json(await request.read())
        except ValueError:
            raise _ApiError("the body is not valid JSON") from None
        if not isinstance(body, dict):
            raise _ApiError("the body must be a JSON object")
        model = self._settings.model
        if _optional(body, "model", str, model) != model:
            raise _ApiError(f"this server has only the model {model!r}", 404, "model_not_found", "model")
        return body

    def _plan(self, body: Json, texts: list[str], limit_name: str) -> _Job:
        max_tokens = _optional(body, limit_name, int, DEFAULT_MAX_TOKENS)
        if max_tokens < 1:
            raise _ApiError(f"{limit_name} must be at least 1", param=limit_name)
        if _optional(body, "n", int, 1) != 1:
            raise _ApiError("n must be 1", param="n")
        prompt_tokens = _count_tokens(texts)
        self._check_context(prompt_tokens + max_tokens)
        words = itertools.chain(f"{NOTICE} You said: {texts[-1]}".split(), itertools.cycle(NOTICE.split()))
        first, *rest = itertools.islice(words, max_tokens)
        return _Job(
            prompt_tokens,
            [first, *(f" {word}" for word in rest)],
            _optional(body, "stream", bool, False),
            _optional(_optional(body, "stream_options", dict, {}), "include_usage", bool, False),
        )

    def _check_context(self, tokens: int) -> None:
        if tokens > self._settings.context_size:
            message = f"the request needs {tokens} tokens; the context size is {self._settings.context_size}"
            raise _ApiError(message, code="context_length_exceeded")

    def _envelope(self, kind: str, time_key: str = "created") -> Json:
        name = f"stand-in-{uuid.uuid4().hex}"
        return {"id": name, "object": kind, time_key: int(time.time()), "model": self._settings.model}

    @asynccontextmanager
    async def _generating(self, request: web.Request, tokens: Iterable[T]) -> AsyncIterator[AsyncIterator[T]]:
        """Hold a slot, and give out the tokens at the set pace for as long as the client stays."""

        async def paced() -> AsyncGenerator[T, None]:
            due = time.monotonic()
            for token in tokens:
                if request.transport is None or request.transport.is_closing():
                    raise ConnectionResetError
                due += self._settings.seconds_per_token  # a deadline, so that late wake-ups do not add up
                await asyncio.sleep(due - time.monotonic())
                self._tokens_generated += 1
                yield token

        async with self._slots, aclosing(paced()) as generated:
            self._busy_slots += 1
            try:
                yield generated
            finally:
                self._busy_slots -= 1

    async def _work(self, request: web.Request, token_count: int) -> None:
        async with self._generating(request, range(token_count)) as tokens:
            async for _ in tokens:
                pass

    async def _answer_choice(self, request: web.Request, job: _Job, kind: str, choice: Json) -> web.Response:
        await self._work(request, len(job.tokens))
        choices = [{"index": 0, "finish_reason": "length", **choice}]
        usage = job.usage("prompt_tokens", "completion_tokens")
        return web.json_response(self._envelope(kind) | {"choices": choices, "usage": usage})

    async def _stream_choices(
        self, request: web.Request, job: _Job, kind: str, choices: list[Json]
    ) -> web.StreamResponse:
        """`choices` has one entry for each token, then the one that closes the answer."""
        envelope, stream = self._envelope(kind), _EventStream()
        await stream.prepare(request)
        async with self._generating(request, choices[:-1]) as generated:
            async for choice in generated:
                await stream.send(envelope | {"choices": [{"index": 0, "finish_reason": None, **choice}]})
        await stream.send(envelope | {"choices": [{"index": 0, "finish_reason": "length", **choices[-1]}]})
        if job.include_usage:
            usage = job.usage("prompt_tokens", "completion_tokens")
            await stream.send(envelope | {"choices": [], "usage": usage})
        await stream.write(b"data: [DONE]\n\n")
        return stream


def create_app(settings: Settings) -> web.Application:
    """The stand-in as an aiohttp application. Its start delay counts from this call."""
    server = _Server(settings)
    app = web.Application(middlewares=[server.guard], client_max_size=MAX_BODY_BYTES)
    app.router.add_get("/health", server.health)
    app.router.add_get("/v1/models", server.models)
    app.router.add_post("/v1/chat/completions", server.chat)
    app.router.add_post("/v1/completions", server.completions)
    app.router.add_post("/v1/responses", server.responses)
    app.router.add_post("/v1/embeddings", server.embeddings)
    return app


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tidegate.standin", description=__doc__, epilog="STANDIN_API_KEY holds the API key."
    )
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True)
    for name in ("model", "slots", "start_delay", "seconds_per_token", "context_size"):
        default = getattr(Settings, name)
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=type(default), default=default, help="default: %(default)s")
    arguments = vars(parser.parse_args())
    host, port = arguments.pop("host"), arguments.pop("port")
    try:
        settings = Settings(os.environ.get("STANDIN_API_KEY", ""), **arguments)
        print(f"Tidegate's stand-in, not a real model, as {settings.model!r} on {host}:{port}", flush=True)
        web.run_app(create_app(settings), host=host, port=port, print=None, shutdown_timeout=0.1)
    except (ValueError, OverflowError, OSError) as error:
        parser.exit(2, f"stand-in: {error}\n")


if __name__ == "__main__":
    main()
