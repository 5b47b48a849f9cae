import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import RevmChain, World
from tidegate.payloads import wire
from tidegate.payloads.commitments import Sealed, commit


def sealed(count):
    return [Sealed.seal(index, {"text": "same"}) for index in range(count)]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 70), st.data())
def test_each_item_proves_itself_and_no_other(count, data):
    items = sealed(count)
    root = commit(items, in_job=True)
    assert all(item.belongs_to(root, in_job=True) for item in wire.decode(b"".join(map(wire.encode, items))))

    item = data.draw(st.sampled_from(items))
    for change in ({"index": item.index + 1}, {"content": '{"text":"other"}'}, {"salt": bytes(32)}):
        assert not item.model_copy(update=change).belongs_to(root, in_job=True)


def test_the_same_text_never_gives_the_same_commitment():
    assert len({item.commitment() for item in sealed(5)}) == 5


def test_the_contracts_accept_these_proofs():
    world, items = World(RevmChain()), sealed(11)
    fee = world.read(world.queue.quote_job(11, 10))
    world.send(world.queue.submit_job(commit(items, in_job=True), 11, 10, 3600, fee).paying(fee), world.client)
    for item in items:
        call = world.deployment.proofs.verify_input(world.queue.address, 1, item.index, item.commitment(), item.proof)
        assert world.read(call)


@pytest.mark.parametrize(
    "data", [b"", b"{}\n" * 10**6, b"[" + b"{}," * 10**6 + b"0]\n\n", b"1\n2\n", b"\xff\n"], ids=len
)
def test_a_malformed_upload_is_refused_in_little_memory(data):
    tracemalloc.start()
    with pytest.raises(ValueError):  # noqa: PT011 - the wording is pydantic's or ours
        wire.decode(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * len(data) + 10**6
