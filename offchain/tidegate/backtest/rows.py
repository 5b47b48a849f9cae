"""Turns a CSV or JSON Lines file into rows, with each column named for what it means."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from tidegate.files import FileError

COLUMNS = {
    "time": "timestamp time datetime ts t arrival arrivaltime created createdat start starttime second",
    "time_ms": "timestampms timems",
    "date": "date day",
    "count": "count requests requestcount",
    "rate": "rate rps qps requestspersecond",
    "prompt": "contexttokens inputlength inputtokens prompttokens requesttokens",
    "answer": "generatedtokens outputlength outputtokens completiontokens responsetokens",
    "units": "units tokens totaltokens",
    "seconds": "duration durations durationseconds service serviceseconds",
    "milliseconds": "durationms",
    "lane": "lane",
    "due": "due dueseconds",
    "mooncake": "hashids",
}
_MEANINGS = {name: meaning for meaning, names in COLUMNS.items() for name in names.split()}
_TIMES = {"time", "time_ms", "date"}
_NEVER_EMPTY = {"count", "rate"}
"""Without these, a row would pass for a single request."""
_HEADER_WITHIN = 50
_MAX_LINE = 2**20
_SERVEGEN_COLUMNS = ["time", "rate", None, None, None, None]
"""The rest are the variation of gaps, the family of a fitted distribution and its two parameters."""
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:e[-+]?\d+)?", re.IGNORECASE)
_COMMENT = ("#", "//")

Row = tuple[int, dict[str, Any]]
"""A line number, and the cells that are not empty."""


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The file's content, unpacked if it is gzip."""
    try:
        with path.open("rb") as file:
            yield io.BufferedReader(gzip.GzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (OSError, EOFError, zlib.error) as error:
        raise FileError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_rows(name: str, file: IO[bytes], head: bytes) -> tuple[str, Iterator[Row]]:
    """The file's delimiter, and its rows. `head` is its first few bytes."""
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise FileError(f"{name} is a workbook or a zip file; save it as CSV")
    text = io.TextIOWrapper(file, json.detect_encoding(head), errors="replace")
    lines = iter(lambda: text.readline(_MAX_LINE), "")
    opening = list(islice(lines, _HEADER_WITHIN))
    first = next((line.strip() for line in opening if _has_content(line)), "")
    if first.startswith(("{", "[")):
        return ",", _json_rows(name, chain(opening, lines))
    only_titles = True
    for number, line in enumerate(opening, 1):
        # A decimal comma can stand beside every semicolon or tab, so in a row of numbers those come first.
        for delimiter in ";\t," if only_titles else "":
            with _naming(name, number):
                if _is_servegen(_cells(line, delimiter)):
                    rest = chain(opening[number - 1 :], lines)
                    return delimiter, _csv_rows(name, rest, delimiter, _SERVEGEN_COLUMNS, number - 1)
        delimiter = max(",;\t|", key=line.count)
        with _naming(name, number):
            cells = _cells(line, delimiter)
            only_titles = only_titles and sum(map(bool, cells)) <= 2
            meanings = [_meaning(cell) for cell in cells]
            if _TIMES.isdisjoint(meanings):
                continue
            if twice := next((m for m in meanings if m and meanings.count(m) > 1), None):
                raise ValueError(f"two columns give the {twice}; remove or rename one")
        return delimiter, _csv_rows(name, chain(opening[number:], lines), delimiter, meanings, number)
    raise FileError(f"{name} has no header with a column of times; name one 'timestamp'")


def _has_content(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith(_COMMENT)


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def _is_servegen(cells: list[str]) -> bool:
    """Its files have no header, so a row is known by its shape."""
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in cells[:6]]
    return numbers == [True, True, True, False, True, True] and not any(cells[6:])


@lru_cache(maxsize=256)
def _meaning(column: str) -> str | None:
    return _MEANINGS.get(re.sub(r"[\W_]|\butc\b", "", column.lower()))


@contextmanager
def _naming(name: str, line: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise FileError(f"{name}, line {line}: {error}") from None


def _csv_rows(name: str, lines: Iterable[str], delimiter: str, meanings: list[Any], skipped: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    used = [(place, meaning) for place, meaning in enumerate(meanings) if meaning]
    first_place, first_meaning = used[0]
    try:
        for cells in reader:
            if not any(map(str.strip, cells)) or cells[0].startswith("#"):
                continue
            if len(cells) <= used[-1][0] or any(map(str.strip, cells[len(meanings) :])):
                raise csv.Error(f"it has {len(cells)} cells, and the header has {len(meanings)}")
            # Files that were joined repeat their header.
            if cells[first_place][:1].isdigit() or _meaning(cells[first_place]) != first_meaning:
                row = {meaning: cells[at] for at, meaning in used if cells[at].strip() or meaning in _NEVER_EMPTY}
                yield skipped + reader.line_num, row
    except csv.Error as error:
        raise FileError(f"{name}, line {skipped + reader.line_num}: {error}") from None


def _json_rows(name: str, lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not _has_content(line):
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise FileError(f"{name}, line {number}: each line must be one whole JSON object")
        yield number, {m: value for key, value in record.items() if value is not None and (m := _meaning(key))}
