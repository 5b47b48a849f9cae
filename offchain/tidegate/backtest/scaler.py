"""The packaged `Scaler` contract, running in this process beside a queue that only answers `backlog()`."""

import re
from collections.abc import Iterable, Sequence

from pyrevm import EVM, AccountInfo, BlockEnv, CfgEnv, Env

from tidegate.chain.abi import Contract, artifact, decode_revert
from tidegate.settings import PoolSettings

_QUEUE = "0x" + "11" * 20
_ADMIN = "0x" + "22" * 20
_AUTHORITY = "0x" + "33" * 20
_EMPTY_WORD = bytes(32)


def pack_bucket(epoch: int, requests: int, units: int) -> int:
    """A `Bucket`."""
    return epoch << 64 | min(requests, 2**24 - 1) << 40 | min(units, 2**40 - 1)


def words(values: Iterable[int]) -> bytes:
    """The ABI's encoding of unsigned numbers. The general encoder would take longer than the policy."""
    return b"".join([value.to_bytes(32) for value in values])


def _code_that_returns(data: bytes) -> bytes:
    """PUSH2 size, DUP1, PUSH1 10, PUSH0, CODECOPY, PUSH0, RETURN; then the data, from byte 10."""
    return b"\x61" + len(data).to_bytes(2) + b"\x80\x60\x0a\x5f\x39\x5f\xf3" + data


class Scaler:
    def __init__(self, pool: PoolSettings, schedule: Sequence[Sequence[int]] = ()) -> None:
        self._evm = evm = EVM(env=Env(cfg=CfgEnv(perf_analyse_created_bytecodes="analyse")), spec_id="CANCUN")
        scaler = artifact("Scaler")
        window = (pool.window.bucket_seconds, pool.window.bucket_count)
        # An authority that allows every call at once.
        evm.insert_account_info(_AUTHORITY, AccountInfo(code=_code_that_returns(words((1, 0)))))
        try:
            self._address = evm.deploy(_ADMIN, scaler.deploy(_AUTHORITY, _QUEUE, *window, dict(pool.scaling)).data)
            evm.message_call(_ADMIN, self._address, Contract(scaler, self._address).set_schedule(schedule).data)
        except RuntimeError as failure:
            # pyrevm gives a revert only as text.
            if revert := re.search(r"output: 0x(\w*)", str(failure)):
                raise decode_revert(bytes.fromhex(revert[1])) from None
            raise
        self._archive = scaler.functions["archive"].selector + _EMPTY_WORD
        self._decide = scaler.functions["decide"].selector
        fields = [member["name"] for member in scaler.functions["decide"].item["outputs"][0]["components"]]
        self._target = slice(32 * fields.index("target"), 32 * fields.index("target") + 32)
        self._slots = pool.scaling.node_slots

    def archive(self, bucket: int) -> None:
        # No transaction may come from an account that has code.
        self._evm.insert_account_info(_QUEUE, AccountInfo())
        self._evm.message_call(_QUEUE, self._address, self._archive + bucket.to_bytes(32))

    def target(self, time: int, nodes: int, bucket: int, waiting: int, waiting_chunks: int, jobs: bytes) -> int:
        """The nodes that the policy wants. `jobs` holds three words for each: inputs, units and deadline."""
        evm = self._evm
        backlog = words((32, bucket, 0, waiting, waiting_chunks, 160, len(jobs) // 96)) + jobs
        evm.insert_account_info(_QUEUE, AccountInfo(code=_code_that_returns(backlog)))
        evm.set_block_env(BlockEnv(timestamp=time, prevrandao=_EMPTY_WORD, excess_blob_gas=0))
        fleet = words((nodes * self._slots, self._slots if nodes else 0))
        before = evm.snapshot()
        decision = evm.message_call(_ADMIN, self._address, self._decide + fleet)
        evm.revert(before)  # Or its journal grows with every call.
        return int.from_bytes(decision[self._target])
