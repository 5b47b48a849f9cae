"""Keeps payloads for a stated time."""

import sqlite3
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tidegate.payloads.commitments import Sealed
from tidegate.web.serving import ApiError

UNPAID_SECONDS = 3600
"""How long an upload waits for its transaction."""
MAX_BUNDLE_BYTES = 512 * 2**20
"""Also the most that one payer may have uploaded and not paid for."""
MAX_UNPAID_BYTES = 4 * 2**30
_ROW_BYTES = 256


class BundleKey(NamedTuple):
    """A request's or a job's inputs, or a ticket's answers. With the payer in it, no one can take another's name."""

    queue: str
    payer: str
    name: str


class PayloadStore:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def put(self, key: BundleKey, items: Sequence[Sealed], paid_for_seconds: float | None = None) -> None:
        """Add items to a bundle. Those already there stay as they are, so a page can be sent twice."""
        paid = paid_for_seconds is not None
        expires = time.time() + (UNPAID_SECONDS if paid_for_seconds is None else paid_for_seconds)
        with self._database as database:
            (bundle,) = database.execute(
                "INSERT INTO bundles (queue, payer, name, paid, expires) VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT DO UPDATE SET paid = paid RETURNING id",
                (*key, paid, expires),
            ).fetchone()
            added = 0
            for item in items:
                sealed = item.model_dump_json().encode()
                row = database.execute("INSERT OR IGNORE INTO items VALUES (?, ?, ?)", (bundle, item.index, sealed))
                added += row.rowcount * (len(sealed) + _ROW_BYTES)
            size, is_paid = database.execute(
                "UPDATE bundles SET bytes = bytes + ? WHERE id = ? RETURNING bytes, paid", (added, bundle)
            ).fetchone()
            if size > MAX_BUNDLE_BYTES:
                raise ApiError(413, f"one request or job can hold at most {MAX_BUNDLE_BYTES:,} bytes")
            if not is_paid:
                self._limit_unpaid(key.payer)

    def get(self, key: BundleKey, indices: range) -> list[bytes]:
        """The items at `indices` that are there, as JSON, in order."""
        rows = self._database.execute(
            "SELECT sealed FROM bundles JOIN items ON bundle = id WHERE queue = ? AND payer = ? AND name = ?"
            " AND expires > ? AND position >= ? AND position < ? ORDER BY position",
            (*key, time.time(), indices.start, indices.stop),
        )
        return [sealed for (sealed,) in rows]

    def has_paid(self, queue: str, payer: str) -> bool:
        query = "SELECT 1 FROM bundles WHERE queue = ? AND payer = ? AND paid LIMIT 1"
        return self._database.execute(query, (queue, payer)).fetchone() is not None

    def mark_paid(self, bundles: Iterable[tuple[BundleKey, float]]) -> None:
        """Keep each bundle for at least so many seconds more."""
        with self._database as database:
            database.executemany(
                "UPDATE bundles SET paid = 1, expires = max(expires, ?) WHERE queue = ? AND payer = ? AND name = ?",
                ((time.time() + seconds, *key) for key, seconds in bundles),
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
        if own > MAX_BUNDLE_BYTES or everyone > MAX_UNPAID_BYTES:
            raise ApiError(429, "too many uploads are waiting for their transactions; try again later")
