"""Commands for the fast lane's API keys."""

from typing import Any

import click

from tidegate.cli.output import Moment, Money, format_moment, show_facts
from tidegate.cli.session import ADDRESS, Session, json_option, with_session, yes_option
from tidegate.errors import TidegateError


def _channel_number(_: click.Context, __: click.Parameter, text: str) -> int:
    if not (text.isdecimal() and len(text) <= 18):
        # The text is not repeated, since it may be the whole key.
        raise click.BadParameter("give the number in the middle of the key, as the 7 in tg-7-...")
    return int(text)


channel_argument = click.argument("channel", callback=_channel_number)


@click.group()
def key() -> None:
    """API keys. Each is a payment channel, and CHANNEL is the number in it: tg-CHANNEL-..."""


@key.command()
@click.argument("amount")
@click.option("--lifetime", default="90d", show_default=True, help="Until the channel closes by itself.")
@click.option("--gateway", "url", help="Its URL.  [default: the deployment's first]")
@click.option("--owner", type=ADDRESS, help="Who may close it and gets back the rest.  [default: yours]")
@yes_option
@with_session
async def create(session: Session, amount: str, lifetime: str, url: str | None, owner: str | None, yes: bool) -> None:
    """Deposit AMOUNT, such as "$5", and print a new key. It is shown only once."""
    from tidegate.gateway.keys import open_key
    from tidegate.units import parse_duration

    deployment, sender = session.deployment, session.sender
    units, seconds = _deposit(session, amount), parse_duration(lifetime)
    if not (url or deployment.gateway_urls):
        raise TidegateError("the deployment file lists no gateway; give --gateway")
    url = (url or deployment.gateway_urls[0]).rstrip("/").removesuffix("/v1")
    gateway = await _gateway_address(session, url)
    session.confirm(f"Deposit with {url}" + (f", for {owner} to own," if owner else ""), units, yes)
    opened = await open_key(sender, deployment, gateway, units, seconds, owner)
    click.echo(f"Opened channel {opened.channel}. Use this key with the base URL {url}/v1", err=True)
    click.echo(opened.text)


@key.command()
@channel_argument
@json_option
@with_session
async def show(session: Session, channel: int, as_json: bool) -> None:
    """Show a key's channel. The gateway's GET /v1/key also counts what is not settled yet."""
    state, gateway = await _read(session, channel)
    closed = (await session.chain.block()).timestamp > state.closes_at
    amounts = {"deposit": state.deposit, "settled": state.spent, "left": state.deposit - state.spent}
    facts = {
        "state": "closed" if closed else "closing" if state.closing else "open",
        **{name: Money(units) for name, units in amounts.items()},
        "closes_at": Moment(state.closes_at),
        "owner": state.owner,
        "gateway": gateway,
    }
    show_facts(facts, session.deployment.currency, as_json)


@key.command("top-up")
@channel_argument
@click.argument("amount")
@yes_option
@with_session
async def top_up(session: Session, channel: int, amount: str, yes: bool) -> None:
    """Add AMOUNT to a key's deposit. This does not lengthen its life."""
    units, (state, _) = _deposit(session, amount), await _read(session, channel)
    if state.closing or (await session.chain.block()).timestamp > state.closes_at:
        raise TidegateError(f"channel {channel} is closed or closing; create a new key")
    whose = "your" if state.owner == session.sender.address else f"{state.owner}'s"
    session.confirm(f"Add to {whose} channel {channel}", units, yes)
    await session.sender.pay(session.deployment, session.deployment.channels.top_up(channel, units), units)


@key.command()
@channel_argument
@click.option("--wait", is_flag=True, help="Wait out the notice period, instead of being run again after it.")
@with_session
async def close(session: Session, channel: int, wait: bool) -> None:
    """Stop a key at once, and take back what is left after the notice period."""
    import asyncio

    sender, channels = session.sender, session.deployment.channels
    state, _ = await _read(session, channel)
    if state.owner != sender.address:
        raise TidegateError(f"only {state.owner} can close channel {channel}")
    if not state.closing and not await _is_closed(session, channel):
        await sender.send(channels.give_notice(channel))
        state, _ = await _read(session, channel)
    if not await _is_closed(session, channel):
        then = "" if wait else " Run this again then, to take back what is left."
        click.echo(f"The key has stopped. Its channel closes at {format_moment(state.closes_at)}.{then}")
        if not wait:
            return
        while not await _is_closed(session, channel):  # noqa: ASYNC110 - only the chain's clock can tell
            await asyncio.sleep(2)
    if state.deposit > state.spent:
        await sender.send(channels.reclaim(channel))
    if balance := await session.chain.read(channels.balance_of(sender.address)):
        await sender.send(channels.withdraw(sender.address, balance))
    click.echo(f"Took back {session.deployment.currency.format(balance)}.")


def _deposit(session: Session, amount: str) -> int:
    if not (units := session.deployment.currency.parse(amount)):
        raise TidegateError("the amount must be more than 0")
    return units


async def _read(session: Session, channel: int) -> tuple[Any, str]:
    state, gateway = await session.chain.read(session.deployment.channels.get_channel(channel))
    if not state.closes_at:
        raise TidegateError(f"there is no channel {channel}")
    return state, gateway


async def _is_closed(session: Session, channel: int) -> bool:
    from tidegate.chain.abi import Reverted

    try:
        await session.sender.simulate(session.deployment.channels.reclaim(channel))
    except Reverted:
        return False
    return True


async def _gateway_address(session: Session, url: str) -> str:
    """The address that the gateway gives for itself, if the chain agrees that it is one."""
    import aiohttp

    from tidegate.addresses import checked_address
    from tidegate.chain.enums import Role
    from tidegate.chain.roles import holds_role
    from tidegate.inference import parse_object
    from tidegate.web.outbound import read_limited

    try:
        async with aiohttp.request("GET", f"{url}/gateway", timeout=aiohttp.ClientTimeout(20)) as reply:
            address = checked_address(str(parse_object(await read_limited(reply, 4096)).get("address")))
    except (aiohttp.ClientError, TimeoutError, TidegateError, ValueError):
        raise TidegateError(f"no Tidegate gateway answers at {url}") from None
    if not await holds_role(session.chain, session.deployment, Role.GATEWAY, address):
        raise TidegateError(f"the server at {url} is not a gateway of this deployment")
    return address


COMMANDS = [key]
