"""What both chains have in common. Gas is free on them, and the clock moves only when a test moves it."""

from abc import ABC, abstractmethod
from contextlib import contextmanager
from functools import cache, cached_property

from eth_utils.crypto import keccak

from tidegate.chain.abi import Call, Contract, Reverted, checksummed, decode_revert

CHAIN_ID = 31337
GAS_LIMIT = 60_000_000
START_TIME = 1_799_020_800
"""Midnight UTC on Monday 4 January 2027, so that buckets, hours and weeks all begin here."""


@cache
def address_of(name):
    return checksummed(keccak(text=name)[12:])


FAUCET = address_of("faucet")
FAUCET_BALANCE = 10**45


class Receipt:
    """A transaction that succeeded. `address` is the contract that it created, if any."""

    def __init__(self, chain, call, returned, gas_used, logs, address=None):
        self._chain, self._call, self._returned, self._logs = chain, call, returned, logs
        self.gas_used, self.address = gas_used, address

    @property
    def value(self):
        """What the function returned."""
        return self._call.decode(self._returned)

    @cached_property
    def events(self):
        known = self._chain.contracts
        return [known[address].decode_event(*log) for address, *log in self._logs if address in known]

    def named(self, name):
        return [event for event in self.events if event.name == name]

    def one(self, name):
        """The only event of this name."""
        matches = self.named(name)
        assert len(matches) == 1, f"expected one {name} among {[event.name for event in self.events]}"
        return matches[0]

    def check(self, name, /, **values):
        """Requires exactly one event of this name, with those of its arguments that are given."""
        event = self.one(name)
        found = {key: event[key] for key in values}
        assert found == values, f"expected {name} {values}, got {found}"
        return self


class Chain(ABC):
    """A failed call raises `Reverted` and changes nothing. Running out of gas is `Reverted("Halted")`."""

    def __init__(self, now=START_TIME):
        self.now = now
        self.contracts = {}
        self._funded = set()

    def account(self, name):
        """The address for `name`, which starts with plenty of the native coin."""
        address = address_of(name)
        if address not in self._funded:
            self._funded.add(address)
            self.transfer(FAUCET, address, 10**36)
        return address

    def transfer(self, sender, to, amount):
        return self.send(Call(to, b"", "transfer", amount), sender)

    def deploy(self, artifact, *arguments, sender=FAUCET):
        return self.watch(Contract(artifact, self.send(artifact.deploy(*arguments), sender).address))

    def watch(self, contract):
        """Decodes this contract's events and errors from now on."""
        self.contracts[contract.address] = contract
        return contract

    def skip(self, seconds):
        self.warp(self.now + seconds)

    def warp(self, timestamp):
        assert timestamp >= self.now, "the clock can't go back"
        self.now = timestamp
        self._set_time()

    def snapshot(self):
        return self._snapshot(), self.now, set(self._funded), dict(self.contracts)

    def restore(self, snapshot):
        """Goes back to `snapshot`, which is then used up, as are all later ones."""
        state, self.now, self._funded, self.contracts = snapshot
        self._restore(state)
        self._set_time()

    @contextmanager
    def isolated(self):
        """Undoes all that the block does."""
        snapshot = self.snapshot()
        try:
            yield
        finally:
            self.restore(snapshot)

    @abstractmethod
    def send(self, call, sender, gas=GAS_LIMIT):
        """Runs a transaction from any address, and returns its `Receipt`."""

    @abstractmethod
    def read(self, call, sender=FAUCET):
        """What `call` would return. Nothing changes."""

    @abstractmethod
    def balance(self, address):
        """In the native coin."""

    @abstractmethod
    def nonce(self, address): ...

    @abstractmethod
    def _set_time(self): ...

    @abstractmethod
    def _snapshot(self): ...

    @abstractmethod
    def _restore(self, state): ...

    def _error(self, data):
        error = decode_revert(data)
        if error.name == "Reverted":
            for contract in self.contracts.values():
                if entry := contract.artifact.errors.get(data[:4]):
                    return Reverted(entry.name, entry.inputs.decode(data[4:])._asdict())
        return error


@contextmanager
def reverts(error, /, **values):
    """Requires the block to revert with `error`, and with those of its arguments that are given."""
    try:
        yield
    except Reverted as caught:
        found = {key: caught.values.get(key) for key in values}
        if caught.name == "OutOfRange" and "name" in found:
            found["name"] = found["name"].rstrip(b"\0").decode()
        if (caught.name, found) != (error, values):
            raise AssertionError(f"expected {error} {values}, got {caught.name}: {caught}") from None
    else:
        raise AssertionError(f"expected {error}, but nothing reverted")
