"""Drives `solidity/Puppet.sol`, a contract account that misbehaves on request."""

from enum import IntEnum

from tests.harness.chain import FAUCET
from tests.harness.compiler import fixture_artifact
from tidegate.chain.abi import ZERO_ADDRESS

Mode = IntEnum("Mode", "ACCEPT REVERT BURN_GAS RETURN_BOMB REENTER", start=0)


class Puppet:
    def __init__(self, chain):
        self.chain = chain
        self.contract = chain.deploy(fixture_artifact("Puppet"))
        self.address = self.contract.address

    def behave(self, mode, call=None):
        """Sets how it takes a callback or a payment. `call` is what it makes when it re-enters."""
        target, data = (call.to, call.data) if call else (ZERO_ADDRESS, b"")
        self.chain.send(self.contract.behave(mode, target, data), FAUCET)

    def act(self, call):
        """Sends `call` in the puppet's name, and returns what that returned."""
        receipt = self.chain.send(self.contract.act(call.to, call.data).paying(call.value), FAUCET)
        return call.decode(receipt.value)
