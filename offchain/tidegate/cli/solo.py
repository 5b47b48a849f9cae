"""The short ways to a first file and a running pool."""

import json
import textwrap
from importlib.resources import files
from pathlib import Path

import click

from tidegate.cli.output import ask_first, format_money
from tidegate.cli.programs import long_running
from tidegate.cli.session import FILE, Session, with_session, yes_option

DEFAULT_MODEL = "Qwen/Qwen2.5-7B-Instruct"


@click.command()
@click.argument("file", type=FILE, required=False)
@click.option("--solo", is_flag=True, help="For a team that is its own only provider.")
@click.option("--keeper", is_flag=True, help="For a node operator who joins someone's pool.")
@click.option("--model", help=f"What the pool serves.  [default: {DEFAULT_MODEL}]")
def init(file: Path | None, solo: bool, keeper: bool, model: str | None) -> None:
    """Write a commented settings file: tidegate.yaml, or keeper.yaml."""
    if solo and keeper:
        raise click.UsageError("--solo covers the keeper too; give one of them")
    # JSON's quoting is YAML's too.
    name = json.dumps(model or DEFAULT_MODEL, ensure_ascii=False)
    if keeper:
        text = "# A keeper's settings. docs/settings.md has every key.\n" + (f"model: {name}\n" if model else "")
        text, then = text + _template("keeper"), "`tidegate doctor`"
    elif solo:
        text = _template("pool").format(model=name, stake="0", nodes=1) + _template("solo")
        own_keeper = _template("keeper").partition("\n")[2]
        text, then = text + textwrap.indent(own_keeper, "    "), "`tidegate deploy` and `tidegate up`"
    else:
        text, then = _template("pool").format(model=name, stake="$20", nodes=16), "`tidegate deploy`"
    file = file or Path("keeper.yaml" if keeper else "tidegate.yaml")
    try:
        with file.open("x", encoding="utf-8") as output:
            output.write(text)
    except FileExistsError:
        raise click.ClickException(f"{file} exists; delete it, or name another file") from None
    except OSError as error:
        raise click.ClickException(f"can't write {file}: {error.strerror}") from None
    click.echo(f"Wrote {file}. Edit it, and then run {then}.")


def _template(name: str) -> str:
    return (files("tidegate") / "templates" / f"{name}.yaml").read_text("utf-8")


@click.command()
@click.option("--settings", "file", type=FILE, default="tidegate.yaml", show_default=True)
@yes_option
@with_session
@long_running()
async def up(session: Session, file: Path, yes: bool) -> None:
    """As your own only provider: stake, list and fund, then run the keeper, monitor and gateway."""
    from tidegate.solo import Setup, read_solo, run_solo

    solo, deployment = read_solo(file), session.deployment
    setup = await Setup.find(session.sender, deployment, solo)
    if (setup.stake or setup.funding) and not yes:
        stake, funding = (format_money(units, deployment.currency) for units in (setup.stake, setup.funding))
        ask_first(f"Stake {stake}, and give the treasury {funding}?")
    await setup.carry_out()
    click.echo(f"Starting. `tidegate key create` makes an API key for {setup.pool.model}.")
    await run_solo(session.unattended_sender, deployment, solo)


COMMANDS = [init, up]
