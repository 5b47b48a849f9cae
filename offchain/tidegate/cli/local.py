"""Commands that run the whole system on this machine."""

import json
from pathlib import Path
from typing import Any

import click

from tidegate.cli.running import run
from tidegate.cli.session import FILE


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print only the summary.")
def demo(as_json: bool) -> None:
    """Watch a pool grow, lose a node and shrink, on a local chain with a stand-in model."""
    from rich.console import Console
    from rich.live import Live

    from tidegate.demo.screen import draw_summary
    from tidegate.demo.story import run_demo

    summary: dict[str, Any]
    if as_json:
        summary = run(run_demo(lambda _: None))
        click.echo(json.dumps(summary))
    else:
        with Live(auto_refresh=False) as live:
            summary = run(run_demo(lambda frame: live.update(frame, refresh=True)))
        Console().print("", draw_summary(summary))
    if summary["delivered"] != summary["submitted"]:
        raise click.ClickException(f"only {summary['delivered']} of {summary['submitted']} requests were delivered")


@click.command()
@click.option("--node", type=FILE, help="A node template to run in place of the stand-in model.")
@click.option("--model", default="stand-in", show_default=True, help="The name of the pool's model.")
@click.option("--port", type=click.IntRange(1, 65535), help="The gateway's port.  [default: a free one]")
def devnet(node: Path | None, model: str, port: int | None) -> None:
    """Keep a local chain, pool, gateway, monitor and keeper up until Ctrl-C."""
    from tidegate.devnet.program import run_devnet

    run(run_devnet(node, model, port, click.echo))


COMMANDS = [demo, devnet]
