"""The commands behind `ape run`. They take Ape's network and accounts in place of a URL and a key."""

from pathlib import Path

import click
from ape.cli import ConnectedProviderCommand

from tidegate.chain.abi import Call
from tidegate.chain.ape_account import ApeSigner, connected_url, is_local
from tidegate.chain.deploy import deploy as deploy_contracts
from tidegate.chain.deployment import Deployment
from tidegate.chain.rpc import connect
from tidegate.chain.sender import Receipt, Sender
from tidegate.cli.logs import log_to_stderr
from tidegate.cli.programs import keeper_config_option
from tidegate.cli.running import run
from tidegate.cli.session import FILE, deployment_option
from tidegate.errors import TidegateError
from tidegate.files import read_file
from tidegate.keeper.config import KeeperConfig
from tidegate.keeper.program import run_keeper
from tidegate.settings import PoolSettings, Settings

account_option = click.option("--account", help="An Ape account's alias.  [default: a test account, if local]")


@click.command(cls=ConnectedProviderCommand)
@click.option("--settings", "settings_file", type=FILE, help="YAML.  [default: a stand-in pool, if local]")
@deployment_option
@account_option
def deploy(settings_file: Path | None, deployment: Path, account: str | None) -> None:
    """Deploy the contracts, and write the deployment file."""

    def report(call: Call, receipt: Receipt) -> None:
        click.echo(f"{call.label}: {receipt.gas_used:,} gas")

    async def work() -> None:
        if settings_file is None and not is_local():
            raise TidegateError("name the settings file with --settings")
        stand_in = Settings(pools=[PoolSettings(model="stand-in")])
        settings = read_file(settings_file, Settings) if settings_file else stand_in
        Deployment.require_writable(deployment)
        async with connect(connected_url()) as chain:
            result = await deploy_contracts(Sender(chain, ApeSigner.load(account)), settings, report)
        result.save(deployment)
        click.echo(f"Wrote {deployment}.")

    run(work())


@click.command(cls=ConnectedProviderCommand)
@keeper_config_option
@deployment_option
@account_option
def keeper(config: Path, deployment: Path, account: str | None) -> None:
    """Run a keeper that signs with an Ape account."""

    async def work() -> None:
        loaded, settings = Deployment.load(deployment), read_file(config, KeeperConfig)
        async with connect(connected_url(), loaded) as chain:
            await run_keeper(Sender(chain, ApeSigner.load(account, unattended=True), unattended=True), loaded, settings)

    log_to_stderr()
    run(work())
