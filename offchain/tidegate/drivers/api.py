"""Calls to a platform's JSON API: the time-outs, retries and errors that all HTTP drivers share."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar
from urllib.parse import quote

import aiohttp
from pydantic import AfterValidator, BaseModel, ConfigDict, HttpUrl, ValidationError
from pydantic_core import from_json
from yarl import URL

from tidegate.drivers.credentials import is_loopback, scrub
from tidegate.drivers.protocol import DriverError
from tidegate.files import describe_faults
from tidegate.retrying import retrying
from tidegate.web.outbound import ReplyTooLarge, read_limited

CALL_SECONDS = 60
CONNECT_SECONDS = 5
MAX_REPLY_BYTES = 16 * 2**20
_MESSAGE_CHARACTERS = 400


class CallFailed(DriverError):
    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Refused(CallFailed):
    """The platform said no, and would say so again."""


class Unanswered(CallFailed):
    """No usable answer came. The call may have taken effect all the same."""


def failure(message: str, status: int, code: str = "") -> CallFailed:
    kind = Unanswered if status in (408, 429) or status >= 500 else Refused
    return kind(" ".join(message.split())[:_MESSAGE_CHARACTERS], status, code)


def _bare(url: HttpUrl) -> HttpUrl:
    if url.username or url.password or url.query is not None or url.fragment is not None:
        raise ValueError("a URL here has no credentials, query or fragment")
    return url


def is_exposed(url: HttpUrl) -> bool:
    """Whether what is sent there crosses a network without TLS."""
    return url.scheme == "http" and not is_loopback(url.host or "")


def _protected(url: HttpUrl) -> HttpUrl:
    if is_exposed(url):
        raise ValueError("credentials go only to an https URL")
    return url


BareUrl = Annotated[HttpUrl, AfterValidator(_bare)]
ApiUrl = Annotated[BareUrl, AfterValidator(_protected)]


class Reply(BaseModel):
    """The part of a platform's reply that a driver reads."""

    model_config = ConfigDict(extra="ignore", frozen=True, hide_input_in_errors=True)


Shape = TypeVar("Shape", bound=Reply)


@dataclass(frozen=True)
class Request:
    """A call in the one form in which it is both signed and sent."""

    method: str
    path: str
    query: str
    body: bytes

    @classmethod
    def build(cls, method: str, path: str, query: Mapping[str, object] | None = None, body: object = None) -> "Request":
        pairs = sorted((query or {}).items())
        encoded = "&".join(f"{quote(name, safe='')}={quote(str(value), safe='')}" for name, value in pairs)
        text = "" if body is None else json.dumps(body, sort_keys=True, separators=(",", ":"))
        return cls(method, path, encoded, text.encode())


class PlatformApi:
    """`authorize` gives each attempt its headers. No error quotes any of `secrets`."""

    def __init__(
        self,
        name: str,
        url: HttpUrl,
        authorize: Callable[[Request], Mapping[str, str]],
        secrets: Sequence[str] = (),
        seconds: float = CALL_SECONDS,
        attempts: int = 4,
    ) -> None:
        self.url = str(url).rstrip("/")
        self._name, self._authorize, self._secrets = name, authorize, secrets
        self._timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)
        self._attempts = attempts
        self._session: aiohttp.ClientSession | None = None

    async def call(
        self,
        shape: type[Shape],
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: object = None,
        *,
        once: bool = False,
        hide: Sequence[str] = (),
    ) -> Shape:
        """Set `once` for a call that is not safe to repeat. `hide` names further secrets in the body."""
        request = Request.build(method, path, query, body)
        attempt = retrying(Unanswered, attempts=1 if once else self._attempts)
        reply: Shape = await attempt(self._attempt, shape, request, [*self._secrets, *hide])
        return reply

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _attempt(self, shape: type[Shape], request: Request, secrets: Sequence[str]) -> Shape:
        self._session = self._session or aiohttp.ClientSession(timeout=self._timeout)
        call = f"{request.method} {request.path}"
        url = URL(f"{self.url}{request.path}{'?' if request.query else ''}{request.query}", encoded=True)
        headers = {**self._authorize(request), **({"Content-Type": "application/json"} if request.body else {})}
        try:
            # A redirect would carry the credentials elsewhere.
            async with self._session.request(
                request.method, url, data=request.body or None, headers=headers, allow_redirects=False
            ) as response:
                data = await read_limited(response, MAX_REPLY_BYTES)
        except (aiohttp.ClientError, TimeoutError, ReplyTooLarge) as error:
            raise Unanswered(f"{self._name} gave no answer to {call} ({type(error).__name__})") from None
        if response.status >= 300:
            code, message = _read_error(data)
            message = scrub(f"{self._name} answered {call} with HTTP {response.status}: {message or code}", secrets)
            raise failure(message, response.status, code)
        try:
            return shape.model_validate_json(data or b"{}")
        except ValidationError as error:
            faults = scrub(describe_faults(error), secrets)[:_MESSAGE_CHARACTERS]
            raise Unanswered(f"{self._name} gave an unexpected answer to {call}: {faults}") from None


def _read_error(data: bytes) -> tuple[str, str]:
    """The code and the message, whether they lie at the top or under `error`."""
    try:
        body = from_json(data)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        return "", "the reply is no JSON object"
    fields = body["error"] if isinstance(body.get("error"), dict) else body
    return str(fields.get("code") or ""), str(fields.get("message") or "")
