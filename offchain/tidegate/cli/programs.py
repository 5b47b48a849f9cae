"""The long-running programs."""

import functools
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from tidegate.cli.logs import log_format_option, log_to_stderr
from tidegate.cli.session import FILE, Session, with_session

if TYPE_CHECKING:
    from tidegate.chain.deployment import Deployment
    from tidegate.chain.rpc import Chain

keeper_config_option = click.option(
    "--config", type=FILE, default="keeper.yaml", show_default=True, help="The keeper's settings."
)

T = TypeVar("T")
Program = Callable[..., Awaitable[None]]


def observation_options(command: Callable[..., T]) -> Callable[..., T]:
    port = click.option("--metrics-port", type=click.IntRange(1, 65535), help="Serve /health and /metrics here.")
    host = click.option("--metrics-host", default="127.0.0.1", show_default=True)
    return log_format_option(port(host(command)))


def observing(
    log_format: str,
    metrics_host: str,
    metrics_port: int | None,
    source: "tuple[Chain, Deployment] | None" = None,
    account: str | None = None,
) -> AbstractAsyncContextManager[None]:
    """Gives a program its log, and its health and metrics endpoints."""
    log_to_stderr(log_format)
    if metrics_port is None:
        return nullcontext()

    from tidegate.status.metrics import serving_metrics

    return serving_metrics(metrics_host, metrics_port, source, account)


def long_running(signs: bool = True) -> Callable[[Program], Program]:
    """`observing`, for a command below `with_session`."""

    def decorate(program: Program) -> Program:
        @observation_options
        @functools.wraps(program)
        async def observed(
            session: Session, log_format: str, metrics_port: int | None, metrics_host: str, **options: Any
        ) -> None:
            account = session.signer.address if signs and metrics_port else None
            async with observing(log_format, metrics_host, metrics_port, (session.chain, session.deployment), account):
                await program(session, **options)

        return observed

    return decorate


@click.command()
@keeper_config_option
@click.option("--dry-run", is_flag=True, help="Print what would be sent to the platform for each offer, and stop.")
@with_session
@long_running()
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
    await run_keeper(session.unattended_sender, session.deployment, settings)


@click.command()
@click.option("--config", type=FILE, help="The monitor's settings.")
@with_session
@long_running()
async def monitor(session: Session, config: Path | None) -> None:
    """Probe and attest every lease, and rebalance every pool."""
    from tidegate.files import read_file
    from tidegate.monitor.program import MonitorConfig, run_monitor

    settings = read_file(config, MonitorConfig) if config else MonitorConfig()
    await run_monitor(session.unattended_sender, session.deployment, settings)


@click.command()
@click.option("--config", type=FILE, help="The gateway's settings.")
@with_session
@long_running()
async def gateway(session: Session, config: Path | None) -> None:
    """Serve the OpenAI API to keys, and hold private prompts and answers."""
    from tidegate.files import read_file
    from tidegate.gateway.config import GatewayConfig
    from tidegate.gateway.program import run_gateway

    settings = read_file(config, GatewayConfig) if config else GatewayConfig()
    await run_gateway(session.unattended_sender, session.deployment, settings)


COMMANDS = [keeper, monitor, gateway]
