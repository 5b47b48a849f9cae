"""`tidegate settings`: what a live deployment is set to, and changing it from a file."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tidegate.cli.admin import govern, safe_option
from tidegate.cli.output import Money, format_seconds, readable
from tidegate.cli.session import FILE, Session, json_option, with_session, yes_option

if TYPE_CHECKING:
    from tidegate.chain.abi import Call
    from tidegate.chain.live_settings import Change
    from tidegate.units import Currency

_SAMPLE_UNITS = 1000


@click.group()
def settings() -> None:
    """A live deployment's prices, limits, budget and scaling."""


@settings.command()
@json_option
@with_session
async def show(session: Session, as_json: bool) -> None:
    """Print the settings on chain, as a file that `apply` takes."""
    import yaml

    from tidegate.chain.live_settings import read_pool

    chain, deployment = session.chain, session.deployment

    def written(section: str, values: dict[str, Any]) -> Any:
        found = {
            key: value if as_json else _as_written(section, key, value, deployment.currency)
            for key, value in values.items()
        }
        return found["shifts"] if section == "schedule" else found

    pools = [
        {"model": pool.model} | {name: written(name, values) for name, values in (await read_pool(chain, pool)).items()}
        for pool in deployment.pools
    ]
    registry = (await chain.read(deployment.registry.get_settings()))._asdict()
    content = {"registry": written("registry", registry), "pools": pools}
    click.echo(json.dumps(content) if as_json else yaml.safe_dump(content, sort_keys=False).rstrip())


@settings.command()
@click.argument("file", type=FILE, default="tidegate.yaml")
@json_option
@with_session
async def preview(session: Session, file: Path, as_json: bool) -> None:
    """Show what FILE would change, and the effect on fees and on the target. Needs no key."""
    await _preview(session, file, as_json=as_json)


@settings.command()
@click.argument("file", type=FILE, default="tidegate.yaml")
@safe_option
@yes_option
@with_session
async def apply(session: Session, file: Path, safe: str | None, yes: bool) -> None:
    """Admin: change what FILE sets under `registry` and `pools`. What it leaves out stays as it is."""
    if calls := await _preview(session, file, err=True):
        await govern(session, calls, safe, None if yes else "Make these changes?")


async def _preview(session: Session, file: Path, as_json: bool = False, err: bool = False) -> list["Call"]:
    from tidegate.chain.live_settings import plan_update
    from tidegate.files import read_file
    from tidegate.settings import Changes

    currency, wanted = session.deployment.currency, read_file(file, Changes)
    update = await plan_update(session.chain, session.deployment, wanted)
    effects = await _effects(session, update.calls) if update.calls else []
    if as_json:
        changes = [asdict(change) for change in update.changes]
        click.echo(json.dumps({"changes": changes, "effects": effects and [asdict(effect) for effect in effects]}))
        return update.calls

    lines = [] if update.changes else ["Nothing to change."]
    if ignored := sorted(wanted.model_fields_set - {"registry", "pools"}):
        remedy = " `tidegate role` changes roles." if "roles" in ignored else ""
        lines.append(f"Not compared, and left as deployed: {', '.join(ignored)}.{remedy}")
    for change in update.changes:
        old, new = (_as_written(change.section, change.key, value, currency) for value in (change.old, change.new))
        lines.append(f"{f'{change.model}: ' if change.model else ''}{change.section}.{change.key}: {old} -> {new}")
    if effects is None:
        lines.append("This endpoint can't rehearse calls, so neither the ranges nor the effect were checked.")
    for effect in effects or []:
        old, new = readable(effect.old, currency), readable(effect.new, currency)
        lines.append(f"Effect on {effect.model}: {effect.key.replace('_', ' ')}: {old} -> {new}")
    click.echo("\n".join(lines), err=err)
    return update.calls


async def _effects(session: Session, calls: Sequence["Call"]) -> list["Change"] | None:
    """What the contracts would answer right after `calls`, where that differs from what they answer now."""
    from tidegate.chain.governance import try_out
    from tidegate.chain.live_settings import Change

    def measures(signal: Any, fee: int, batch_fee: int) -> dict[str, int]:
        fees = {f"fee_for_{_SAMPLE_UNITS}_units": Money(fee), "fee_for_1000_such_batch_inputs": Money(batch_fee)}
        return {"target_nodes": signal.decision.target, "shortfall": signal.decision.shortfall} | fees

    effects = []
    for pool in session.deployment.pools:
        views = [pool.allocator.signal(), pool.queue.quote(_SAMPLE_UNITS), pool.queue.quote_job(1000, _SAMPLE_UNITS)]
        if (values := await try_out(session.chain, session.deployment, [*views, *calls, *views])) is None:
            return None
        old, new = measures(*values[: len(views)]), measures(*values[-len(views) :])
        effects += [Change(pool.model, "effect", key, old[key], new[key]) for key in old if old[key] != new[key]]
    return effects


def _as_written(section: str, key: str, value: Any, currency: "Currency") -> Any:
    from tidegate.settings import PoolSettings, RegistrySettings, Shift, is_amount

    if section == "schedule":
        shifts = [Shift.unpack(*shift) for shift in value]
        return [shift.model_dump() | {"length": format_seconds(shift.length)} for shift in shifts]
    if section == "pool":
        return value
    model = RegistrySettings if section == "registry" else type(PoolSettings.model_fields[section].default)
    if is_amount(model, key):
        return currency.format(value)
    return format_seconds(value) if "seconds" in key or key.endswith("lifetime") else value


COMMANDS = [settings]
