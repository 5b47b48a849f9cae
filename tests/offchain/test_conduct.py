from tidegate.chain.abi import Event
from tidegate.chain.enums import Outcome
from tidegate.chain.tickets import TicketBook
from tidegate.monitor.conduct import SUSPICIOUS_REFUSALS, Conduct


def submitted(number, payer="client", deadline=1000):
    return Event("Submitted", "", {"id": number, "payer": payer, "input": b"", "units": 1, "deadline": deadline})


def ended(number, lease, outcome):
    return Event("Ended", "", {"id": number, "lease": lease, "outcome": outcome})


def test_a_lease_is_at_fault_only_if_it_idles_while_live_work_waits():
    conduct, book = Conduct("monitor"), TicketBook()
    conduct.watch(book, [1], now=0)
    assert conduct.fault(1, now=500, patience=60) is None

    book.apply(submitted(1))
    conduct.watch(book, [1], now=500)
    assert conduct.fault(1, now=560, patience=60) is None
    assert "claims nothing" in conduct.fault(1, now=561, patience=60)

    conduct.watch(book, [1], now=1001)
    assert conduct.fault(1, now=1001, patience=60) is None


def test_a_lease_too_small_for_batch_work_answers_only_for_requests():
    conduct, book = Conduct("monitor"), TicketBook()
    job = {"job": 1, "payer": "client", "input_root": b"", "units": 1, "deadline": 1000, "chunk_size": 8, "inputs": 9}
    book.apply(Event("JobSubmitted", "", job))
    conduct.watch(book, [1], now=0)
    assert "claims nothing" in conduct.fault(1, now=100, patience=60)
    assert conduct.fault(1, now=100, patience=60, may_run_batch=False) is None

    book.apply(submitted(1))
    conduct.watch(book, [1], now=100)
    assert "claims nothing" in conduct.fault(1, now=200, patience=60, may_run_batch=False)


def test_a_spare_lease_is_not_at_fault_while_others_keep_up():
    conduct = Conduct("monitor")
    for now in range(200):
        book = TicketBook()
        book.apply(submitted(now + 1))
        conduct.watch(book, [1], now)
    assert conduct.fault(1, now=199, patience=60) is None


def test_refusals_alone_are_no_fault_but_a_refused_canary_is():
    conduct = Conduct("monitor")
    conduct.hear([ended(n, 1, Outcome.REFUSED) for n in range(SUSPICIOUS_REFUSALS - 1)])
    assert not conduct.wants_canary([1])
    conduct.hear([ended(50, 1, Outcome.UNAVAILABLE)])
    assert conduct.fault(1, 0, 60) is None
    assert conduct.wants_canary([1])
    assert not conduct.wants_canary([1])

    conduct.hear([submitted(51, "monitor"), ended(51, 1, Outcome.REFUSED)])
    assert "refused a good request" in conduct.fault(1, 0, 60)


def test_a_canary_that_is_answered_clears_the_lease():
    conduct = Conduct("monitor")
    conduct.hear([ended(n, 1, Outcome.REFUSED) for n in range(SUSPICIOUS_REFUSALS)])
    conduct.hear([submitted(51, "monitor"), ended(51, 1, Outcome.DELIVERED)])
    assert (conduct.fault(1, 0, 60), conduct.wants_canary([1])) == (None, False)


def test_a_canary_that_was_reorganised_away_convicts_no_one():
    conduct = Conduct("monitor")
    conduct.hear([submitted(1, "monitor"), submitted(1), ended(1, 1, Outcome.REFUSED)])
    assert conduct.fault(1, 0, 60) is None
