"""Works out every transaction of a deployment in advance. Does no I/O.

A contract's address follows from its deployer and nonce, so contracts that need each other can be given each
other's addresses as immutables, and none has a set-up call that someone else could make first.
"""

from dataclasses import dataclass

import rlp  # type: ignore[import-untyped]
from eth_utils.crypto import keccak

from tidegate.chain.abi import ZERO_ADDRESS, Call, Contract, artifact, checksummed
from tidegate.chain.deployment import Deployment, Pool
from tidegate.chain.enums import Role
from tidegate.chain.profiles import profile_for
from tidegate.settings import PoolSettings, Roles, Settings, in_units
from tidegate.units import Currency

ROLE_FUNCTIONS: dict[str, dict[Role, list[str]]] = {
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
    """To be sent by the deployer in this order, with no other transaction of its own in between."""


def plan_deployment(
    settings: Settings, currency: Currency, deployer: str, nonce: int, chain_id: int, first_block: int = 0
) -> Plan:
    calls: list[Call] = []

    def upcoming(offset: int) -> str:
        return created_address(deployer, nonce + len(calls) + offset)

    admin = settings.roles.admin or deployer
    authority, registry, channels, proofs = map(upcoming, range(4))
    registry_settings = in_units(settings.registry, currency)
    registry_settings["slash_recipient"] = settings.registry.slash_recipient or admin
    calls += [
        artifact("Authority").deploy(deployer),
        artifact("ProviderRegistry").deploy(authority, currency.token or ZERO_ADDRESS, registry_settings),
        artifact("PaymentChannels").deploy(authority, registry, settings.channel_notice_seconds),
        artifact("JobProofs").deploy(),
    ]
    pools = []
    for pool_settings in settings.pools:
        pool = Pool(
            model=pool_settings.model,
            api=pool_settings.api,
            scaler_address=upcoming(0),
            queue_address=upcoming(1),
            allocator_address=upcoming(2),
        )
        pools.append(pool)
        calls += _create_pool(pool_settings, pool, currency, authority, registry)

    deployment = Deployment(
        chain_id=chain_id,
        chain=profile_for(chain_id, settings.chain),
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
    calls.append(_assign_roles(deployment, settings.roles, deployer, admin))
    return Plan(deployment, calls)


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


def _assign_roles(deployment: Deployment, roles: Roles, deployer: str, admin: str) -> Call:
    """One transaction, so that the deployer's power ends exactly when everyone else's begins."""
    authority = deployment.authority
    targets: list[Contract] = [deployment.registry, deployment.channels]
    targets += [contract for pool in deployment.pools for contract in (pool.queue, pool.allocator)]
    steps = [
        authority.set_target_function_role(
            target.address, [target.artifact.functions[name].selector for name in names], role
        )
        for target in targets
        for role, names in ROLE_FUNCTIONS[target.artifact.name].items()
    ]
    members = {
        Role.GUARDIAN: roles.guardians,
        Role.CURATOR: roles.curators,
        Role.MONITOR: roles.monitors,
        Role.GATEWAY: roles.gateways,
    }
    for role, holders in members.items():
        steps += [authority.grant_role(role, holder, 0) for holder in ([admin] if holders is None else holders)]
    steps.append(authority.grant_role(Role.ADMIN, admin, roles.admin_delay))
    if admin != deployer:
        steps.append(authority.renounce_role(Role.ADMIN, deployer))
    return authority.multicall([step.data for step in steps])


def created_address(deployer: str, nonce: int) -> str:
    return checksummed(keccak(rlp.encode([bytes.fromhex(deployer[2:]), nonce]))[12:])
