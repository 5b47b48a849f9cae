import json

import pytest

from tidegate.client.batch_file import read_batch
from tidegate.files import FileError


def line(custom_id="a", **changes):
    body = {"model": "m", "messages": [{"role": "user", "content": "tide\u2028é"}]} | changes.pop("body", {})
    entry = {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body} | changes
    return json.dumps(entry, ensure_ascii=False)


def read(tmp_path, content):
    (tmp_path / "batch.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(entry.custom_id, entry.request) for entry in read_batch(tmp_path / "batch.jsonl")]


def test_a_file_as_people_save_it_reads_the_same(tmp_path):
    clean = read(tmp_path, f"{line()}\n{line('b')}\n")
    assert [custom_id for custom_id, _ in clean] == ["a", "b"]
    assert read(tmp_path, f"\r\n{line(method='post')}\r\n  \r\n {line('b')}".encode("utf-8-sig")) == clean


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (line(), "custom_id is also on line 1"),
        (line(""), "custom_id must be"),
        (line("b")[:-1], "one whole JSON object"),
        (line("b", url="/v1/images"), "url must be one of"),
        (line("b", method="GET"), "method must be POST"),
        (line("b", body={"model": "other"}), "not that of line 1"),
        (line("b", body={"messages": []}), "messages is missing or empty"),
        (line("b", body={"max_tokens": -1}), "max_tokens must be"),
        ("[" * 100_000, "one whole JSON object"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_line_is_named(tmp_path, second, cause):
    with pytest.raises(FileError, match=f"line 3: .*{cause}"):
        read(tmp_path, f"{line()}\n\n{second}\n")


@pytest.mark.parametrize(("content", "cause"), [(line().encode("utf-16"), "save it as UTF-8"), (b"\n", "no request")])
def test_a_bad_file_is_named(tmp_path, content, cause):
    with pytest.raises(FileError, match=cause):
        read(tmp_path, content)
