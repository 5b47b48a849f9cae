"""The settings that a deployment has now, and the calls that would bring them in line with a file."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from tidegate.chain.abi import Call
from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.plan import opening_calls
from tidegate.chain.rpc import Chain
from tidegate.errors import TidegateError
from tidegate.settings import PoolSettings, Settings, in_units, require_time_to_start

Values = dict[str, Any]
"""One section, as the contracts hold it."""


@dataclass(frozen=True)
class Change:
    model: str | None
    section: str
    key: str
    old: Any
    new: Any


@dataclass
class Update:
    changes: list[Change] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)


async def read_pool(chain: Chain, pool: Pool) -> dict[str, Values]:
    """By the names of `PoolSettings`' sections."""
    queue, allocator, scaler = pool.queue, pool.allocator, pool.scaler
    calls = [queue.get_terms(), queue.get_intake(), queue.get_serving(), allocator.treasury(), allocator.get_settings()]
    calls += [scaler.get_settings(), scaler.bucket_seconds(), scaler.bucket_count()]
    terms, intake, serving, treasury, leasing, policy, seconds, count = await asyncio.gather(*map(chain.read, calls))
    return {
        "terms": terms.terms._asdict() | {"price_per_million_gas": terms.price_per_million_gas},
        "intake": intake.intake._asdict(),
        "serving": serving._asdict(),
        "budget": treasury.budget._asdict(),
        "leasing": leasing.leasing._asdict(),
        "window": {"bucket_seconds": seconds, "bucket_count": count},
        "scaling": policy.scaling._asdict(),
        "schedule": {"shifts": [tuple(shift) for shift in policy.schedule]},
    }


async def plan_update(chain: Chain, deployment: Deployment, settings: Settings) -> Update:
    """Only what the file sets counts, so a file about scaling can't put prices back to their defaults."""
    update, registry = Update(), deployment.registry

    def wanted(section: BaseModel) -> Values:
        return in_units(section, deployment.currency, only_set=True)

    def compare(model: str | None, section: str, old: Values, new: Values, setter: Callable[[Values], Call]) -> None:
        if changes := [Change(model, section, key, old[key], new[key]) for key in new if new[key] != old[key]]:
            update.changes += changes
            update.calls.append(setter(old | new))

    live = (await chain.read(registry.get_settings()))._asdict()
    compare(None, "registry", live, wanted(settings.registry), registry.set_settings)
    for pool_settings in settings.pools:
        pool = _deployed_pool(deployment, pool_settings)
        if not await chain.read(registry.is_pool(pool.allocator_address)):
            update.changes.append(Change(pool.model, "pool", "open", False, True))
            update.calls += opening_calls(deployment, pool)
        old = await read_pool(chain, pool)
        new = {name: wanted(getattr(pool_settings, name)) for name in old if name != "schedule"}
        shifts = pool_settings.schedule
        new["schedule"] = {} if shifts is None else {"shifts": [shift.packed() for shift in shifts]}
        _require_possible(pool, old, new)
        for name, setter in _setters(pool).items():
            compare(pool.model, name, old[name], new[name], setter)
    return update


def _deployed_pool(deployment: Deployment, settings: PoolSettings) -> Pool:
    try:
        return deployment.pool(settings.model)
    except TidegateError as error:
        raise TidegateError(f"{error}. Correct the name, or run `tidegate deploy --add-pools`") from None


def _require_possible(pool: Pool, old: dict[str, Values], new: dict[str, Values]) -> None:
    for key, value in new["window"].items():
        if value != old["window"][key]:
            raise TidegateError(f"window.{key} is fixed at {old['window'][key]} for {pool.model}; set it to that")
    intake, leasing = (old[name] | new[name] for name in ("intake", "leasing"))
    require_time_to_start(intake["request_lifetime"], leasing["start_seconds"])


def _setters(pool: Pool) -> dict[str, Callable[[Values], Call]]:
    return {
        "terms": lambda values: pool.queue.set_terms(values, values["price_per_million_gas"]),
        "intake": pool.queue.set_intake,
        "serving": pool.queue.set_serving,
        "budget": pool.allocator.set_budget,
        "leasing": pool.allocator.set_leasing,
        "scaling": pool.scaler.set_scaling,
        "schedule": lambda values: pool.scaler.set_schedule(values["shifts"]),
    }
