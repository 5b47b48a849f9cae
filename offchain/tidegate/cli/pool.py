"""A pool operator's commands."""

import click

from tidegate.cli.admin import govern, safe_option
from tidegate.cli.output import Money, format_money, show_facts
from tidegate.cli.session import ADDRESS, Session, json_option, model_option, with_session, yes_option
from tidegate.errors import TidegateError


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


@treasury.command()
@json_option
@model_option
@with_session
async def show(session: Session, as_json: bool, model: str | None) -> None:
    """Show the money that no lease has reserved, and the budget."""
    purse, budget = await session.chain.read(session.deployment.pool(model).allocator.treasury())
    amounts = {"deposit": purse.deposit, "fees": purse.fees, "budget_per_day": budget.per_day}
    amounts |= {"budget_cap": budget.cap, "budget_left": purse.allowance}
    show_facts({name: Money(units) for name, units in amounts.items()}, session.deployment.currency, as_json)


@treasury.command()
@click.argument("amount")
@click.option("--to", type=ADDRESS, help="Who gets the money.  [default: the admin]")
@model_option
@safe_option
@yes_option
@with_session
async def withdraw(
    session: Session, amount: str, to: str | None, model: str | None, safe: str | None, yes: bool
) -> None:
    """Admin: take AMOUNT out of the treasury."""
    allocator, currency = session.deployment.pool(model).allocator, session.deployment.currency
    units, to = currency.parse(amount), to or session.whose(safe)
    purse, _ = await session.chain.read(allocator.treasury())
    if units > purse.deposit + purse.fees:
        raise TidegateError(f"the treasury has only {format_money(purse.deposit + purse.fees, currency)}; ask for less")
    question = f"Send {format_money(units, currency)} to {to}?"
    await govern(session, [allocator.withdraw_treasury(to, units)], safe, None if yes else question)


only_option = click.option("--only", type=click.Choice(["requests", "leases"]), help="[default: both]")
pools_option = click.option("--model", help="Which pool.  [default: all]")


@click.command()
@only_option
@pools_option
@safe_option
@with_session
async def pause(session: Session, only: str | None, model: str | None, safe: str | None) -> None:
    """Guardian: stop new requests and new leases. Work in hand, refunds and withdrawals go on."""
    await _set_paused(session, True, only, model, safe)


@click.command()
@only_option
@pools_option
@safe_option
@with_session
async def resume(session: Session, only: str | None, model: str | None, safe: str | None) -> None:
    """Guardian: undo a pause."""
    await _set_paused(session, False, only, model, safe)


async def _set_paused(session: Session, paused: bool, only: str | None, model: str | None, safe: str | None) -> None:
    deployment, calls = session.deployment, []
    for pool in [deployment.pool(model)] if model else deployment.pools:
        # The guardian has no power over a pool that is not open yet, which must not hold up the others' pause.
        if model or await session.chain.read(deployment.registry.is_pool(pool.allocator_address)):
            parts = {"requests": pool.queue, "leases": pool.allocator}
            calls += [contract.set_paused(paused) for name, contract in parts.items() if only in (None, name)]
    await govern(session, calls, safe)


@click.command()
@model_option
@with_session
async def rebalance(session: Session, model: str | None) -> None:
    """End overdue leases and move the fleet to its target, as monitors and keepers do."""
    call, total = session.deployment.pool(model).allocator.rebalance(), 0
    while changes := await session.sender.simulate(call):
        await session.sender.send(call, spare_gas=300_000)
        total += changes
    click.echo(f"Leases opened, drained or ended: {total}.")


COMMANDS = [treasury, pause, resume, rebalance]
