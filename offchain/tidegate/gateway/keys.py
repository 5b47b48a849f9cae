"""API keys. Each names a payment channel, and holds the secret whose hash that channel stores."""

import hashlib
import re
import secrets
from typing import NamedTuple, Self

from tidegate.chain.deployment import Deployment
from tidegate.chain.sender import Sender

_FORMAT = re.compile(r"tg-([0-9]{1,18})-([0-9a-f]{64})")


class ApiKey(NamedTuple):
    channel: int
    secret: bytes

    @classmethod
    def parse(cls, text: str) -> Self | None:
        match = _FORMAT.fullmatch(text)
        return cls(int(match[1]), bytes.fromhex(match[2])) if match else None

    @property
    def text(self) -> str:
        return f"tg-{self.channel}-{self.secret.hex()}"

    @property
    def secret_hash(self) -> bytes:
        return hashlib.sha256(self.secret).digest()

    def __repr__(self) -> str:
        return f"ApiKey(channel={self.channel})"


async def open_key(
    sender: Sender, deployment: Deployment, gateway: str, amount: int, lifetime: int, owner: str | None = None
) -> ApiKey:
    """Deposit `amount` with the gateway whose address is `gateway`. What is left goes back to `owner`."""
    key, channels = ApiKey(0, secrets.token_bytes(32)), deployment.channels
    call = channels.open(owner or sender.address, gateway, key.secret_hash, lifetime, amount)
    receipt = await sender.pay(deployment, call, amount)
    return key._replace(channel=receipt.events(channels, "Opened")[0]["channel"])
