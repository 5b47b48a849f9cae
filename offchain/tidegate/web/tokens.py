"""Short-lived bearer tokens, signed with a chain key and good at one server only."""

import time
from collections.abc import Collection
from functools import lru_cache

from aiohttp import web

from tidegate.chain.deployment import Deployment
from tidegate.chain.signer import Signer, recover_signer
from tidegate.web.serving import ApiError

LIFETIME_SECONDS = 600
"""A token is replaced halfway through, which leaves five minutes for clocks to differ either way."""

_recover = lru_cache(maxsize=4096)(recover_signer)


def keeper_audience(deployment: Deployment, provider: str) -> str:
    return f"the keeper of {provider} in {deployment.registry_address} on chain {deployment.chain_id}"


def gateway_audience(url: str) -> str:
    return f"the gateway at {url.rstrip('/')}"


class TokenIssuer:
    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self._tokens: dict[str, tuple[int, str]] = {}

    def headers(self, audience: str) -> dict[str, str]:
        expires, token = self._tokens.get(audience, (0, ""))
        if expires - time.time() < LIFETIME_SECONDS / 2:
            expires = int(time.time()) + LIFETIME_SECONDS
            signature = self._signer.sign_text(_statement(audience, expires))
            token = f"{self._signer.address}.{expires}.{signature.hex()}"
            self._tokens[audience] = (expires, token)
        return {"Authorization": f"Bearer {token}"}


def authenticate(request: web.Request, audiences: Collection[str]) -> str:
    """The address that signed the request's token for one of `audiences`."""
    try:
        address, expiry, signed = request.headers.get("Authorization", "").removeprefix("Bearer ").split(".")
        expires, signature = int(expiry), bytes.fromhex(signed)
    except ValueError:
        raise ApiError(401, "this needs a token signed with a chain key") from None
    if not time.time() < expires < time.time() + LIFETIME_SECONDS * 1.5:
        raise ApiError(401, "the token is out of date; check both machines' clocks")
    if not any(_recover(_statement(audience, expires), signature) == address for audience in audiences):
        raise ApiError(401, "the token was not signed for this server")
    return address


def _statement(audience: str, expires: int) -> str:
    return f"Tidegate: sign in to {audience} until {expires}"
