"""Who holds a deployment's roles, and how one is taken away."""

from tidegate.chain.abi import Call
from tidegate.chain.deployment import Deployment
from tidegate.chain.enums import Role
from tidegate.chain.rpc import Chain


async def holds_role(chain: Chain, deployment: Deployment, role: Role, account: str) -> bool:
    is_member, _ = await chain.read(deployment.authority.has_role(role, account))
    return bool(is_member)


async def revocation(chain: Chain, deployment: Deployment, caller: str, role: Role, account: str) -> Call:
    """The guardian's call, which takes effect at once, if `caller` may make it. Otherwise the admin's."""
    if role not in (Role.ADMIN, Role.GUARDIAN) and await holds_role(chain, deployment, Role.GUARDIAN, caller):
        return deployment.authority.dismiss(role, account)
    return deployment.authority.revoke_role(role, account)
