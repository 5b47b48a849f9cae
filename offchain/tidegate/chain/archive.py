"""Rare events over a deployment's whole life."""

from tidegate.chain.abi import Contract, Event
from tidegate.chain.deployment import Deployment
from tidegate.chain.rpc import Chain, RpcError, RpcUnreachable, decode_log


async def all_at_once(
    chain: Chain, deployment: Deployment, contract: Contract, *topics: bytes | None
) -> list[Event] | None:
    """Many endpoints answer any range that has few results, which saves thousands of queries. None if this won't."""
    encoded = [topic and "0x" + topic.hex() for topic in topics]
    query = {"address": contract.address, "topics": encoded, "fromBlock": hex(deployment.first_block)}
    try:
        logs = await chain.request("eth_getLogs", query | {"toBlock": "latest"})
    except (RpcError, RpcUnreachable):
        return None
    return [decode_log(contract, entry) for entry in logs]


async def every_event(chain: Chain, deployment: Deployment, contract: Contract, name: str) -> list[Event]:
    """Oldest first."""
    topic = contract.artifact.topic(name)
    if (events := await all_at_once(chain, deployment, contract, topic)) is not None:
        return events
    return await chain.events(contract, [topic], deployment.first_block, (await chain.block()).number)
