"""An anvil process of its own, over plain JSON-RPC."""

import json
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path
from threading import Thread

from tests.harness.chain import CHAIN_ID, FAUCET, FAUCET_BALANCE, GAS_LIMIT, START_TIME, Chain, Receipt
from tidegate.chain.abi import Reverted, checksummed


class AnvilChain(Chain):
    """Real receipts, and the real limit on code size. Use it in a `with` block, or call `close`."""

    def __init__(self):
        super().__init__()
        options = {
            "--port": 0,
            "--accounts": 1,
            "--chain-id": CHAIN_ID,
            "--hardfork": "prague",
            "--timestamp": START_TIME,
            "--gas-limit": GAS_LIMIT,
            "--gas-price": 0,
            "--base-fee": 0,
        }
        command = [Path(sys.executable).with_name("anvil"), "--auto-impersonate"]
        command += [str(part) for option in options.items() for part in option]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        try:
            host = next(line for line in self._process.stdout if line.startswith("Listening on")).split()[-1]
            # anvil logs each request, and would block on a full pipe.
            Thread(target=self._process.stdout.read, daemon=True).start()
            self.url = f"http://{host}"
            self._connection = HTTPConnection(host, timeout=120)
            self.rpc("anvil_setLoggingEnabled", False)
            self.rpc("anvil_setBlockTimestampInterval", 0)
            self.rpc("anvil_setBalance", FAUCET, hex(FAUCET_BALANCE))
            self._set_time()
        except BaseException:
            self._process.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._connection.close()
        self._process.kill()
        self._process.wait()

    def rpc(self, method, *params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        self._connection.request("POST", "/", body.encode(), {"Content-Type": "application/json"})
        response = json.load(self._connection.getresponse())
        if (error := response.get("error")) is None:
            return response["result"]
        if "revert" in error["message"]:
            raise self._error(_bytes(error.get("data", "0x")))
        if "EVM error" in error["message"] or "out of gas" in error["message"].lower():
            raise Reverted("Halted", {"reason": error["message"]})
        raise RuntimeError(f"{method}: {error}")

    def send(self, call, sender, gas=GAS_LIMIT):
        transaction = _transaction(call, sender, gas)
        # A receipt carries neither a return value nor an error, so the call is tried first.
        returned = _bytes(self.rpc("eth_call", transaction, "latest"))
        receipt = self.rpc("eth_sendTransactionSync", transaction)
        assert receipt["status"] == "0x1", f"{call.label} passed as a call and failed as a transaction"
        logs = [
            (checksummed(log["address"]), [_bytes(topic) for topic in log["topics"]], _bytes(log["data"]))
            for log in receipt["logs"]
        ]
        address = receipt["contractAddress"] and checksummed(receipt["contractAddress"])
        return Receipt(self, call, returned, int(receipt["gasUsed"], 16), logs, address)

    def read(self, call, sender=FAUCET):
        return call.decode(_bytes(self.rpc("eth_call", _transaction(call, sender, GAS_LIMIT), "latest")))

    def balance(self, address):
        return int(self.rpc("eth_getBalance", address, "latest"), 16)

    def nonce(self, address):
        return int(self.rpc("eth_getTransactionCount", address, "latest"), 16)

    def _set_time(self):
        self.rpc("evm_mine", self.now)

    def _snapshot(self):
        return self.rpc("evm_snapshot")

    def _restore(self, state):
        # anvil gives a receipt before it takes the transaction out of its pool, and would mine it again.
        while int(self.rpc("txpool_status")["pending"], 16):
            pass
        assert self.rpc("evm_revert", state), "this snapshot was used up"


def _transaction(call, sender, gas):
    fields = {"from": sender, "to": call.to, "data": "0x" + call.data.hex()}
    return fields | {"value": hex(call.value), "gas": hex(gas), "gasPrice": "0x0"}


def _bytes(text):
    return bytes.fromhex(text.removeprefix("0x"))
