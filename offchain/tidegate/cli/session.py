"""The options that say which deployment a command acts on, through which endpoint, and as whom."""

import functools
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tidegate.cli.running import run
from tidegate.errors import TidegateError

if TYPE_CHECKING:
    from tidegate.chain.deployment import Deployment
    from tidegate.chain.rpc import Chain
    from tidegate.chain.sender import Sender

FILE = click.Path(dir_okay=False, path_type=Path)

deployment_option = click.option(
    "--deployment",
    type=FILE,
    default="deployment.json",
    envvar="TIDEGATE_DEPLOYMENT",
    show_default=True,
    show_envvar=True,
    help="The file that `ape run deploy` wrote.",
)
model_option = click.option("--model", help="Which pool, if the deployment has several.")
yes_option = click.option("--yes", is_flag=True, help="Spend without asking.")


@dataclass
class Session:
    chain: "Chain"
    deployment: "Deployment"
    key_file: Path | None

    @cached_property
    def sender(self) -> "Sender":
        """The key never comes from the command line, where other users of the machine could read it."""
        from tidegate.chain.sender import Sender
        from tidegate.chain.signer import KeySigner

        try:
            key = self.key_file.read_text("utf-8-sig") if self.key_file else os.environ.get("TIDEGATE_PRIVATE_KEY")
        except (OSError, UnicodeError):
            raise TidegateError("the file given as --key-file can't be read as text") from None
        if not key:
            raise TidegateError("this needs a key: set TIDEGATE_PRIVATE_KEY, or give --key-file")
        return Sender(self.chain, KeySigner(key))

    def confirm(self, action: str, amount: int, yes: bool) -> None:
        if not yes:
            click.confirm(f"{action} {self.deployment.currency.format(amount)}?", abort=True, err=True)


def with_session(command: Callable[..., Awaitable[None]]) -> Callable[..., None]:
    """Adds the shared options to an async command, which gets a `Session` as its first argument."""

    @deployment_option
    @click.option(
        "--rpc",
        default="http://127.0.0.1:8545",
        envvar="TIDEGATE_RPC_URL",
        show_default=True,
        show_envvar=True,
        help="The chain's JSON-RPC endpoint.",
    )
    @click.option("--key-file", type=FILE, help="Holds the private key.  [default: TIDEGATE_PRIVATE_KEY]")
    @functools.wraps(command)
    def connected(deployment: Path, rpc: str, key_file: Path | None, **options: Any) -> None:
        async def work() -> None:
            from tidegate.chain.deployment import Deployment

            loaded = Deployment.load(deployment)

            from tidegate.chain.rpc import connect

            async with connect(rpc, loaded.chain_id) as chain:
                await command(Session(chain, loaded, key_file), **options)

        run(work())

    return connected
