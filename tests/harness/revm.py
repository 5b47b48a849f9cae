"""An EVM inside this process."""

import re

from pyrevm import EVM, BlockEnv, CfgEnv, Env

from tests.harness.chain import CHAIN_ID, FAUCET, FAUCET_BALANCE, GAS_LIMIT, START_TIME, Chain, Receipt
from tidegate.chain.abi import Reverted, checksummed

# For deployments, so that builds without the optimizer fit.
_NO_SIZE_LIMIT = 2**24
_NO_GAS_LIMIT = 2**32


class RevmChain(Chain):
    """Fast, but `gas_used` is too low: pyrevm keeps storage warm from one transaction to the next."""

    on_create = None
    """Called with each new chain, so that a mutation run can reach those that tests make."""

    def __init__(self, now=START_TIME):
        super().__init__(now)
        config = CfgEnv(chain_id=CHAIN_ID, limit_contract_code_size=_NO_SIZE_LIMIT)
        self.evm = EVM(env=Env(cfg=config), gas_limit=_NO_GAS_LIMIT, spec_id="CANCUN")
        self.evm.set_balance(FAUCET, FAUCET_BALANCE)
        self._set_time()
        if RevmChain.on_create:
            RevmChain.on_create(self)

    def send(self, call, sender, gas=GAS_LIMIT):
        returned, address = self._run(call, sender, gas)
        result = self.evm.result
        logs = [(log.address, *log.data) for log in result.logs]
        return Receipt(self, call, returned, result.gas_used, logs, address)

    def read(self, call, sender=FAUCET):
        state = self._snapshot()
        try:
            return call.decode(self._run(call, sender, GAS_LIMIT)[0])
        finally:
            self._restore(state)

    def balance(self, address):
        return self.evm.get_balance(address)

    def nonce(self, address):
        """Only deployments count here."""
        return self.evm.basic(address).nonce

    def _run(self, call, sender, gas):
        try:
            if call.to is None:
                return b"", checksummed(self.evm.deploy(sender, call.data, call.value, _NO_GAS_LIMIT))
            return self.evm.message_call(sender, call.to, call.data, call.value, gas), None
        except RuntimeError as failure:
            # pyrevm gives a failure only as text.
            if revert := re.match(r"Revert .*output: 0x(\w*)", str(failure)):
                raise self._error(bytes.fromhex(revert[1])) from None
            if str(failure).startswith("Halt"):
                raise Reverted("Halted", {"reason": str(failure)}) from None
            raise
        finally:
            self.evm.reset_transient_storage()

    def _set_time(self):
        self.evm.set_block_env(BlockEnv(timestamp=self.now, prevrandao=bytes(32), excess_blob_gas=0))

    def _snapshot(self):
        return self.evm.snapshot()

    def _restore(self, state):
        self.evm.revert(state)
