"""Roles, and the way in which every restricted call is made: at once, after a delay, or by a Safe."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from tidegate.cli.output import Moment, Seconds, ask_first, format_moment, format_seconds, show_table
from tidegate.cli.session import ADDRESS, Session, json_option, with_session, yes_option
from tidegate.errors import TidegateError

if TYPE_CHECKING:
    from tidegate.chain.abi import Call

safe_option = click.option(
    "--safe", type=ADDRESS, help="Send nothing, and print the transaction for this address to send. Needs no key."
)
role_argument = click.argument("name", type=click.Choice(["admin", "guardian", "curator", "monitor", "gateway"]))


async def govern(session: Session, calls: Sequence["Call"], safe: str | None, question: str | None = None) -> None:
    """Take restricted calls one step further. Repeating a command after its delay carries it out."""
    from tidegate.chain.governance import route, try_out

    chain, deployment = session.chain, session.deployment
    step = await route(chain, deployment, session.whose(safe), calls)
    if step.transaction and step.ready_at:
        await try_out(chain, deployment, calls)
    if step.transaction:
        await _send(session, step.transaction, safe, question)
    if step.ready_at:
        state = "This schedules it" if safe and step.transaction else "Scheduled"
        then = f"From {format_moment(step.ready_at)}, for a week, repeat this command or run `tidegate admin execute`"
        click.echo(f"{state}. {then}.", err=True)
    elif not safe:
        click.echo("Done.", err=True)


async def _send(session: Session, call: "Call", safe: str | None, question: str | None) -> None:
    if safe:
        await session.chain.read(call, "pending", safe)
        click.echo(json.dumps({"to": call.to, "value": "0", "data": "0x" + call.data.hex()}))
        return
    if question:
        ask_first(question)
    await session.sender.send(call)


@click.group()
def admin() -> None:
    """Changes that are waiting out the admin's delay."""


@admin.command()
@json_option
@with_session
async def pending(session: Session, as_json: bool) -> None:
    """List what is scheduled."""
    from tidegate.chain.governance import pending_operations

    rows = [
        {"id": found.id.hex()[:12], "ready_at": Moment(found.ready_at), "by": found.caller}
        | {"to": found.call.to, "call": found.description}
        for found in await pending_operations(session.chain, session.deployment)
    ]
    show_table(rows, session.deployment.currency, as_json)


@admin.command()
@safe_option
@yes_option
@with_session
async def execute(session: Session, safe: str | None, yes: bool) -> None:
    """Carry out all that you scheduled and whose delay has passed, oldest first."""
    from tidegate.chain.governance import pending_operations, present

    caller, now = session.whose(safe), await present(session.chain)
    own = [found for found in await pending_operations(session.chain, session.deployment) if found.caller == caller]
    if not own:
        raise TidegateError(f"{caller} has nothing scheduled; what is left for a week after its delay expires")
    if not (ready := [found for found in own if found.ready_at <= now]):
        raise TidegateError(f"nothing is ready before {format_moment(min(found.ready_at for found in own))}")
    for found in ready:
        click.echo(found.description, err=True)
    await govern(session, [found.call for found in ready], safe, None if yes else "Carry these out?")


@admin.command()
@click.argument("operation", metavar="ID")
@safe_option
@with_session
async def cancel(session: Session, operation: str, safe: str | None) -> None:
    """Cancel the scheduled change with this ID."""
    from tidegate.chain.governance import pending_operations

    operations = await pending_operations(session.chain, session.deployment)
    matches = [found for found in operations if operation and found.id.hex().startswith(operation)]
    if len(matches) != 1:
        raise TidegateError("give the ID of one change, as `tidegate admin pending` shows it")
    call = session.deployment.authority.cancel(matches[0].caller, matches[0].call.to, matches[0].call.data)
    await _send(session, call, safe, None)


@click.group()
def role() -> None:
    """Who may do what in a deployment."""


@role.command("list")
@json_option
@with_session
async def list_roles(session: Session, as_json: bool) -> None:
    """List every role's holders."""
    from tidegate.chain.governance import role_holders

    rows = [
        {"role": held.name.lower(), "address": address, "delay": Seconds(delay)}
        for held, holders in (await role_holders(session.chain, session.deployment)).items()
        for address, delay in holders.items()
    ]
    show_table(rows, session.deployment.currency, as_json)


@role.command()
@role_argument
@click.argument("address", type=ADDRESS)
@click.option("--delay", help="On a new admin's calls.  [default: the same as on yours]")
@safe_option
@yes_option
@with_session
async def grant(session: Session, name: str, address: str, delay: str | None, safe: str | None, yes: bool) -> None:
    """Admin: give ADDRESS a role."""
    from tidegate.chain.enums import Role
    from tidegate.units import parse_duration

    authority, granted, seconds = session.deployment.authority, Role[name.upper()], 0
    if granted == Role.ADMIN:
        _, own_delay = await session.chain.read(authority.has_role(Role.ADMIN, session.whose(safe)))
        seconds = own_delay if delay is None else parse_duration(delay)
    elif delay is not None:
        raise TidegateError("only an admin's calls can be delayed; leave out --delay")
    question = f"Give {address} the {name} role, with a delay of {format_seconds(seconds)}?"
    await govern(session, [authority.grant_role(granted, address, seconds)], safe, None if yes else question)


@role.command()
@role_argument
@click.argument("address", type=ADDRESS)
@safe_option
@yes_option
@with_session
async def revoke(session: Session, name: str, address: str, safe: str | None, yes: bool) -> None:
    """Admin: take a role from ADDRESS. A guardian takes a monitor's, gateway's or curator's at once."""
    from tidegate.chain.enums import Role
    from tidegate.chain.roles import holds_role, revocation

    revoked = Role[name.upper()]
    if not await holds_role(session.chain, session.deployment, revoked, address):
        raise TidegateError(f"{address} is no {name}; `tidegate role list` shows who is")
    if revoked == Role.ADMIN and address == session.whose(safe):
        raise TidegateError("that could leave no admin; grant the role to your successor, who then revokes yours")
    question = f"Take the {name} role from {address}? Only an admin can give it back."
    call = await revocation(session.chain, session.deployment, session.whose(safe), revoked, address)
    await govern(session, [call], safe, None if yes else question)


COMMANDS = [admin, role]
