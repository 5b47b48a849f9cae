"""The gateway's SQLite file."""

import sqlite3
from pathlib import Path

from tidegate.errors import TidegateError

FORMAT_VERSION = 1

_SCHEMA = """
CREATE TABLE bundles (
    id INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    payer TEXT NOT NULL,
    name TEXT NOT NULL,
    paid INTEGER NOT NULL,
    expires REAL NOT NULL,
    bytes INTEGER NOT NULL DEFAULT 0,
    UNIQUE (queue, payer, name)
);
CREATE INDEX bundles_by_expiry ON bundles (expires);
CREATE INDEX unpaid_bundles ON bundles (payer, bytes) WHERE NOT paid;
CREATE TABLE items (
    bundle INTEGER NOT NULL REFERENCES bundles ON DELETE CASCADE,
    position INTEGER NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (bundle, position)
);
-- Amounts are text, since they can pass 64 bits.
CREATE TABLE charges (
    contract TEXT NOT NULL,
    channel INTEGER NOT NULL,
    secret_hash BLOB NOT NULL,
    round INTEGER NOT NULL,
    pool TEXT NOT NULL,
    lease INTEGER NOT NULL,
    amount TEXT NOT NULL,
    total TEXT NOT NULL,
    PRIMARY KEY (contract, channel, secret_hash, round, pool, lease)
) WITHOUT ROWID;
CREATE TABLE streams (
    id INTEGER PRIMARY KEY,
    contract TEXT NOT NULL,
    channel INTEGER NOT NULL,
    secret_hash BLOB NOT NULL,
    pool TEXT NOT NULL,
    lease INTEGER NOT NULL,
    amount TEXT NOT NULL
);
"""


def open_database(path: Path) -> sqlite3.Connection:
    """Open or create the file, readable by its owner alone. Use `with connection:` for each transaction."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        connection = sqlite3.connect(path)
        # With a write-ahead log, NORMAL loses nothing when the process is killed. Deleted prompts are overwritten.
        for pragma in (
            "journal_mode = WAL",
            "synchronous = NORMAL",
            "foreign_keys = ON",
            "secure_delete = ON",
        ):
            connection.execute(f"PRAGMA {pragma}")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version == 0:
            connection.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
    except (OSError, sqlite3.Error) as error:
        raise TidegateError(f"can't open the gateway's database {path}: {error}") from None
    if version not in (0, FORMAT_VERSION):
        connection.close()
        raise TidegateError(f"{path} has format {version}, but this Tidegate reads {FORMAT_VERSION}; upgrade it")
    return connection
