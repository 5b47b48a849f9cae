"""Works out every transaction of a deployment in advance. Does no I/O.

A contract's address follows from its deployer and nonce, so contracts that need each other can be given each
other's addresses as immutables, and none has a set-up call that someone else could make first.
"""

from dataclasses import dataclass, replace

import rlp  # type: ignore[import-untyped]
from eth_utils.crypto import keccak

from tidegate.chain.abi import ZERO_ADDRESS, Call, Contract, artifact, checksummed
from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.enums import Role
from tidegate.chain.profiles import BLOCKS_PER_BUCKET, LOCAL_CHAIN_IDS, ChainProfile, profile_for
from tidegate.errors import TidegateError
from tidegate.settings import PoolSettings, Settings, in_units
from tidegate.units import Currency

ROLE_FUNCTIONS: dict[str, dict[Role, list[str]]] = {
    "Authority": {Role.GUARDIAN: ["dismiss"]},
    "ProviderRegistry": {
        Role.CURATOR: ["set_approval", "remove_offer"],
        Role.MONITOR: ["correct_latency", "slash"],
    },
    "PaymentChannels": {Role.GATEWAY: ["settle"]},
    "RequestQueue": {Role.GUARDIAN: ["set_paused"], Role.GATEWAY: ["report_demand"]},
    "NodeAllocator": {Role.GUARDIAN: ["set_paused"], Role.MONITOR: ["attest"]},
}
"""Every restricted function that is not named here is the admin's."""


@dataclass(frozen=True)
class Plan:
    deployment: Deployment
    calls: list[Call]
    """To be sent by the deployer in this order. Creations come first, with no other transaction between them."""

    @property
    def creations(self) -> int:
        return sum(call.to is None for call in self.calls)


def plan_deployment(
    settings: Settings, currency: Currency, deployer: str, nonce: int, chain_id: int, first_block: int = 0
) -> Plan:
    calls: list[Call] = []
    admin = settings.roles.admin or deployer
    authority, registry, channels, proofs = (created_address(deployer, nonce + offset) for offset in range(4))
    registry_settings = in_units(settings.registry, currency)
    registry_settings["slash_recipient"] = settings.registry.slash_recipient or admin
    calls += [
        artifact("Authority").deploy(deployer),
        artifact("ProviderRegistry").deploy(authority, currency.token or ZERO_ADDRESS, registry_settings),
        artifact("PaymentChannels").deploy(authority, registry, settings.channel_notice_seconds),
        artifact("JobProofs").deploy(),
    ]
    pools, profile = [], profile_for(chain_id, settings.chain)
    for pool_settings in settings.pools:
        pools.append(_place_pool(pool_settings, deployer, nonce + len(calls)))
        calls += _create_pool(_fit_window(pool_settings, chain_id, profile), pools[-1], currency, authority, registry)

    deployment = Deployment(
        chain_id=chain_id,
        chain=profile,
        first_block=first_block,
        currency=currency,
        authority_address=authority,
        registry_address=registry,
        channels_address=channels,
        proofs_address=proofs,
        pools=pools,
        gateway_urls=settings.gateway_urls,
    )
    calls += [deployment.registry.add_pool(pool.allocator_address) for pool in pools]
    for pool, pool_settings in zip(pools, settings.pools, strict=True):
        if pool_settings.schedule:
            calls.append(pool.scaler.set_schedule([shift.packed() for shift in pool_settings.schedule]))
    calls.append(_assign_roles(deployment, settings, deployer))
    return Plan(deployment, calls)


def plan_more_pools(settings: Settings, deployment: Deployment, deployer: str, nonce: int) -> Plan:
    """Creates the pools that `deployment` lacks. Anyone can; they do nothing until an admin sends `opening_calls`."""
    calls, pools = list[Call](), list(deployment.pools)
    shared = (deployment.currency, deployment.authority_address, deployment.registry_address)
    for pool_settings in settings.pools:
        if all(pool.model != pool_settings.model for pool in pools):
            pools.append(_place_pool(pool_settings, deployer, nonce + len(calls)))
            calls += _create_pool(_fit_window(pool_settings, deployment.chain_id, deployment.chain), pools[-1], *shared)
    if not calls:
        raise TidegateError("the deployment has a pool for every model in the settings; add one under `pools`")
    return Plan(deployment.model_copy(update={"pools": pools}), calls)


def opening_calls(deployment: Deployment, pool: Pool) -> list[Call]:
    calls = _bind_functions(deployment, [pool.queue, pool.allocator])
    return [*calls, deployment.registry.add_pool(pool.allocator_address)]


def planned_holders(settings: Settings, deployer: str) -> dict[Role, dict[str, int]]:
    """For each role, its holders and the delay on their calls."""
    roles = settings.roles
    admin = roles.admin or deployer
    # `tidegate up` does all three jobs with the deployer's key.
    worker = admin if settings.solo is None else deployer
    named = {
        Role.GUARDIAN: (roles.guardians, admin),
        Role.CURATOR: (roles.curators, worker),
        Role.MONITOR: (roles.monitors, worker),
        Role.GATEWAY: (roles.gateways, worker),
    }
    holders = {role: dict.fromkeys([other] if given is None else given, 0) for role, (given, other) in named.items()}
    # Last, since the deployer needs its own power to grant the others.
    return holders | {Role.ADMIN: {admin: roles.admin_delay}}


def _fit_window(settings: PoolSettings, chain_id: int, profile: ChainProfile) -> PoolSettings:
    """A window is fixed for good. A local chain is exempt, since it may mine on demand."""
    if chain_id in LOCAL_CHAIN_IDS:
        return settings
    fitted, least = settings.fitted_to(profile), profile.least_bucket_seconds
    if fitted.window.bucket_seconds < least:
        raise TidegateError(
            f"a bucket must span {BLOCKS_PER_BUCKET} blocks; "
            f"set window.bucket_seconds of {settings.model} to at least {least}s"
        )
    return fitted


def _place_pool(settings: PoolSettings, deployer: str, nonce: int) -> Pool:
    scaler, queue, allocator = (created_address(deployer, nonce + offset) for offset in range(3))
    return Pool(
        model=settings.model, api=settings.api, scaler_address=scaler, queue_address=queue, allocator_address=allocator
    )


def _create_pool(settings: PoolSettings, pool: Pool, currency: Currency, authority: str, registry: str) -> list[Call]:
    terms = in_units(settings.terms, currency)
    queue = [terms, terms["price_per_million_gas"], dict(settings.intake), dict(settings.serving)]
    allocator = [settings.model, in_units(settings.budget, currency), in_units(settings.leasing, currency)]
    window = (settings.window.bucket_seconds, settings.window.bucket_count)
    shared = (authority, registry, pool.scaler_address)
    return [
        artifact("Scaler").deploy(authority, pool.queue_address, *window, dict(settings.scaling)),
        artifact("RequestQueue").deploy(*shared, pool.allocator_address, queue),
        artifact("NodeAllocator").deploy(*shared, pool.queue_address, allocator),
    ]


def _bind_functions(deployment: Deployment, targets: list[Contract]) -> list[Call]:
    return [
        deployment.authority.set_target_function_role(
            target.address, [target.artifact.functions[name].selector for name in names], role
        )
        for target in targets
        for role, names in ROLE_FUNCTIONS.get(target.artifact.name, {}).items()
    ]


def _assign_roles(deployment: Deployment, settings: Settings, deployer: str) -> Call:
    """One transaction, so that the deployer's power ends exactly when everyone else's begins."""
    authority, holders = deployment.authority, planned_holders(settings, deployer)
    steps = _bind_functions(deployment, deployment.contracts())
    steps += [authority.grant_role(role, *holder) for role in holders for holder in holders[role].items()]
    if deployer not in holders[Role.ADMIN]:
        steps.append(authority.renounce_role(Role.ADMIN, deployer))
    return replace(authority.multicall([step.data for step in steps]), label="assign the roles")


def created_address(deployer: str, nonce: int) -> str:
    return checksummed(keccak(rlp.encode([bytes.fromhex(deployer[2:]), nonce]))[12:])
