"""Who holds a deployment's roles."""

from tidegate.chain.deployment import Deployment
from tidegate.chain.enums import Role
from tidegate.chain.rpc import Chain


async def holds_role(chain: Chain, deployment: Deployment, role: Role, account: str) -> bool:
    is_member, _ = await chain.read(deployment.authority.has_role(role, account))
    return bool(is_member)
