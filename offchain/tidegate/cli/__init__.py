"""The `tidegate` command. Each subcommand imports what it needs when it runs, which keeps `--help` quick."""

import click

from tidegate.cli import backtest, batch, keys, local, platforms, pool, programs, requests, status


@click.group(
    commands=[
        *programs.COMMANDS,
        *local.COMMANDS,
        *status.COMMANDS,
        *pool.COMMANDS,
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
