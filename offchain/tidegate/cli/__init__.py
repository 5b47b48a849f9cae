"""The `tidegate` command. Each subcommand imports what it needs when it runs, which keeps `--help` quick."""

import click

from tidegate.cli import (
    admin,
    backtest,
    batch,
    deploy,
    join,
    keys,
    local,
    offers,
    platforms,
    pool,
    programs,
    provider,
    requests,
    settings,
    solo,
    status,
)


@click.group(
    commands=[
        *programs.COMMANDS,
        *local.COMMANDS,
        *status.COMMANDS,
        *pool.COMMANDS,
        *settings.COMMANDS,
        *admin.COMMANDS,
        *provider.COMMANDS,
        *offers.COMMANDS,
        *deploy.COMMANDS,
        *solo.COMMANDS,
        *join.COMMANDS,
        *requests.COMMANDS,
        *batch.COMMANDS,
        *keys.COMMANDS,
        *platforms.COMMANDS,
        *backtest.COMMANDS,
    ]
)
@click.version_option(package_name="tidegate")
def main() -> None:
    """Autoscaling for decentralized AI inference, decided on an EVM chain."""
