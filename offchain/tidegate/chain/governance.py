"""Restricted calls, which go through the deployment's `AccessManager` and may have to wait out a delay."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from eth_abi.exceptions import DecodingError

from tidegate.chain.abi import Call
from tidegate.chain.archive import every_event
from tidegate.chain.deployment import Deployment
from tidegate.chain.enums import Role
from tidegate.chain.rehearsal import rehearse
from tidegate.chain.rpc import Chain
from tidegate.errors import TidegateError

_ALLOW_ALL = "0x600160005260406000f3"
"""Code that answers any call with (true, 0), which is how an authority says "at once"."""


@dataclass(frozen=True)
class Route:
    """The next step for some restricted calls. They take effect together or not at all."""

    transaction: Call | None
    """None while they are all scheduled and only time has to pass."""
    ready_at: int | None = None
    """None if the transaction carries them out."""


@dataclass(frozen=True)
class Operation:
    """A call that is scheduled, and has not been carried out, cancelled or left to expire."""

    id: bytes
    caller: str
    call: Call
    ready_at: int
    description: str


async def route(chain: Chain, deployment: Deployment, caller: str, calls: Sequence[Call]) -> Route:
    authority, now = deployment.authority, await present(chain)
    to_schedule, ready_at = [], 0
    for call in calls:
        immediate, delay = await chain.read(authority.can_call(caller, call.to, call.data[:4]))
        if immediate:
            continue
        if not delay:
            role = Role(await chain.read(authority.get_target_function_role(call.to, call.data[:4]))).name.lower()
            raise TidegateError(f"{caller} is no {role} of this deployment; `tidegate role list` shows who is")
        operation = await chain.read(authority.hash_operation(caller, call.to, call.data))
        if not (due := await chain.read(authority.get_schedule(operation))):
            to_schedule.append(authority.schedule(call.to, call.data, 0))
        ready_at = max(ready_at, due or now + delay)
    if to_schedule:
        return Route(together(deployment, to_schedule), ready_at)
    if ready_at > now:
        return Route(None, ready_at)
    return Route(together(deployment, [authority.execute(call.to, call.data) for call in calls]))


def together(deployment: Deployment, calls: Sequence[Call]) -> Call:
    """One transaction for several calls to the authority."""
    return deployment.authority.multicall([call.data for call in calls])


async def try_out(chain: Chain, deployment: Deployment, calls: Sequence[Call]) -> list[Any] | None:
    """Rehearse calls as if no role or delay applied, so that one which must fail does so now and not after a day."""
    anyone = deployment.proofs_address
    return await rehearse(chain, anyone, calls, {deployment.authority_address: _ALLOW_ALL})


async def present(chain: Chain) -> int:
    """About the next block's time. An idle chain's newest block can be old."""
    return max((await chain.block()).timestamp, int(time.time()))


async def role_holders(chain: Chain, deployment: Deployment) -> dict[Role, dict[str, int]]:
    """For each role, its holders and the delay on their calls."""
    authority, holders = deployment.authority, {role: dict[str, int]() for role in Role}
    for granted in await every_event(chain, deployment, authority, "RoleGranted"):
        is_member, delay = await chain.read(authority.has_role(granted["role_id"], granted["account"]))
        # An admin can invent other roles, but they allow nothing until it also binds functions to them.
        if is_member and granted["role_id"] in holders:
            holders[Role(granted["role_id"])][granted["account"]] = delay
    return holders


async def pending_operations(chain: Chain, deployment: Deployment) -> list[Operation]:
    """Oldest first."""
    authority, found = deployment.authority, dict[bytes, Operation]()
    for event in await every_event(chain, deployment, authority, "OperationScheduled"):
        found.pop(event["operation_id"], None)
        if ready_at := await chain.read(authority.get_schedule(event["operation_id"])):
            call, description = _describe(deployment, Call(event["target"], event["data"], "call"))
            found[event["operation_id"]] = Operation(
                event["operation_id"], event["caller"], call, ready_at, description
            )
    return list(found.values())


def _describe(deployment: Deployment, call: Call) -> tuple[Call, str]:
    for contract in deployment.contracts():
        for entry in contract.artifact.functions.values():
            if (contract.address, entry.selector) == (call.to, call.data[:4]):
                label = f"{contract.artifact.name}.{entry.name}"
                try:
                    arguments = repr(entry.inputs.decode(call.data[4:])).replace("record(", "(")
                except DecodingError:
                    break
                return replace(call, label=label), label + arguments
    return call, f"0x{call.data.hex()}"
