"""Commands about a provider's standing, stake and earnings."""

import click

from tidegate.cli.admin import govern, safe_option
from tidegate.cli.output import (
    Moment,
    Money,
    ask_first,
    format_moment,
    format_money,
    format_seconds,
    show_facts,
    show_table,
)
from tidegate.cli.session import ADDRESS, Session, address_option, json_option, with_session, yes_option
from tidegate.errors import TidegateError

_LEASES_PER_CALL = 128

to_option = click.option("--to", type=ADDRESS, help="Who gets the money.  [default: you]")


@click.group()
def provider() -> None:
    """Those who rent out nodes."""


@provider.command()
@address_option
@json_option
@with_session
async def show(session: Session, address: str | None, as_json: bool) -> None:
    """Show a provider's approval, keeper and stake."""
    from tidegate.chain.abi import ZERO_ADDRESS
    from tidegate.chain.operations import may_list, stake_shortfall

    chain, deployment, address = session.chain, session.deployment, session.whose(address)
    standing = await chain.read(deployment.registry.get_provider(address))
    facts = {
        "provider": address,
        "may_list": await may_list(chain, deployment, address),
        "keeper": None if standing.keeper == ZERO_ADDRESS else standing.keeper,
        "offers": standing.offers,
        "leases": standing.leases,
        "stake": Money(standing.stake),
        "stake_lacking": Money(await stake_shortfall(chain, deployment, address)),
        "unbonding": Money(standing.unbonding),
        "unbonded_at": Moment(standing.unbonded_at) if standing.unbonding else None,
    }
    show_facts(facts, deployment.currency, as_json)


@provider.command()
@click.argument("address", type=ADDRESS)
@safe_option
@with_session
async def approve(session: Session, address: str, safe: str | None) -> None:
    """Curator: let ADDRESS list offers. It will see the prompts that it serves."""
    await govern(session, [session.deployment.registry.set_approval(address, True)], safe)


@provider.command()
@click.argument("address", type=ADDRESS)
@safe_option
@with_session
async def ban(session: Session, address: str, safe: str | None) -> None:
    """Curator: give ADDRESS no new leases. Its open ones run on."""
    await govern(session, [session.deployment.registry.set_approval(address, False)], safe)


@provider.command()
@click.argument("address", type=ADDRESS)
@click.argument("amount")
@click.option("--reason", required=True, help="Published on chain.")
@safe_option
@yes_option
@with_session
async def slash(session: Session, address: str, amount: str, reason: str, safe: str | None, yes: bool) -> None:
    """Monitor: take AMOUNT of the stake of ADDRESS."""
    currency = session.deployment.currency
    units = currency.parse(amount)
    question = f"Take {format_money(units, currency)} from {address}?"
    await govern(session, [session.deployment.registry.slash(address, units, reason)], safe, None if yes else question)


@provider.command("set-keeper")
@click.argument("address", type=ADDRESS)
@with_session
async def set_keeper(session: Session, address: str) -> None:
    """Let the key of ADDRESS run your keeper. It can move none of your money. Your own address undoes this."""
    await session.sender.send(session.deployment.registry.set_keeper(address))


@click.group()
def stake() -> None:
    """What a provider puts up for its nodes."""


@stake.command()
@click.argument("amount")
@yes_option
@with_session
async def add(session: Session, amount: str, yes: bool) -> None:
    """Add AMOUNT to your stake. `offer add` stakes what it needs by itself."""
    from tidegate.chain.operations import add_stake

    units = session.deployment.currency.parse(amount)
    delay = (await session.chain.read(session.deployment.registry.get_settings())).unbonding_seconds
    session.confirm(f"Stake takes {format_seconds(delay)} to get back. Stake", units, yes)
    await add_stake(session.sender, session.deployment, units)


@stake.command()
@click.argument("amount", required=False)
@with_session
async def unbond(session: Session, amount: str | None) -> None:
    """Start to free AMOUNT, or all that your offers and leases don't need. This restarts the delay."""
    from tidegate.chain.operations import stake_needed

    sender, deployment, registry = session.sender, session.deployment, session.deployment.registry
    staked = (await session.chain.read(registry.get_provider(sender.address))).stake
    spare = staked - await stake_needed(session.chain, deployment, sender.address)
    if (units := deployment.currency.parse(amount) if amount else spare) <= 0:
        raise TidegateError("there is no stake to free; withdraw an offer, and wait for its leases to end")
    (started,) = (await sender.send(registry.start_unbonding(units))).events(registry, "UnbondingStarted")
    when = format_moment(started["unbonded_at"])
    click.echo(f"From {when}, `tidegate stake withdraw` takes back {format_money(units, deployment.currency)}.")


@stake.command()
@to_option
@yes_option
@with_session
async def withdraw(session: Session, to: str | None, yes: bool) -> None:
    """Take back stake that has finished unbonding."""
    from tidegate.chain.operations import withdraw_balance

    sender, registry = session.sender, session.deployment.registry
    to = _recipient(session, "your free stake", to, yes)
    if (await session.chain.read(registry.get_provider(sender.address))).unbonding:
        await sender.send(registry.finish_unbonding())
    if not (units := await withdraw_balance(sender, registry, to)):
        raise TidegateError("no stake is free; run `tidegate stake unbond` first")
    click.echo(f"Withdrew {format_money(units, session.deployment.currency)}.")


@click.group()
def rent() -> None:
    """A provider's earnings: rent, and its share of fees."""


@rent.command("show")
@address_option
@json_option
@with_session
async def show_rent(session: Session, address: str | None, as_json: bool) -> None:
    """Show what each pool owes a provider."""
    from tidegate.chain.market import earnings

    rows = []
    for owed in await earnings(session.chain, session.deployment, session.whose(address)):
        rent_and_fees = {"rent_and_fast_lane": Money(owed.accrued + owed.in_allocator), "queue": Money(owed.in_queue)}
        rows.append({"model": owed.pool.model, "open_leases": len(owed.leases)} | rent_and_fees)
    show_table(rows, session.deployment.currency, as_json)


@rent.command()
@to_option
@yes_option
@with_session
async def collect(session: Session, to: str | None, yes: bool) -> None:
    """Withdraw all that you have earned, from every pool."""
    import asyncio

    from tidegate.chain.market import earnings
    from tidegate.chain.operations import withdraw_balance

    sender, to, total = session.sender, _recipient(session, "all your earnings", to, yes), 0
    for owed in await earnings(session.chain, session.deployment, sender.address):
        allocator, queue = owed.pool.allocator, owed.pool.queue
        for start in range(0, len(owed.leases) if owed.accrued else 0, _LEASES_PER_CALL):
            await sender.send(allocator.collect_rent(owed.leases[start : start + _LEASES_PER_CALL]))
        total += sum(await asyncio.gather(*(withdraw_balance(sender, payer, to) for payer in (allocator, queue))))
    click.echo(f"Withdrew {format_money(total, session.deployment.currency)}.")


def _recipient(session: Session, what: str, to: str | None, yes: bool) -> str:
    if to not in (None, session.signer.address) and not yes:
        ask_first(f"Send {what} to {to}?")
    return session.whose(to)


COMMANDS = [provider, stake, rent]
