"""Keeps payloads for a stated time."""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tidegate.payloads import wire
from tidegate.payloads.commitments import Sealed
from tidegate.payloads.remote import MAX_TRANSFER_BYTES
from tidegate.web.serving import ApiError

UNPAID_SECONDS = 3600
"""How long an upload waits for its transaction."""
MAX_UNPAID_BYTES_EACH = 512 * 2**20
MAX_UNPAID_BYTES = 4 * 2**30
SMALL_PAYER_BYTES = 2**20
"""Payers with less than this waiting have as much room again, so that large uploads can't shut them out."""
_ROW_BYTES = 256


class BundleKey(NamedTuple):
    """A request's or a job's inputs, or a ticket's answers. With the payer in it, no one can take another's name."""

    queue: str
    payer: str
    name: str


class Payment(NamedTuple):
    """What entitles a bundle to stay."""

    key: BundleKey
    seconds: float
    most_bytes: int


class PayloadStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def put(self, key: BundleKey, items: Sequence[Sealed], payment: Payment | None = None) -> None:
        """Add items to a bundle. Those already there stay as they are, so a page can be sent twice."""
        expires = time.time() + (payment.seconds if payment else UNPAID_SECONDS)
        with self._database as database:
            (bundle,) = database.execute(
                "INSERT INTO bundles (queue, payer, name, paid, expires) VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT DO UPDATE SET paid = paid RETURNING id",
                (*key, payment is not None, expires),
            ).fetchone()
            added = 0
            for item in items:
                sealed = wire.encode(item)
                row = database.execute("INSERT OR IGNORE INTO items VALUES (?, ?, ?)", (bundle, item.index, sealed))
                added += row.rowcount * (len(sealed) + _ROW_BYTES)
            size, is_paid = database.execute(
                "UPDATE bundles SET bytes = bytes + ? WHERE id = ? RETURNING bytes, paid", (added, bundle)
            ).fetchone()
            if not is_paid:
                self._limit_unpaid(key.payer)
            elif added and size > (payment.most_bytes + _ROW_BYTES * len(items) if payment else 0):
                raise ApiError(413, "this is more than was paid for")

    def get(self, key: BundleKey, indices: range) -> list[bytes]:
        """The items at `indices` that are there, encoded and in order."""
        rows = self._database.execute(
            "SELECT sealed FROM bundles JOIN items ON bundle = id WHERE queue = ? AND payer = ? AND name = ?"
            " AND expires > ? AND position >= ? AND position < ? ORDER BY position",
            (*key, time.time(), indices.start, indices.stop),
        )
        found, size = [], 0
        for (sealed,) in rows:
            if (size := size + len(sealed)) > MAX_TRANSFER_BYTES:
                raise ApiError(413, f"this takes more than {MAX_TRANSFER_BYTES:,} bytes")
            found.append(sealed)
        return found

    def knows(self, queue: str, payer: str) -> bool:
        query = "SELECT 1 FROM bundles WHERE queue = ? AND payer = ? LIMIT 1"
        return self._database.execute(query, (queue, payer)).fetchone() is not None

    def mark_paid(self, payments: Iterable[Payment]) -> None:
        """A bundle that is larger than its payment covers stays unpaid."""
        with self._database as database:
            database.executemany(
                "UPDATE bundles SET paid = 1, expires = max(expires, ?)"
                " WHERE queue = ? AND payer = ? AND name = ? AND bytes <= ?",
                ((time.time() + seconds, *key, most_bytes) for key, seconds, most_bytes in payments),
            )

    def purge(self) -> None:
        with self._database as database:
            deleted = database.execute("DELETE FROM bundles WHERE expires <= ?", (time.time(),)).rowcount
        if deleted:
            # The log still holds the pages as they were.
            self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def _limit_unpaid(self, payer: str) -> None:
        everyone, own = self._database.execute(
            "SELECT total(bytes), total(bytes) FILTER (WHERE payer = ?) FROM bundles WHERE NOT paid", (payer,)
        ).fetchone()
        if own > MAX_UNPAID_BYTES_EACH or everyone > MAX_UNPAID_BYTES * (2 if own <= SMALL_PAYER_BYTES else 1):
            raise ApiError(429, "too many uploads are waiting for their transactions; try again later")
