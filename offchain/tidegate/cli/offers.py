"""`tidegate offer`: nodes that providers offer to a pool."""

from collections.abc import Callable
from typing import Any

import click

from tidegate.cli.admin import govern, safe_option
from tidegate.cli.output import Money, Seconds, show_table
from tidegate.cli.session import ADDRESS, Session, json_option, model_option, with_session, yes_option
from tidegate.errors import TidegateError

offer_argument = click.argument("number", type=click.IntRange(1, 2**32 - 1))
_DEFAULTS = {"capacity": 1, "min_seconds": 0, "latency_ms": 100, "platform": "local", "gpu": "", "region": ""}


def _listing_options(required: bool) -> Callable[[Any], Any]:
    def described(text: str, default: object) -> str:
        return f"{text}  [default: {default}]" if required else text

    options = [
        click.option("--price", "price_per_hour", required=required, help='Per node and hour, such as "1.20 USDC".'),
        click.option("--slots", type=int, required=required, help="Requests that one node serves at once."),
        click.option("--url", required=required, help="Where monitors and gateways reach your keeper."),
        click.option("--nodes", "capacity", type=click.IntRange(1, 1024), help=described("How many at most.", 1)),
        click.option("--min-term", "min_seconds", help=described("A lease is paid for at least this long.", "0s")),
        click.option("--latency-ms", type=int, help=described("Raises the price by which it is ranked.", 100)),
        click.option("--platform", help=described("For people to read.", "local")),
        click.option("--gpu", help="The model that your driver is to rent, such as h100."),
        click.option("--region", help="Where your driver is to rent it."),
    ]

    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _given(session: Session, options: dict[str, Any]) -> dict[str, Any]:
    from tidegate.units import parse_duration
    from tidegate.web.outbound import UrlPolicy

    readers = {"price_per_hour": session.deployment.currency.parse, "min_seconds": parse_duration}
    given = {key: value for key, value in options.items() if value is not None}
    if "url" in given:
        # Only its form: whether plain HTTP and private addresses will do is each monitor's choice.
        UrlPolicy(allow_http=True, allow_private=True).check(given["url"])
    return given | {key: read(given[key]) for key, read in readers.items() if key in given}


@click.group()
def offer() -> None:
    """Nodes that a provider offers to a pool."""


@offer.command("list")
@click.option("--provider", type=ADDRESS, help="Only this one's.")
@click.option("--limit", type=click.IntRange(1), default=100, show_default=True)
@json_option
@model_option
@with_session
async def list_offers(session: Session, provider: str | None, limit: int, as_json: bool, model: str | None) -> None:
    """List a pool's offers, the best with room first."""
    from tidegate.chain.market import offer_numbers, offers_of, read_each

    chain, deployment, now = session.chain, session.deployment, (await session.chain.block()).timestamp

    def state(found: Any) -> str:
        if found.leases >= found.capacity:
            return "full" if found.capacity else "withdrawn"
        return "cooling" if found.cools_until > now else "listed"

    numbers = await offer_numbers(chain, deployment, deployment.pool(model))
    if provider:
        own = await offers_of(chain, deployment, provider)
        numbers = [number for number in numbers if number in own]
    offers = await read_each(chain, deployment.registry.get_offer, numbers[:limit])
    rows = [
        {"offer": number, "state": state(found), "price": Money(found.price_per_hour), "slots": found.slots}
        | {"leased": found.leases, "nodes": found.capacity, "min_term": Seconds(found.min_seconds)}
        | {"latency_ms": found.measured_latency_ms or found.latency_ms}
        | {key: getattr(found, key) for key in ("platform", "gpu", "region", "provider", "url")}
        for number, found in offers.items()
    ]
    show_table(rows, deployment.currency, as_json)
    if len(numbers) > limit:
        click.echo(f"These are {limit} of {len(numbers)} offers; raise --limit for more.", err=True)


@offer.command()
@_listing_options(required=True)
@model_option
@yes_option
@with_session
async def add(session: Session, model: str | None, yes: bool, **options: Any) -> None:
    """Stake what the nodes need, and list them."""
    from tidegate.chain.operations import list_offer, missing_stake, require_acceptable

    deployment, listing = session.deployment, _DEFAULTS | _given(session, options)
    pool = deployment.pool(model)
    await require_acceptable(session.chain, deployment, pool, listing)
    if lacking := await missing_stake(session.sender, deployment, options["capacity"] or 1):
        session.confirm("Stake", lacking, yes)
    click.echo(f"Listed offer {await list_offer(session.sender, deployment, pool, listing)}.")


@offer.command()
@offer_argument
@_listing_options(required=False)
@yes_option
@with_session
async def update(session: Session, number: int, yes: bool, **options: Any) -> None:
    """Change an offer for later leases, and stake for any more nodes."""
    from tidegate.chain.operations import change_offer, missing_stake, require_acceptable

    deployment, old = session.deployment, await session.chain.read(session.deployment.registry.get_offer(number))
    if not (changes := _given(session, options)):
        raise TidegateError("say what to change, such as --price or --nodes")
    listing = old._asdict() | changes
    await session.sender.simulate(deployment.registry.update_offer(number, listing))
    for pool in deployment.pools:
        if pool.allocator_address == old.pool:
            await require_acceptable(session.chain, deployment, pool, listing)
    more_nodes = max(listing["capacity"], old.leases) - max(old.capacity, old.leases)
    if lacking := await missing_stake(session.sender, deployment, more_nodes):
        session.confirm("Stake", lacking, yes)
    await change_offer(session.sender, deployment, number, listing)
    click.echo(f"Changed offer {number}.")


@offer.command()
@offer_argument
@with_session
async def withdraw(session: Session, number: int) -> None:
    """End your offer for good. Its open leases run on, so leave the keeper running until they end."""
    await session.sender.send(session.deployment.registry.withdraw_offer(number))
    click.echo(f"Withdrew offer {number}.")


@offer.command()
@offer_argument
@safe_option
@with_session
async def remove(session: Session, number: int, safe: str | None) -> None:
    """Curator: withdraw someone else's offer."""
    await govern(session, [session.deployment.registry.remove_offer(number)], safe)


@offer.command("set-latency")
@offer_argument
@click.argument("milliseconds", type=click.IntRange(0, 65535))
@safe_option
@with_session
async def set_latency(session: Session, number: int, milliseconds: int, safe: str | None) -> None:
    """Monitor: rank an offer by this latency instead of its own. 0 undoes that."""
    await govern(session, [session.deployment.registry.correct_latency(number, milliseconds)], safe)


COMMANDS = [offer]
