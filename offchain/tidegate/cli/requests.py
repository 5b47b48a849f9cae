"""A client's commands."""

import click

from tidegate.cli.session import Session, model_option, with_session, yes_option


@click.command()
@click.argument("prompt")
@click.option("--max-tokens", type=click.IntRange(1), default=256, show_default=True)
@model_option
@yes_option
@with_session
async def ask(session: Session, prompt: str, max_tokens: int, model: str | None, yes: bool) -> None:
    """Pay for a private request on chain, and print its answer."""
    from tidegate.client import Inference

    request = Inference.chat(prompt, max_tokens)
    async with session.client(model) as client:
        session.confirm("Pay", await client.quote(request.units()), yes)
        number = await client.submit(request)
        click.echo(f"Request {number} is waiting for a node.", err=True)
        click.echo(printable((await client.result(number)).text))


def printable(text: str) -> str:
    """A provider's text must not steer the terminal."""
    return "".join(char for char in text if char in "\n\t" or not (char < " " or "\x7f" <= char <= "\x9f"))


COMMANDS = [ask]
