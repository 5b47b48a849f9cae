import asyncio

import pytest

from tidegate.scheduling import Displaced, Lane, Limits, SlotScheduler

INTERACTIVE, BATCH = Lane


def crowded(make_node, holders, limits=None, repeatable=True, **settings):
    """A node whose every slot runs a long request, of the client with that letter. The last is the youngest."""
    node = make_node(limits or Limits(len(holders), reserved=0), **{"share_after": 10} | settings)
    for slot, client in enumerate(holders):
        node.submit(INTERACTIVE, slot, 100, at=slot / 100, client=client, repeatable=repeatable)
    return node


async def test_a_client_with_no_slot_takes_the_youngest_of_one_that_has_most_ahead_of_its_backlog(make_node):
    node = crowded(make_node, "aaab")
    node.submit(INTERACTIVE, "backlog", at=0.5, client="a")
    node.submit(INTERACTIVE, "newcomer", at=1, client="c")
    node.submit(INTERACTIVE, "timely", at=10.5, client="a")
    await node.finish()
    assert node.starts[4] == ("newcomer", 11)
    assert [len(node.started(slot)) for slot in range(4)] == [1, 1, 2, 1]


async def test_work_that_is_not_repeatable_is_displaced_once_for_each_client(make_node):
    node = crowded(make_node, "a" * 8, repeatable=False)
    for second, name in enumerate(("b1", "b2", "c1"), 1):
        node.submit(INTERACTIVE, name, 200, at=second, client=name[0])
    results = await asyncio.gather(*node.tasks.values(), return_exceptions=True)
    assert [place for place, result in enumerate(results) if isinstance(result, Displaced)] == [6, 7]
    assert [node.started(name) for name in ("b1", "c1", "b2")] == [[11], [13], [100]]


@pytest.mark.parametrize(
    ("holders", "waiter", "settings"),
    [
        ("aaaa", "a", {}),
        ("aaab", "b", {}),
        ("aabb", "c", {}),
        ("aab", "c", {}),
        ("a", "b", {}),
        ("aa", "b", {"share_after": None}),
        ("aa", "b", {"limits": Limits(2, fifo=True)}),
    ],
)
async def test_otherwise_nothing_is_cancelled(make_node, holders, waiter, settings):
    node = crowded(make_node, holders, repeatable=False, **settings)
    node.submit(INTERACTIVE, "waiter", at=1, client=waiter)
    await node.finish()
    assert node.started("waiter") == [100]


async def test_batch_work_gives_way_first(make_node):
    node = make_node(Limits(4, reserved=0), borrow=True, wait_target=12, share_after=10)
    node.submit(BATCH, "item", 1000)
    for slot in range(3):
        node.submit(INTERACTIVE, slot, 100, at=99, client="a", repeatable=False)
    node.submit(INTERACTIVE, "newcomer", at=100, client="b")
    await node.finish()
    assert node.started("newcomer") == [112]


@pytest.mark.parametrize("seconds", [0, -1, float("nan")])
def test_an_impossible_time_is_refused(seconds):
    with pytest.raises(ValueError, match="share_after"):
        SlotScheduler(Limits(2), share_after=seconds)
