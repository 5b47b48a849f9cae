"""Commands for a node operator's set-up and devices."""

from pathlib import Path
from typing import Any

import click

from tidegate.cli.programs import keeper_config_option, observation_options, observing
from tidegate.cli.running import run
from tidegate.cli.session import FILE, Session, with_session


@click.command()
@keeper_config_option
@with_session
async def doctor(session: Session, config: Path) -> None:
    """Check a keeper's configuration, key, gas, stake and platform, and say how to fix each."""
    from tidegate.errors import TidegateError
    from tidegate.keeper.doctor import examine

    faults = []
    async for finding in examine(session.chain, session.deployment, config, lambda: session.signer):
        click.echo(f"{'ok' if finding.passed else 'FIX':<5}{finding.subject:<15}{finding.detail}")
        faults += [] if finding.passed else [finding.subject]
    if faults:
        raise TidegateError(f"to fix: {', '.join(faults)}")


@click.command("device-agent")
@click.option("--config", type=FILE, default="device.yaml", show_default=True, help="The agent's settings.")
@observation_options
def device_agent(config: Path, **observation: Any) -> None:
    """Let a keeper run allow-listed models on this machine. TIDEGATE_DEVICE_KEY holds the device's ioID key."""

    async def work() -> None:
        from tidegate.device.agent import run_agent
        from tidegate.device.config import AgentConfig
        from tidegate.drivers.credentials import require_credential
        from tidegate.files import read_file

        async with observing(**observation):
            await run_agent(read_file(config, AgentConfig), require_credential("TIDEGATE_DEVICE_KEY"))

    run(work())


COMMANDS = [doctor, device_agent]
