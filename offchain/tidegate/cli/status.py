"""Commands that show a pool."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tidegate.cli.output import printable
from tidegate.cli.programs import long_running
from tidegate.cli.session import Session, json_option, model_option, with_session

if TYPE_CHECKING:
    from rich.console import RenderableType

    from tidegate.status.snapshot import Snapshot


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date until Ctrl-C.")
@json_option
@model_option
@with_session
async def status(session: Session, watch: bool, as_json: bool, model: str | None) -> None:
    """Show a pool's demand, target, leases, lanes and money."""
    import asyncio
    from contextlib import nullcontext

    from rich.live import Live

    from tidegate.status.snapshot import take_snapshot

    pool = session.deployment.pool(model)
    with nullcontext() if as_json else Live(auto_refresh=False) as live:
        while True:
            now = await take_snapshot(session.chain, session.deployment, pool)
            if live:
                live.update(_draw(session, now), refresh=watch)
            else:
                click.echo(json.dumps(asdict(now)))
            if not watch:
                return
            await asyncio.sleep(max(session.chain.profile.block_seconds, 2))


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=8780, show_default=True)
@click.option("--every", type=click.IntRange(1, 3600), default=15, show_default=True, help="Seconds between samples.")
@with_session
@long_running(signs=False)
async def dashboard(session: Session, host: str, port: int, every: int) -> None:
    """Serve every pool's status as a read-only page, with charts."""
    from tidegate.status.dashboard import run_dashboard

    await run_dashboard(session.chain, session.deployment, host, port, every)


def _draw(session: Session, now: "Snapshot") -> "RenderableType":
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    from tidegate.status.wording import LEASE_COLUMNS, facts, lease_cells

    summary, leases = Table.grid(padding=(0, 2)), Table(*LEASE_COLUMNS, box=None, pad_edge=False)
    for name, text in facts(now, session.deployment.currency).items():
        summary.add_row(name, Text(text))
    for cells in lease_cells(now, session.deployment.currency):
        # As `Text`, a provider's square brackets are not read as markup.
        leases.add_row(*(Text(printable(cell)) for cell in cells))
    title = Text(f"{printable(now.model)}, at block {now.block}", style="bold")
    return Group(title, summary, "", *([leases] if now.leases else []))


COMMANDS = [status, dashboard]
