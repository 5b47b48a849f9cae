"""What commands print and ask. A value's type says how people read it; JSON gets the plain number."""

import json
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from tidegate.units import Currency


class Money(int):
    """In the currency's smallest unit."""


class Seconds(int):
    pass


class Moment(int):
    """A Unix time."""


def format_money(units: int, currency: "Currency") -> str:
    dollars = currency.in_dollars(units)
    if not dollars or currency.dollars == 1:
        return currency.format(units)
    return f"{currency.format(units)} (${dollars:,.2f})" if dollars >= 1 else f"{currency.format(units)} (${dollars:f})"


def format_seconds(seconds: int) -> str:
    parts = []
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        count, seconds = divmod(seconds, length)
        parts += [f"{count}{unit}"] if count else []
    return " ".join(parts) or "0s"


def format_moment(timestamp: int) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def printable(text: str) -> str:
    """A provider's text must not steer the terminal."""
    return "".join(char for char in text if char in "\n\t" or not (char < " " or "\x7f" <= char <= "\x9f"))


def readable(value: object, currency: "Currency") -> str:
    """On one line."""
    match value:
        case Money():
            return format_money(value, currency)
        case Seconds():
            return format_seconds(value)
        case Moment():
            return format_moment(value)
        case bool():
            return "yes" if value else "no"
        case list():
            return ", ".join(readable(item, currency) for item in value) or "none"
    return "-" if value in (None, "") else " ".join(printable(str(value)).split())


def show_facts(facts: Mapping[str, object], currency: "Currency", as_json: bool = False) -> None:
    rows = [[name.replace("_", " "), readable(value, currency)] for name, value in facts.items()]
    click.echo(json.dumps(facts) if as_json else _aligned(rows))


def show_table(rows: Sequence[Mapping[str, object]], currency: "Currency", as_json: bool = False) -> None:
    if as_json or not rows:
        click.echo(json.dumps(rows) if as_json else "None.")
        return
    heading = [name.replace("_", " ").upper() for name in rows[0]]
    click.echo(_aligned([heading, *([readable(value, currency) for value in row.values()] for row in rows)]))


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def ask_first(question: str) -> None:
    try:
        with _interruptible():
            click.confirm(question, abort=True, err=True)
    except click.Abort:
        raise click.ClickException("nothing was sent; answer y, or pass --yes") from None


def ask_passphrase() -> str:
    try:
        with _interruptible():
            return str(click.prompt("Passphrase", hide_input=True, err=True))
    except click.Abort:
        raise click.ClickException("the account needs its passphrase; type it, or set TIDEGATE_PASSPHRASE") from None


@contextmanager
def _interruptible() -> Iterator[None]:
    """The event loop's handlers could not run while a prompt blocks, so Ctrl-C and SIGTERM would do nothing."""
    previous = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
