"""Lets an Ape account sign for Tidegate, so that `ape run` works with keystores and hardware wallets."""

from collections.abc import Mapping
from typing import Any

from ape import accounts, networks
from ape.api import AccountAPI
from eth_account.messages import encode_defunct

from tidegate.chain.profiles import LOCAL_CHAIN_IDS
from tidegate.errors import TidegateError


class ApeSigner:
    def __init__(self, account: AccountAPI) -> None:
        self._account = account
        self.address: str = account.address

    @classmethod
    def load(cls, alias: str | None, unattended: bool = False) -> "ApeSigner":
        """The account named `alias`. On a local network it may be left out, for the first test account."""
        if alias is None:
            if not is_local():
                raise TidegateError("name the account with --account; `ape accounts list` shows them")
            return cls(accounts.test_accounts[0])
        try:
            account = accounts.load(alias)
        except (KeyError, ValueError):
            # The alias is not repeated, since it may be a key given by mistake.
            raise TidegateError("no such Ape account; `ape accounts list` shows them") from None
        if unattended and hasattr(account, "set_autosign"):
            account.set_autosign(True)
        return cls(account)

    def sign_transaction(self, transaction: Mapping[str, Any]) -> bytes:
        unsigned = networks.provider.network.ecosystem.create_transaction(**transaction, sender=self.address)
        signed = self._account.sign_transaction(unsigned)
        if signed is None:
            raise TidegateError("the transaction was not signed")
        return bytes(signed.serialize_transaction())

    def sign_text(self, text: str) -> bytes:
        signature = self._account.sign_message(encode_defunct(text=text))
        if signature is None:
            raise TidegateError("the message was not signed")
        return bytes(signature.encode_rsv())


def is_local() -> bool:
    """Whether Ape is connected to a throwaway chain, its own or one that was started apart."""
    return networks.provider.chain_id in LOCAL_CHAIN_IDS


def connected_url() -> str:
    """The HTTP endpoint of the network that Ape has connected to."""
    url = networks.provider.http_uri
    if not url:
        raise TidegateError("this network's provider has no HTTP endpoint; choose another with --network")
    return str(url)
