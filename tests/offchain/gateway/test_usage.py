import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidegate.gateway.usage import MAX_EVENT_BYTES, BadReply, StreamTally, Tally

PROMPT, LIMIT = 20, 100


def whole(texts, usage, limit=LIMIT, **options):
    tally = Tally(PROMPT, limit)
    choices = [{"message": {"role": "assistant", "content": text}} for text in texts]
    tally.read_answer(json.dumps({"choices": choices, "usage": usage}).encode(), **options)
    return tally.units()


def usage(prompt, completion):
    return {"prompt_tokens": prompt, "completion_tokens": completion}


def event(**fields):
    return f"data: {json.dumps(fields, ensure_ascii=False)}\n\n".encode()


def text(content):
    return event(choices=[{"delta": {"content": content}}])


@pytest.mark.parametrize(
    ("claimed", "units"),
    [
        (usage(7, 4), 7 + 4),
        (usage(10**9, 10**9), PROMPT + len("one two three")),
        (usage(7, 1), 7 + 3),
        (usage(0, -5), PROMPT + 3),
        (usage("7", 4.5), PROMPT + 3),
        (None, PROMPT + 3),
        ([], PROMPT + 3),
    ],
)
def test_a_nodes_count_is_held_between_the_words_and_the_bytes_of_its_answer(claimed, units):
    assert whole(["one two three"], claimed) == units


def test_no_answer_costs_more_than_its_allowance():
    assert whole(["word " * 500], usage(10**9, 10**9), limit=8) == PROMPT + 8


def test_every_choice_is_charged_when_the_node_counts_only_one():
    assert whole(["one two three"] * 3, usage(7, 3)) == 7 + 9


def test_an_echoed_prompt_is_not_charged_again_as_output():
    assert whole(["the whole prompt and then more"], usage(7, 1), echoes_prompt=True) == 7 + 1


def test_tool_calls_and_reasoning_count_as_output():
    call = {"function": {"name": "add", "arguments": '{"a": 1}'}}
    message = {"content": None, "reasoning_content": "think", "tool_calls": [call]}
    tally = Tally(PROMPT, LIMIT)
    tally.read_answer(json.dumps({"choices": [{"message": message}], "usage": usage(7, 99)}).encode())
    assert tally.units() == 7 + len("add") + len('{"a": 1}') + len("think")


@pytest.mark.parametrize("body", [b"<html>", b"[]", b"{}", b'{"choices": []}', b"[" * 100_000])
def test_a_reply_without_an_answer_is_refused(body):
    with pytest.raises(BadReply):
        Tally(PROMPT, LIMIT).read_answer(body)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(0, 400)), st.sampled_from([b"\n", b"\r\n"]), st.booleans())
def test_a_stream_reads_the_same_however_it_is_cut(cuts, newline, show_usage):
    answer, counted, done = text("né") + text("🌊\n\n"), event(choices=[], usage=usage(7, 3)), b"data: [DONE]\n\n"
    sent = (b": ping\n\n" + answer + counted + done).replace(b"\n", newline)
    tally, edges = StreamTally(PROMPT, LIMIT, show_usage), [0, *sorted(cuts), 1000]
    passed = b"".join(tally.feed(sent[start:end]) for start, end in zip(edges, edges[1:], strict=False))  # noqa: RUF007
    assert passed == answer + (counted if show_usage else b"") + done
    assert (tally.units(), tally.ended) == (7 + 3, True)


def test_a_stream_cut_short_costs_its_prompt_and_its_pieces():
    tally = StreamTally(PROMPT, LIMIT, False)
    tally.feed(event(choices=[{"delta": {"role": "assistant", "content": None}}]))
    assert tally.units() == 0
    tally.feed(text("one") + text(" two") + text(" thr")[:-5])
    assert (tally.units(), tally.ended) == (PROMPT + 2, False)


def test_pieces_that_are_withheld_with_a_bad_event_are_not_charged():
    tally = StreamTally(PROMPT, LIMIT, False)
    tally.feed(text("one"))
    with pytest.raises(BadReply):
        tally.feed(text(" two") + b"data: nonsense\n\n")
    assert tally.units() == PROMPT + 1


def test_a_stream_that_never_ends_is_stopped():
    endless = StreamTally(PROMPT, 4, False)
    endless.feed(text("a") * 100)
    with pytest.raises(BadReply, match="ignored the limit"):
        endless.feed(text("a"))
    assert endless.units() == PROMPT + 4
    with pytest.raises(BadReply, match="larger than"):
        StreamTally(PROMPT, 4, False).feed(b"x" * (MAX_EVENT_BYTES + 1))


@pytest.mark.parametrize(
    ("fields", "units"),
    [
        ({"logprobs": {"content": [{"token": "one"}]}}, PROMPT + 3),
        ({"token_ids": [7]}, PROMPT + 3),
        ({"logprobs": {"content": []}, "token_ids": None}, 0),
    ],
)
def test_tokens_that_arrive_without_their_text_are_not_free(fields, units):
    tally = StreamTally(PROMPT, LIMIT, False)
    tally.feed(event(choices=[{"delta": {"content": ""}, **fields}]) * 3)
    assert tally.units() == units


@pytest.mark.parametrize(
    ("ending", "units"),
    [
        (b"", 0),
        (event(error={"message": "out of memory"}), 0),
        (event(type="response.failed", response={"usage": {"input_tokens": 7}}), 0),
        (b"data: [DONE]\n\n", 7),
    ],
)
def test_a_stream_without_output_costs_its_prompt_only_if_it_ends_well(ending, units):
    tally = StreamTally(PROMPT, LIMIT, False)
    tally.feed(event(choices=[], usage=usage(7, 0)) + ending)
    assert tally.units() == units


def test_a_stream_that_comes_all_at_once_must_hold_its_end():
    with pytest.raises(BadReply, match="ended early"):
        StreamTally(PROMPT, LIMIT, show_usage=False).read_stream(text("a"))
