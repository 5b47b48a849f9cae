"""Publishes the contracts' sources through Ape's explorer plugin."""

from collections.abc import Iterator

from ape import chain, networks, project
from ape.exceptions import ApeException

from tidegate.chain.abi import Contract
from tidegate.chain.deployment import Deployment
from tidegate.errors import TidegateError


def require_explorer() -> None:
    if networks.provider.network.explorer is None:
        raise TidegateError("Ape has no explorer for this network; install a plugin for one, such as ape-etherscan")


def publish_sources(deployment: Deployment) -> Iterator[Contract]:
    """Yields each contract once its explorer has it."""
    require_explorer()
    if (chain_id := networks.provider.chain_id) != deployment.chain_id:
        raise TidegateError(f"the deployment is on chain {deployment.chain_id}, not {chain_id}; give its --network")
    for contract in deployment.contracts():
        address = networks.provider.network.ecosystem.decode_address(contract.address)
        try:
            # Ape did not send the creation, so it must be told what is at the address.
            chain.contracts.cache_contract_type(address, project.get_contract(contract.artifact.name).contract_type)
            networks.provider.network.publish_contract(address)
        except ApeException as error:
            raise TidegateError(f"can't verify {contract.artifact.name}: {error}; `ape run verify` retries") from None
        yield contract
