"""Source verification, up to the explorer's door."""

import pytest
from ape.exceptions import NetworkError

from tidegate.chain.plan import plan_deployment
from tidegate.chain.verification import publish_sources
from tidegate.errors import TidegateError
from tidegate.settings import PoolSettings, Settings
from tidegate.units import Currency


def test_the_explorer_is_given_each_contracts_source(accounts, chain, monkeypatch):
    deployer, network = accounts[0], chain.provider.network
    settings = Settings(pools=[PoolSettings(model="model")])
    plan = plan_deployment(settings, Currency(), deployer.address, deployer.nonce, chain.chain_id)
    for call in plan.calls[: plan.creations]:
        deployer.call(network.ecosystem.create_transaction(data=call.data))
    with pytest.raises(TidegateError, match="no explorer"):
        list(publish_sources(plan.deployment))

    class Explorer:
        name, sources = "stand-in", []

        def publish_contract(self, address):
            if len(self.sources) == 7:
                raise NetworkError("busy")
            # As ape-etherscan finds the source.
            self.sources.append(chain.contracts.instance_at(address).contract_type.source_id)

    monkeypatch.setitem(vars(network), "explorer", Explorer())
    published = list(publish_sources(plan.deployment))
    assert Explorer.sources == [f"contracts/{contract.artifact.name}.sol" for contract in published]
    assert published == plan.deployment.contracts()
    with pytest.raises(TidegateError, match="busy; `ape run verify` retries"):
        list(publish_sources(plan.deployment))
