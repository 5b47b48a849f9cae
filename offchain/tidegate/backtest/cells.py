"""Numbers and times as programs and spreadsheets write them. What could mean two things is refused."""

import math
import re
from datetime import UTC, date, datetime
from functools import lru_cache

from dateutil import parser

_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?P<mark>[,.'\u2019 \u00a0\u202f])\d{3})(?:(?P=mark)\d{3})*(?P<rest>[.,]\d+)?")
_ROUNDED = re.compile(r"\d[.,]\d{1,6}E\+(?:09|[1-9]\d)")
_DATE_AND_CLOCK = re.compile(
    r"(?P<date>.*?\d)(?:[ T,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[AP]M)?\s*(?P<zone>Z|UTC|GMT|[+-]\d\d:?\d\d)?)?",
    re.IGNORECASE,
)
_DEFAULTS = (datetime(2001, 1, 1), datetime(2002, 2, 2))


def read_number(cell: object, whole: bool = False, delimiter: str = ",") -> float:
    """Raises ValueError. A file that is separated by semicolons may well have decimal commas."""
    text = str(cell).strip()
    if not text.isdecimal() and (grouped := _GROUPED.fullmatch(text)):
        text = _ungroup(text, grouped["mark"], grouped["rest"] or "", whole, delimiter)
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a number") from None
    if not 0 <= number < math.inf or (whole and not number.is_integer()):
        raise ValueError(f"{text[:40]!r} must be a {'whole ' if whole else ''}number, 0 or more")
    return number


def _ungroup(text: str, mark: str, rest: str, whole: bool, delimiter: str) -> str:
    if rest.startswith(mark):
        return text
    if mark in ",." and text.count(mark) == 1 and not rest:
        usual_decimal = "," if delimiter == ";" else "."
        if mark == usual_decimal and not whole:
            return text
        if delimiter == "," and whole:
            return text.replace(",", "")
        if not whole or text.endswith("000"):
            raise ValueError(f"{text!r} could be a fraction or thousands; save the file without thousands separators")
    return text.replace(mark, "")


class Clock:
    """Reads one column of times: all of them dates, or all of them numbers."""

    def __init__(self, time_format: str | None, delimiter: str) -> None:
        self.dated: bool | None = None
        self._format, self._delimiter = time_format, delimiter

    def read(self, cell: object) -> float:
        """A number as it stands, or a date as Unix time. A date with no zone is UTC."""
        text = str(cell).strip()
        if _ROUNDED.fullmatch(text):
            raise ValueError(f"a spreadsheet has rounded the time to {text}; format the column as a number")
        if self.dated is None:
            self.dated = bool(self._format or re.search(r"\d[-/:]|[A-DF-Za-df-z]|^\d\d?\.\d\d?\.\d", text))
        if not self.dated:
            return read_number(text, delimiter=self._delimiter)
        try:
            moment = datetime.strptime(text, self._format) if self._format else datetime.fromisoformat(text)
        except ValueError:
            if self._format:
                raise ValueError(f"{text[:40]!r} does not match --time-format") from None
            return _read_local_form(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _read_local_form(text: str) -> float:
    parts = _DATE_AND_CLOCK.fullmatch(text)
    hour, minute = (int(parts[name] or 0) if parts else 0 for name in ("hour", "minute"))
    if not parts or ":" in parts["date"] or hour > 23 or minute > 59:
        raise ValueError(f"{text[:40]!r} is not a date and time; give its form with --time-format")
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
    zone = datetime.strptime(parts["zone"], "%z").tzinfo if (parts["zone"] or "Z")[0] in "+-" else UTC
    day = _read_date(parts["date"])
    second = float((parts["second"] or "0").replace(",", "."))
    return datetime(day.year, day.month, day.day, hour, minute, tzinfo=zone).timestamp() + second


@lru_cache(maxsize=1024)
def _read_date(text: str) -> date:
    day_may_lead = not re.match(r"\d{4}", text)
    orders = (True,) if day_may_lead and "." in text else (False, day_may_lead)
    try:
        # Two defaults, so that a missing year, month or day shows as a disagreement.
        readings = {parser.parse(text, dayfirst=first, default=day).date() for first in orders for day in _DEFAULTS}
    except (ValueError, OverflowError):
        raise ValueError(f"{text[:40]!r} is not a date; give its form with --time-format") from None
    if len(readings) > 1:
        raise ValueError(f"{text!r} could be several dates; give its form with --time-format, like '%d/%m/%Y %H:%M'")
    return readings.pop()
