"""Whatever holds an account's key."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

from eth_account import Account
from eth_account.messages import encode_defunct

from tidegate.errors import TidegateError


class Signer(Protocol):
    @property
    def address(self) -> str: ...

    def sign_transaction(self, transaction: Mapping[str, Any]) -> bytes:
        """The signed transaction, ready to broadcast."""

    def sign_text(self, text: str) -> bytes:
        """An EIP-191 signature. The same text must always give the same one."""


class KeySigner:
    """A private key in memory."""

    def __init__(self, private_key: str | bytes) -> None:
        try:
            self._account = Account.from_key(private_key.strip() if isinstance(private_key, str) else private_key)
        except ValueError:
            raise TidegateError("a private key is 64 hex digits, with or without 0x") from None
        self.address: str = self._account.address

    def sign_transaction(self, transaction: Mapping[str, Any]) -> bytes:
        return bytes(self._account.sign_transaction(dict(transaction)).raw_transaction)

    def sign_text(self, text: str) -> bytes:
        return bytes(self._account.sign_message(encode_defunct(text=text)).signature)


def keystore_signer(alias: str, passphrase: Callable[[], str]) -> KeySigner:
    """An account from `ape accounts generate` or `import`. Ape itself need not be installed."""
    folder = Path(os.environ.get("APE_DATA_FOLDER") or "~/.ape", "accounts").expanduser()
    keystores = {path.stem: path for path in folder.glob("*.json")}
    if alias not in keystores:
        raise TidegateError(f"no such Ape account; {folder} has {', '.join(sorted(keystores)) or 'none'}")
    try:
        return KeySigner(Account.decrypt(keystores[alias].read_text("utf-8"), passphrase()))
    except (ValueError, KeyError, OSError):
        raise TidegateError(f"can't unlock the account {alias}; is the passphrase right?") from None


def recover_signer(text: str, signature: bytes) -> str | None:
    """Who signed `text`, or None if the signature is malformed."""
    try:
        return str(Account.recover_message(encode_defunct(text=text), signature=signature))
    except Exception:  # eth-account and its back ends share no base class for a bad signature
        return None
