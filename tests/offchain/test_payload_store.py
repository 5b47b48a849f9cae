import sqlite3
import time
from contextlib import closing

import pytest

from tidegate.errors import TidegateError
from tidegate.gateway import store as store_module
from tidegate.gateway.database import open_database
from tidegate.gateway.store import UNPAID_SECONDS, BundleKey, PayloadStore, Payment
from tidegate.payloads import wire
from tidegate.payloads.commitments import Sealed

KEY = BundleKey("queue", "payer", "name")
ITEM = Sealed.seal(0, {"prompt": "a private matter"})


@pytest.fixture
def store(tmp_path):
    with closing(open_database(tmp_path / "gateway.sqlite")) as database:
        yield PayloadStore(database)


def after(monkeypatch, seconds):
    later = time.time() + seconds
    monkeypatch.setattr(time, "time", lambda: later)


def on_disk(tmp_path):
    return any(b"a private matter" in path.read_bytes() for path in tmp_path.iterdir())


def test_an_upload_that_is_never_paid_for_leaves_the_disk(store, tmp_path, monkeypatch):
    store.put(KEY, [ITEM])
    assert on_disk(tmp_path)
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.iterdir())
    after(monkeypatch, UNPAID_SECONDS + 1)
    store.purge()
    assert store.get(KEY, range(1)) == []
    assert not on_disk(tmp_path)


def test_one_that_is_paid_for_stays_for_its_time(store, monkeypatch):
    store.put(KEY, [ITEM])
    store.mark_paid([Payment(KEY, 2 * UNPAID_SECONDS, 1000)])
    after(monkeypatch, UNPAID_SECONDS + 1)
    store.purge()
    assert len(store.get(KEY, range(1))) == 1
    after(monkeypatch, UNPAID_SECONDS + 1)
    assert store.get(KEY, range(1)) == []


def test_a_small_payment_keeps_no_large_upload(store, monkeypatch):
    store.put(KEY, [ITEM])
    store.put(large := KEY._replace(name="large"), [Sealed.seal(0, {"prompt": "x" * 2000})])
    store.mark_paid([Payment(key, 2 * UNPAID_SECONDS, 1000) for key in (KEY, large)])
    with pytest.raises(TidegateError, match="more than was paid for"):
        store.put(KEY, [Sealed.seal(1, {"prompt": "added later"})])
    after(monkeypatch, UNPAID_SECONDS + 1)
    assert (len(store.get(KEY, range(9))), store.get(large, range(9))) == (1, [])


def test_large_unpaid_uploads_leave_room_for_small_ones(store, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_UNPAID_BYTES", 2**21)
    store.put(KEY._replace(payer="hog"), [Sealed.seal(0, {"prompt": "x" * (2**21 - 500)})])
    with pytest.raises(TidegateError, match="too many uploads"):
        store.put(KEY._replace(payer="hog"), [Sealed.seal(1, {"prompt": "x"})])
    store.put(KEY, [ITEM])
    assert store.get(KEY, range(1))


def test_nothing_that_is_stored_can_be_replaced(store):
    store.put(KEY, [ITEM])
    store.put(KEY, [Sealed.seal(0, {"prompt": "another"})])
    assert store.get(KEY, range(1)) == [wire.encode(ITEM)]


def test_one_payers_unpaid_uploads_shut_out_no_other(store, monkeypatch):
    monkeypatch.setattr(store_module, "MAX_UNPAID_BYTES_EACH", 600)
    store.put(KEY, [ITEM])
    with pytest.raises(TidegateError, match="too many uploads"):
        store.put(KEY._replace(name="second"), [ITEM])
    store.put(KEY._replace(payer="other"), [ITEM])
    assert store.get(KEY._replace(name="second"), range(1)) == []


def test_a_database_of_a_later_format_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "later.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(TidegateError, match="has format 99"):
        open_database(tmp_path / "later.sqlite")
