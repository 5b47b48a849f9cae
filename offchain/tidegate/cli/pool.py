"""Operators' commands."""


import click

from tidegate.cli.session import Session, model_option, with_session, yes_option


@click.group()
def treasury() -> None:
    """The money from which a pool pays rent."""


@treasury.command()
@click.argument("amount")
@model_option
@yes_option
@with_session
async def fund(session: Session, amount: str, model: str | None, yes: bool) -> None:
    """Give AMOUNT, such as "0.5 ether", to the treasury. Only the admin can take it out."""
    from tidegate.chain.operations import fund_treasury

    pool, units = session.deployment.pool(model), session.deployment.currency.parse(amount)
    session.confirm(f"Give the treasury of {pool.model}", units, yes)
    await fund_treasury(session.sender, session.deployment, pool, units)


@click.group()
def provider() -> None:
    """Those who rent out nodes."""


@provider.command()
@click.argument("address")
@with_session
async def approve(session: Session, address: str) -> None:
    """Curator: let ADDRESS list offers. It will see the prompts that it serves."""
    await session.sender.send(session.deployment.registry.set_approval(address, True))


@provider.command("set-keeper")
@click.argument("address")
@with_session
async def set_keeper(session: Session, address: str) -> None:
    """Let the key of ADDRESS run your keeper. It can move none of your money."""
    await session.sender.send(session.deployment.registry.set_keeper(address))


@click.group()
def offer() -> None:
    """Nodes that a provider offers to a pool."""


@offer.command()
@click.option("--price", required=True, help='Per node and hour, such as "1.20 USDC".')
@click.option("--slots", type=int, required=True, help="Requests that one node serves at once.")
@click.option("--url", required=True, help="Where monitors and gateways reach your keeper.")
@click.option("--nodes", type=click.IntRange(1, 1024), default=1, show_default=True)
@click.option("--min-term", default="0s", show_default=True, help="A lease is paid for at least this long.")
@click.option("--latency-ms", type=int, default=100, show_default=True)
@click.option("--platform", default="local", show_default=True)
@click.option("--gpu", default="")
@click.option("--region", default="")
@model_option
@yes_option
@with_session
async def add(
    session: Session, price: str, nodes: int, min_term: str, model: str | None, yes: bool, **rest: object
) -> None:
    """Stake what the nodes need, and list them."""
    from tidegate.chain.operations import list_offer, missing_stake
    from tidegate.units import parse_duration

    deployment = session.deployment
    terms = {"price_per_hour": deployment.currency.parse(price), "min_seconds": parse_duration(min_term)}
    session.confirm("Stake", await missing_stake(session.sender, deployment, nodes), yes)
    number = await list_offer(session.sender, deployment, deployment.pool(model), rest | terms | {"capacity": nodes})
    click.echo(f"Listed offer {number}.")


COMMANDS = [treasury, provider, offer]
