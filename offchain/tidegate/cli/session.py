"""The options that say which deployment a command acts on, through which endpoint, and as whom."""

import functools
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tidegate.cli.output import ask_first, ask_passphrase, format_money
from tidegate.cli.running import run
from tidegate.errors import TidegateError

if TYPE_CHECKING:
    from tidegate.chain.deployment import Deployment
    from tidegate.chain.rpc import Chain
    from tidegate.chain.sender import Sender
    from tidegate.chain.signer import Signer
    from tidegate.client import AsyncClient

FILE = click.Path(dir_okay=False, path_type=Path)

deployment_option = click.option(
    "--deployment",
    type=FILE,
    default="deployment.json",
    envvar="TIDEGATE_DEPLOYMENT",
    show_default=True,
    show_envvar=True,
    help="The file that `deploy` writes.",
)
rpc_option = click.option(
    "--rpc",
    default="http://127.0.0.1:8545",
    envvar="TIDEGATE_RPC_URL",
    show_default=True,
    show_envvar=True,
    help="The chain's JSON-RPC URLs, separated by commas.",
)
account_option = click.option(
    "--account", envvar="TIDEGATE_ACCOUNT", help="An Ape account's alias.  [default: TIDEGATE_PRIVATE_KEY]"
)
model_option = click.option("--model", help="Which pool, if the deployment has several.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("--yes", is_flag=True, help="Spend without asking.")
max_fee_option = click.option("--max-fee", metavar="AMOUNT", help="Pay nothing if the fee is above this.")


class _Address(click.ParamType):
    name = "address"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        from tidegate.addresses import checked_address

        try:
            return checked_address(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


ADDRESS = _Address()
address_option = click.option("--address", type=ADDRESS, help="Whose.  [default: your own]")


def load_signer(account: str | None) -> "Signer":
    """The key never comes from the command line, where other users of the machine could read it."""
    from tidegate.chain.signer import KeySigner, keystore_signer

    if account:
        return keystore_signer(account, lambda: os.environ.get("TIDEGATE_PASSPHRASE") or ask_passphrase())
    if key := os.environ.get("TIDEGATE_PRIVATE_KEY"):
        return KeySigner(key)
    raise TidegateError("this needs a key: name an Ape account with --account, or set TIDEGATE_PRIVATE_KEY")


@dataclass
class Session:
    chain: "Chain"
    deployment: "Deployment"
    account: str | None

    @cached_property
    def signer(self) -> "Signer":
        return load_signer(self.account)

    def whose(self, address: str | None) -> str:
        """For commands that only read, and so need no key when they are given an address."""
        return address or self.signer.address

    @cached_property
    def sender(self) -> "Sender":
        from tidegate.chain.sender import Sender

        return Sender(self.chain, self.signer)

    @cached_property
    def unattended_sender(self) -> "Sender":
        from tidegate.chain.sender import Sender

        return Sender(self.chain, self.signer, unattended=True)

    @asynccontextmanager
    async def client(self, model: str | None) -> AsyncIterator["AsyncClient"]:
        import aiohttp

        from tidegate.client import AsyncClient

        async with aiohttp.ClientSession() as http:
            yield AsyncClient(self.sender, self.deployment, http, model)

    def confirm(self, action: str, amount: int, yes: bool) -> None:
        if not yes:
            ask_first(f"{action} {format_money(amount, self.deployment.currency)}?")

    async def agree_fee(
        self, action: str, quote: Callable[[], Awaitable[int]], yes: bool, max_fee: str | None
    ) -> int | None:
        """The most that may be paid, if there is a limit. The price can change while the question is open."""
        limit = None if max_fee is None else self.deployment.currency.parse(max_fee)
        if yes:
            return limit
        fee = await quote()
        if limit is not None and fee > limit:
            raise TidegateError(f"the fee is {format_money(fee, self.deployment.currency)}, which is above --max-fee")
        self.confirm(action, fee, yes)
        return fee


def with_session(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Adds the shared options to an async command, which gets a `Session` as its first argument."""

    @deployment_option
    @rpc_option
    @account_option
    @functools.wraps(command)
    def connected(deployment: Path, rpc: str, account: str | None, **options: Any) -> None:
        # Python passes on bytes that it can't decode as surrogates, which nothing later can encode.
        if any(isinstance(text, str) and re.search("[\ud800-\udfff]", text) for text in options.values()):
            raise click.ClickException("an argument is not UTF-8 text; convert it, or set your locale to UTF-8")
        if not os.path.exists(deployment):  # noqa: PTH110 - Path.exists raises for a folder that can't be read
            raise click.ClickException(f"can't read {deployment}; name the pool's deployment file with --deployment")

        async def work() -> None:
            from tidegate.chain.deployment import Deployment

            loaded = Deployment.load(deployment)

            from tidegate.chain.rpc import connect
            from tidegate.cli.remedies import with_remedies

            async with connect(rpc, loaded) as chain:
                with with_remedies(loaded.currency):
                    await command(Session(chain, loaded, account), **options)

        run(work())

    return connected
