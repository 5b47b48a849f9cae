from contextlib import closing

import pytest

from tidegate.gateway.database import open_database
from tidegate.gateway.ledger import Account, Earning, Ledger, Payee

FIRST, SECOND = Payee("pool", 1), Payee("pool", 2)


@pytest.fixture
def database(tmp_path):
    with closing(open_database(tmp_path / "gateway.sqlite")) as opened:
        yield opened


@pytest.fixture
def start(database):
    """A gateway that starts with nothing in memory, and reads its one channel from the chain."""

    def started(settled=0, deposit=100, secret_hash=b"hash"):
        ledger, account = Ledger(database, "contract"), Account(1, secret_hash, deposit, settled)
        ledger.restore(account)
        return ledger, account

    return started


def test_charges_outlive_a_restart_even_past_64_bits(start):
    ledger, account = start(deposit=2**87)
    for payee in (FIRST, SECOND, FIRST):
        ledger.charge(account, payee, 2**70)
    ledger, account = start(deposit=2**87)
    ledger.charge(account, FIRST, 1)
    assert account.spent == 3 * 2**70 + 1
    assert sum(earning.amount for earning in ledger.unsettled(account) if earning.payee == FIRST) == 2**71 + 1


def test_no_charge_passes_the_deposit(start):
    ledger, account = start()
    for _ in range(3):
        ledger.charge(account, FIRST, 60)
    assert (account.spent, account.available) == (100, 0)
    assert ledger.unsettled(account) == [Earning(FIRST, 100, 100)]


def test_a_settlement_that_landed_unseen_is_not_paid_out_again(start):
    ledger, account = start()
    ledger.charge(account, FIRST, 30)
    ledger.start_round()
    ledger.charge(account, FIRST, 5)
    ledger, account = start(settled=30)
    assert (account.spent, ledger.unsettled(account)) == (35, [Earning(FIRST, 5, 35)])


def test_a_settlement_that_a_reorganisation_undid_is_due_again(start):
    ledger, account = start()
    ledger.charge(account, FIRST, 30)
    account.settled = 30
    assert ledger.unsettled(account) == []
    account.settled = 0
    assert ledger.unsettled(account) == [Earning(FIRST, 30, 30)]


def test_a_stream_is_charged_once_whether_it_ends_or_the_gateway_does(start):
    ledger, account = start()
    ended, cut = (ledger.note_stream(account, FIRST, 10, None) for _ in range(2))
    ledger.note_stream(account, FIRST, 20, cut)
    ledger.charge(account, FIRST, 7, ended)
    assert [start()[1].spent for _ in range(2)] == [27, 27]


def test_another_key_with_the_same_number_inherits_nothing(start):
    ledger, account = start()
    ledger.charge(account, FIRST, 30)
    ledger.note_stream(account, FIRST, 10, None)
    assert start(secret_hash=b"other")[1].spent == 0


def test_only_settled_rows_are_forgotten(start):
    ledger, account = start()
    ledger.charge(account, FIRST, 9)
    ledger.start_round()
    ledger.charge(account, FIRST, 1)
    ledger.forget(account, 9)
    assert ledger.unsettled(account) == [Earning(FIRST, 1, 10)]
    ledger.forget(account, 10)
    assert ledger.channels() == []
    assert start(settled=10)[1].spent == 10
