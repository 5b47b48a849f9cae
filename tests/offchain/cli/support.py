"""Runs commands in this process, against a real anvil."""

import asyncio
import json
import shlex
from contextlib import contextmanager

from click.testing import CliRunner

from tidegate.chain.deployment import Deployment
from tidegate.chain.signer import KeySigner
from tidegate.cli import main
from tidegate.devnet.stack import local_chain


class Terminal:
    def __init__(self, loop, local):
        self.wait, self.local, self.chain = loop.run, local, local.chain

    def sender(self, name):
        return self.wait(self.local.account(name))

    def address(self, name):
        return self.sender(name).address

    def rpc(self, method, *params):
        return self.wait(self.chain.request(method, *params))

    def read(self, call):
        return self.wait(self.chain.read(call))

    def skip(self, seconds):
        self.rpc("evm_increaseTime", seconds)
        self.rpc("evm_mine")

    @property
    def deployment(self):
        return Deployment.load("deployment.json")

    def invoke(self, who, line, answer=None):
        """`who` is an account's name, or None for no key."""
        if who:
            self.sender(who)
        env = {"TIDEGATE_RPC_URL": self.local.url, "TIDEGATE_PRIVATE_KEY": who and self.local.keys[who]}
        env |= {"TIDEGATE_ACCOUNT": None, "TIDEGATE_DEPLOYMENT": None}
        return CliRunner(mix_stderr=False).invoke(main, shlex.split(line), answer, env, catch_exceptions=False)

    def run(self, who, line, answer=None):
        result = self.invoke(who, line, answer)
        assert result.exit_code == 0, result.stderr
        return result.stdout + result.stderr

    def json(self, line, who=None):
        result = self.invoke(who, line if "--safe" in line else f"{line} --json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def refusal(self, who, line, answer=None):
        """The one line that a mistake gets. It must have sent nothing."""
        before = self.rpc("eth_blockNumber")
        result = self.invoke(who, line, answer)
        assert result.exit_code in (1, 2), result.stdout
        assert self.rpc("eth_blockNumber") == before
        last = result.stderr.splitlines()[-1]
        assert "Error: " in last
        return last

    def send_as(self, address, transaction):
        """As a Safe would send what `--safe` printed."""
        self.rpc("anvil_setBalance", address, hex(10**18))
        self.rpc("anvil_impersonateAccount", address)
        fields = {"from": address, "to": transaction["to"], "data": transaction["data"], "gasPrice": hex(10**9)}
        sent = self.rpc("eth_sendTransactionSync", fields)
        assert sent["status"] == "0x1"


SAFE = KeySigner("5a" * 32).address


@contextmanager
def terminal_on_anvil(folder):
    with asyncio.Runner() as loop:
        starting = local_chain(folder)
        local = loop.run(starting.__aenter__())
        try:
            yield Terminal(loop, local)
        finally:
            loop.run(starting.__aexit__(None, None, None))
