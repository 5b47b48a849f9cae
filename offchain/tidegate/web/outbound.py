"""Calls to URLs that providers chose. They must not lead into the caller's own network."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from tidegate.chain.deployment import Deployment
from tidegate.errors import TidegateError
from tidegate.files import Section
from tidegate.web.tokens import TokenIssuer, keeper_audience

CLOSE_SECONDS = 1
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class UnsafeUrl(TidegateError):
    pass


class ReplyTooLarge(TidegateError):
    pass


def is_public(host: str) -> bool:
    """Whether an IP address belongs to the open internet."""
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address):
        embedded = ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        address = embedded or address.ipv4_mapped or address.sixtofour or address
    return address.is_global and not address.is_multicast and not address.is_reserved


@dataclass(frozen=True)
class UrlPolicy:
    allow_http: bool = False
    allow_private: bool = False

    def check(self, text: str) -> URL:
        """Judge what can be judged without a look-up. Names are judged as they resolve."""
        try:
            url = URL(text)
        except ValueError:
            raise UnsafeUrl(f"{text!r} is not a URL") from None
        if url.scheme not in (("https", "http") if self.allow_http else ("https",)) or not url.raw_host:
            raise UnsafeUrl(f"{text!r} is not an HTTPS URL")
        if url.user is not None or url.password is not None or url.query_string or url.fragment:
            raise UnsafeUrl(f"{text!r} has a user, a query or a fragment")
        # aiohttp skips its resolver for any host of digits and dots, such as 2130706433.
        if ":" in url.raw_host or url.raw_host.replace(".", "").isdigit():
            self.check_address(url.raw_host)
        return url

    def check_address(self, host: str) -> None:
        try:
            if self.allow_private or is_public(host):
                return
        except ValueError:
            pass
        raise UnsafeUrl(f"{host} is not a public address")


class KeeperUrlSettings(Section):
    """Of a program that calls keepers."""

    allow_http: bool = False
    allow_private_addresses: bool = False

    def url_policy(self, chain_is_local: bool) -> UrlPolicy:
        return UrlPolicy(self.allow_http or chain_is_local, self.allow_private_addresses or chain_is_local)


class GuardedResolver(aiohttp.ThreadedResolver):
    """Judges the very addresses that will be dialled, so a name can't change between check and use."""

    def __init__(self, policy: UrlPolicy) -> None:
        super().__init__()
        self._policy = policy

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        results = await super().resolve(host, port, family)
        for result in results:
            self._policy.check_address(result["host"])
        return results


class Connector(aiohttp.TCPConnector):
    """aiohttp's own waits, as it closes, until each connection has sent all that it holds. A peer that has stopped
    reading would keep the program from ever exiting."""

    async def close(self, *, abort_ssl: bool = False) -> None:
        await asyncio.wait([asyncio.create_task(super().close(abort_ssl=abort_ssl))], timeout=CLOSE_SECONDS)


def guarded_session(policy: UrlPolicy) -> aiohttp.ClientSession:
    """Its callers set the time limits, and check each URL with the same policy first."""
    return aiohttp.ClientSession(
        connector=Connector(limit=0, resolver=GuardedResolver(policy)),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=10),
        auto_decompress=False,
        skip_auto_headers=["Accept-Encoding"],
    )


class KeeperCaller:
    """How a monitor or a gateway reaches the node behind a lease."""

    def __init__(self, deployment: Deployment, tokens: TokenIssuer, policy: UrlPolicy) -> None:
        self._deployment, self._tokens, self._policy = deployment, tokens, policy
        self._session = guarded_session(policy)

    @asynccontextmanager
    async def post(
        self, offer: Any, lease: int, path: str, body: bytes, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Send an OpenAI request to a lease of `offer`. A redirect comes back as it is."""
        url = _url_under(self._policy, offer.url, f"/pools/{offer.pool}/leases/{lease}{path}")
        signed = self._tokens.headers(keeper_audience(self._deployment, offer.provider))
        all_headers = {"Content-Type": "application/json", **signed, **(headers or {})}
        async with self._session.post(url, data=body, headers=all_headers, allow_redirects=False) as response:
            yield response

    async def aclose(self) -> None:
        await self._session.close()


@lru_cache(maxsize=4096)
def _url_under(policy: UrlPolicy, text: str, path: str) -> URL:
    root = policy.check(text)
    return root.with_path(root.path.rstrip("/") + path)


async def read_limited(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    async for piece in response.content.iter_any():
        body += piece
        if len(body) > limit:
            raise ReplyTooLarge(f"the reply is larger than {limit:,} bytes")
    return bytes(body)
