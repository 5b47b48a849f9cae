"""The long-running programs."""

from pathlib import Path

import click

from tidegate.cli.running import log_to_stderr
from tidegate.cli.session import FILE, Session, with_session

keeper_config_option = click.option(
    "--config", type=FILE, default="keeper.yaml", show_default=True, help="The keeper's settings."
)


@click.command()
@keeper_config_option
@click.option("--dry-run", is_flag=True, help="Print what would be sent to the platform for each offer, and stop.")
@with_session
async def keeper(session: Session, config: Path, dry_run: bool) -> None:
    """Run a node for each of a provider's leases, and serve work on them."""
    from tidegate.files import read_file
    from tidegate.keeper.config import KeeperConfig
    from tidegate.keeper.dry_run import describe_starts
    from tidegate.keeper.program import run_keeper

    settings = read_file(config, KeeperConfig)
    if dry_run:
        click.echo(await describe_starts(session.chain, session.signer, session.deployment, settings))
        return
    log_to_stderr()
    await run_keeper(session.unattended_sender, session.deployment, settings)


@click.command()
@click.option("--config", type=FILE, help="The monitor's settings.")
@with_session
async def monitor(session: Session, config: Path | None) -> None:
    """Probe and attest every lease, and rebalance every pool."""
    from tidegate.files import read_file
    from tidegate.monitor.program import MonitorConfig, run_monitor

    log_to_stderr()
    settings = read_file(config, MonitorConfig) if config else MonitorConfig()
    await run_monitor(session.unattended_sender, session.deployment, settings)


@click.command()
@click.option("--config", type=FILE, help="The gateway's settings.")
@with_session
async def gateway(session: Session, config: Path | None) -> None:
    """Serve the OpenAI API to keys, and hold private prompts and answers."""
    from tidegate.files import read_file
    from tidegate.gateway.config import GatewayConfig
    from tidegate.gateway.program import run_gateway

    log_to_stderr()
    settings = read_file(config, GatewayConfig) if config else GatewayConfig()
    await run_gateway(session.unattended_sender, session.deployment, settings)


COMMANDS = [keeper, monitor, gateway]
