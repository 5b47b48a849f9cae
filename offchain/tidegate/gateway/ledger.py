"""The meter: what each key has spent, and which leases earned it. Every change is in SQLite before it counts.

A row of `charges` holds what one lease earned from one key in one round, and the key's running total at that
point. The chain takes running totals too, so a row is settled exactly when the chain's total has reached its own.
Nothing has to be recorded after a settlement, and so no crash can fall between the two.
"""

import sqlite3
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(eq=False, slots=True)
class Account:
    """A channel as the chain last showed it, and what the gateway has metered on top."""

    channel: int
    secret_hash: bytes
    deposit: int = 0
    settled: int = 0
    closes_at: int = 0
    closing: bool = False
    spent: int = 0
    """Settled or not."""
    held: int = 0
    """The most that the requests in flight can cost."""

    @property
    def available(self) -> int:
        return max(0, self.deposit - self.spent - self.held)


class Payee(NamedTuple):
    pool: str
    """The allocator's address."""
    lease: int


class Earning(NamedTuple):
    payee: Payee
    amount: int
    total: int


_OF_ACCOUNT = "contract = ? AND channel = ? AND secret_hash = ?"


class Ledger:
    def __init__(self, database: sqlite3.Connection, contract: str) -> None:
        self._database, self._contract = database, contract
        (self._round,) = database.execute("SELECT coalesce(max(round), 0) + 1 FROM charges").fetchone()
        self._earned_this_round: dict[tuple[Account, Payee], int] = {}

    def channels(self) -> list[int]:
        """Those with anything on record."""
        query = "SELECT channel FROM charges WHERE contract = ?1 UNION SELECT channel FROM streams WHERE contract = ?1"
        return [channel for (channel,) in self._database.execute(query, (self._contract,))]

    def restore(self, account: Account) -> None:
        """Bring a newly read account up to its record, and charge the streams that a crash cut short."""
        account.spent = max([account.settled, *(earning.total for earning in self.unsettled(account))])
        query = f"SELECT id, pool, lease, amount FROM streams WHERE {_OF_ACCOUNT}"
        for stream, pool, lease, amount in self._database.execute(query, self._key(account)).fetchall():
            self.charge(account, Payee(pool, lease), int(amount), stream)

    def note_stream(self, account: Account, payee: Payee, amount: int, stream: int | None) -> int:
        """Record what a stream would cost if it ended now. Returns its id, for the next note and for `charge`."""
        with self._database as database:
            row = (stream, *self._key(account), *payee, str(amount))
            return database.execute("REPLACE INTO streams VALUES (?, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0

    def charge(self, account: Account, payee: Payee, amount: int, stream: int | None = None) -> None:
        """Never takes the account past its deposit."""
        amount = max(0, min(amount, account.deposit - account.spent))
        earned, total = self._earned_this_round.get((account, payee), 0) + amount, account.spent + amount
        with self._database as database:
            if stream is not None:
                database.execute("DELETE FROM streams WHERE id = ?", (stream,))
            if amount:
                row = (*self._key(account), self._round, *payee, str(earned), str(total))
                database.execute("REPLACE INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        self._earned_this_round[account, payee], account.spent = earned, total

    def start_round(self) -> None:
        """Later charges go into new rows, so that a settlement covers each row wholly or not at all."""
        self._round += 1
        self._earned_this_round.clear()

    def unsettled(self, account: Account) -> list[Earning]:
        query = f"SELECT pool, lease, amount, total FROM charges WHERE {_OF_ACCOUNT}"
        rows = self._database.execute(query, self._key(account))
        earnings = (Earning(Payee(pool, lease), int(amount), int(total)) for pool, lease, amount, total in rows)
        return [earning for earning in earnings if earning.total > account.settled]

    def forget(self, account: Account, up_to: int) -> None:
        """Delete the rows that a running total of `up_to` covers."""
        with self._database as database:
            totals = database.execute(f"SELECT total FROM charges WHERE {_OF_ACCOUNT}", self._key(account)).fetchall()
            covered = [(*self._key(account), total) for (total,) in totals if int(total) <= up_to]
            database.executemany(f"DELETE FROM charges WHERE {_OF_ACCOUNT} AND total = ?", covered)

    def _key(self, account: Account) -> tuple[str, int, bytes]:
        # With the hash, since a reorganised or restarted chain can give a channel's number to another key.
        return self._contract, account.channel, account.secret_hash
