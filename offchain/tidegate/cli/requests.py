"""A client's commands."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tidegate.cli.output import Money, format_moment, format_money, printable, show_facts
from tidegate.cli.session import (
    ADDRESS,
    Session,
    address_option,
    json_option,
    max_fee_option,
    model_option,
    with_session,
    yes_option,
)
from tidegate.errors import TidegateError

if TYPE_CHECKING:
    from tidegate.client import Answer, AsyncClient

request_argument = click.argument("request", type=click.IntRange(1, 2**40 - 1))
tokens_option = click.option("--max-tokens", type=click.IntRange(1), default=256, show_default=True)
public_option = click.option("--public", is_flag=True, help="Put the prompt and its answer on chain, for good.")


@click.command()
@click.argument("prompt")
@tokens_option
@public_option
@json_option
@model_option
@max_fee_option
@yes_option
@with_session
async def ask(
    session: Session,
    prompt: str,
    max_tokens: int,
    public: bool,
    as_json: bool,
    model: str | None,
    max_fee: str | None,
    yes: bool,
) -> None:
    """Pay for a request on chain, and print its answer."""
    async with session.client(model) as client:
        number = await _submit(session, client, prompt, max_tokens, public, max_fee, yes)
        click.echo(f"Request {number} is waiting for a node.", err=True)
        _print(await client.result(number), as_json)


@click.command()
@click.argument("prompt")
@tokens_option
@public_option
@model_option
@max_fee_option
@yes_option
@with_session
async def submit(
    session: Session, prompt: str, max_tokens: int, public: bool, model: str | None, max_fee: str | None, yes: bool
) -> None:
    """Pay for a request on chain, and print its number."""
    async with session.client(model) as client:
        click.echo(await _submit(session, client, prompt, max_tokens, public, max_fee, yes))


@click.command()
@request_argument
@click.option("--wait/--no-wait", default=True, help="Without waiting, fail if it has not ended.")
@json_option
@model_option
@with_session
async def result(session: Session, request: int, wait: bool, as_json: bool, model: str | None) -> None:
    """Wait for the answer to REQUEST, check it against the chain, and print it."""
    async with session.client(model) as client:
        if not wait and (await session.chain.read(client.pool.queue.get_ticket(request))).request.open:
            raise TidegateError(f"request {request} has not ended; ask again later")
        _print(await client.result(request), as_json)


@click.command()
@request_argument
@model_option
@with_session
async def refund(session: Session, request: int, model: str | None) -> None:
    """Refund REQUEST once its deadline has passed. This needs no keeper or monitor."""
    async with session.client(model) as client:
        ticket, claim = await session.chain.read(client.pool.queue.get_ticket(request))
        if not ticket.open:
            raise TidegateError(f"request {request} is not open; `tidegate result {request}` says how it ended")
        await client.refund([request])
        if (await session.chain.read(client.pool.queue.get_ticket(request))).request.open:
            due = max(ticket.deadline, claim.expiry if claim.lease else 0)
            raise TidegateError(f"request {request} can still be answered; run this again after {format_moment(due)}")
    click.echo(f"Refunded to the balance of {ticket.payer}; `tidegate withdraw` takes it out.")


@click.command()
@click.argument("prompt")
@tokens_option
@public_option
@json_option
@model_option
@with_session
async def quote(session: Session, prompt: str, max_tokens: int, public: bool, as_json: bool, model: str | None) -> None:
    """Show what a request would cost, besides gas."""
    units, fee = await _price(session, model, prompt, max_tokens, public)
    show_facts({"units": units, "fee": Money(fee)}, session.deployment.currency, as_json)


@click.command()
@click.argument("amount")
@click.option("--for", "holder", type=ADDRESS, help="Whose balance, such as a contract's.  [default: yours]")
@model_option
@yes_option
@with_session
async def deposit(session: Session, amount: str, holder: str | None, model: str | None, yes: bool) -> None:
    """Prepay AMOUNT for requests on chain."""
    deployment, holder = session.deployment, session.whose(holder)
    queue, units = deployment.pool(model).queue, deployment.currency.parse(amount)
    session.confirm(f"Add to the balance of {holder}", units, yes)
    await session.sender.pay(deployment, queue.deposit(holder, units), units)


@click.command()
@address_option
@json_option
@model_option
@with_session
async def balance(session: Session, address: str | None, as_json: bool, model: str | None) -> None:
    """Show an account's wallet, and the prepayments and refunds that a pool holds for it."""
    chain, deployment, address = session.chain, session.deployment, session.whose(address)
    wallet = await (chain.read(deployment.token.balance_of(address)) if deployment.token else chain.balance(address))
    prepaid = await chain.read(deployment.pool(model).queue.balance_of(address))
    show_facts({"address": address, "wallet": Money(wallet), "prepaid": Money(prepaid)}, deployment.currency, as_json)


@click.command()
@click.argument("amount", required=False)
@model_option
@with_session
async def withdraw(session: Session, amount: str | None, model: str | None) -> None:
    """Take AMOUNT of your prepaid balance, or all of it, back to your wallet."""
    currency = session.deployment.currency
    async with session.client(model) as client:
        taken = await client.withdraw(None if amount is None else currency.parse(amount))
    click.echo(f"Withdrew {format_money(taken, currency)}.")


async def _price(session: Session, model: str | None, prompt: str, max_tokens: int, public: bool) -> tuple[int, int]:
    from tidegate.inference import Inference

    queue = session.deployment.pool(model).queue
    # A keeper counts a public prompt as a body with nothing else in it.
    units = Inference.chat(prompt).prompt_units + max_tokens if public else Inference.chat(prompt, max_tokens).units()
    return units, await session.chain.read(queue.quote_inline(units, 0) if public else queue.quote(units))


async def _submit(
    session: Session, client: "AsyncClient", prompt: str, max_tokens: int, public: bool, max_fee: str | None, yes: bool
) -> int:
    async def fee() -> int:
        return (await _price(session, client.pool.model, prompt, max_tokens, public))[1]

    agreed = await session.agree_fee("Publish the prompt and pay" if public else "Pay", fee, yes, max_fee)
    return await client.submit(prompt, max_tokens, public, agreed)


def _print(answer: "Answer", as_json: bool) -> None:
    click.echo(json.dumps(asdict(answer)) if as_json else printable(answer.text))


COMMANDS = [ask, submit, result, refund, quote, deposit, balance, withdraw]
