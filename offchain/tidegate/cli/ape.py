"""The commands behind `ape run`. They take Ape's network and accounts in place of a URL and a key."""

from pathlib import Path
from typing import Any

import click
from ape.cli import ConnectedProviderCommand

from tidegate.chain.ape_account import ApeSigner, connected_url
from tidegate.chain.deployment import Deployment
from tidegate.chain.rpc import connect
from tidegate.chain.sender import Sender
from tidegate.chain.verification import publish_sources, require_explorer
from tidegate.cli.deploy import deploy_options, roll_out
from tidegate.cli.programs import keeper_config_option, observation_options, observing
from tidegate.cli.running import run
from tidegate.cli.session import deployment_option
from tidegate.files import read_file
from tidegate.keeper.config import KeeperConfig
from tidegate.keeper.program import run_keeper

account_option = click.option("--account", help="An Ape account's alias.  [default: a test account, if local]")


@click.command(cls=ConnectedProviderCommand)
@deploy_options
@account_option
@click.option("--verify", "verifying", is_flag=True, help="Publish the sources on the network's explorer.")
def deploy(account: str | None, verifying: bool, **options: Any) -> None:
    """Deploy the contracts, and write the deployment file. Run it again to resume."""

    async def work() -> None:
        if verifying:
            require_explorer()
        if (result := await roll_out(connected_url(), lambda: ApeSigner.load(account), **options)) and verifying:
            _publish(result)

    run(work())


@click.command(cls=ConnectedProviderCommand)
@deployment_option
def verify(deployment: Path) -> None:
    """Publish a deployment's sources on the network's explorer."""

    async def work() -> None:
        _publish(Deployment.load(deployment))

    run(work())


def _publish(deployment: Deployment) -> None:
    for contract in publish_sources(deployment):
        click.echo(f"Verified {contract.artifact.name} at {contract.address}.")


@click.command(cls=ConnectedProviderCommand)
@keeper_config_option
@deployment_option
@account_option
@observation_options
def keeper(config: Path, deployment: Path, account: str | None, **observation: Any) -> None:
    """Run a keeper that signs with an Ape account."""

    async def work() -> None:
        loaded, settings = Deployment.load(deployment), read_file(config, KeeperConfig)
        async with connect(connected_url(), loaded) as chain:
            sender = Sender(chain, ApeSigner.load(account, unattended=True), unattended=True)
            async with observing(**observation, source=(chain, loaded), account=sender.address):
                await run_keeper(sender, loaded, settings)

    run(work())
