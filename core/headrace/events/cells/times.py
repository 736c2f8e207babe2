"""The rules for an event's time. Every form becomes Unix microseconds."""

import math
import re
from datetime import UTC, date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from headrace.arrays import Array, Longs
from headrace.events.cells.numbers import read_number
from headrace.events.cells.values import NO_VALUE, Ambiguous, Invalid
from headrace.kernels.jit import kernel
from headrace.settings.events import EventSettings

NO_TIME = -(2**63)
OUT_OF_RANGE = NO_TIME + 1
TIME_LIMIT = 2**33 * 10**6
"""Up to here, in the year 2242, a double holds Unix seconds to the microsecond."""

UNITS = {"seconds": 10**9, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
_DEFAULTS = EventSettings()
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
"""The zones that a feed's dates may name, by RFC 822."""
_NEVER = re.compile(
    r"never|forever|unlimited|indefinite|\+?inf(inity)?|no expir\w+|nie|jamais|nunca"
)
_ZERO = re.compile(r"0000-00-00.*|00[./]00[./]0000.*|0+|-1?|-inf(inity)?|false")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.]+(Z|[+-][\d:]+)?)?$")
_COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)(\.0)?")
_EARLIEST_UNIX = 10**8 * 10**6
"""A smaller number in a catalogue is a flag, a year or a count, and not a time before 1973."""
_WRITTEN = re.compile(
    r"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?
    (?P<a>\d{1,4}|[a-z]{3,9})(?P<mark>[-/.\s])\s?(?P<b>\d{1,2}|[a-z]{3,9})[-/.,\s]\s?(?P<c>\d{1,4})
    (?:(?:T|,?\s+)(?P<hour>\d{1,2})(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[ap]m)?)?
    \s?(?P<zone>Z|UTC?|GMT|[ECMP][SD]T)?(?P<offset>[+-]\d\d(?::?\d\d)?)?""",
    re.VERBOSE | re.IGNORECASE,
)


def read_time(content: Any, settings: EventSettings) -> int:
    """Unix microseconds, or NO_TIME."""
    time = _read(content, settings)
    if time != NO_TIME and abs(time) >= TIME_LIMIT:
        raise Invalid("is outside the years 1698 to 2241")
    return time


def read_bound(content: Any, settings: EventSettings) -> float | None:
    """The Unix seconds at which something starts or ends. "Never" and 9999-12-31 are infinity."""
    word = content.strip().lower() if isinstance(content, str) else ""
    if _NEVER.fullmatch(word):
        return math.inf
    time = NO_TIME if _ZERO.fullmatch(word) else _read(content, settings)
    if time == OUT_OF_RANGE:
        raise Invalid("is too large for a time")
    # 20270301 or a spreadsheet's day number would be a time in 1970.
    is_guess = settings.time_format in ("auto", "day-first", "month-first")
    if is_guess and 30_000 * 10**6 < time < 22_000_000 * 10**6:
        raise Invalid("may be a date written as a number; write it as 2027-03-01")
    return None if time <= -TIME_LIMIT else math.inf if time >= TIME_LIMIT else time / 1e6


def is_plain_time(content: Any, settings: EventSettings) -> bool:
    """ISO text, which filters read as it is."""
    return settings.time_zone == "UTC" and _ISO.match(str(content)) is not None


def as_time(content: Any, settings: EventSettings = _DEFAULTS) -> Any:
    """A time that filters would misread becomes ISO text. Anything else stays as it is."""
    if is_plain_time(content, settings):
        return content
    if compact := _COMPACT.fullmatch(str(content)):
        return "-".join(compact.groups()[:3])
    try:
        time = read_time(content, settings)
    except Ambiguous:
        raise
    except Invalid:
        return content
    is_bare = re.fullmatch(r"-?[\d.]+", str(content)) and str(content).count(".") < 2
    is_seconds = is_bare and (time < _EARLIEST_UNIX or abs(float(content) - time / 1e6) < 1)
    if time == NO_TIME or is_seconds:
        return content
    return (_EPOCH + time * _MICROSECOND).isoformat().replace("+00:00", "Z")


def as_moment(content: Any) -> Any:
    """An exported time as a datetime, so that the site's `time_format` cannot change it."""
    try:
        return _EPOCH + read_time(content, _DEFAULTS) * _MICROSECOND
    except (Invalid, OverflowError):
        return content


def read_unix_times(numbers: Array, settings: EventSettings) -> Longs | None:
    """`read_time` for a whole array of int64 or float64, or None if that could refuse a cell."""
    if settings.time_format == "spreadsheet" or "%" in settings.time_format:
        return None
    times = np.empty(len(numbers), np.int64)
    return times if _fill_times(numbers, UNITS.get(settings.time_format, 0), times) else None


@kernel
def _microseconds(number: float, unit: int) -> int:
    """`unit` is in nanoseconds; 0 picks the coarsest that gives a time within the limit."""
    if number != number:
        return NO_TIME
    size = abs(float(number))
    if unit == 0:
        unit = 10**9
        while unit > 1 and size * unit >= TIME_LIMIT * 1e3:
            unit //= 1000
    if size * unit >= TIME_LIMIT * 1e3:
        return OUT_OF_RANGE
    whole = int(number)
    return whole * unit // 1000 + round((number - whole) * (unit // 1000))


@kernel
def _fill_times(numbers: Array, unit: int, times: Longs) -> bool:
    for row in range(len(numbers)):
        times[row] = _microseconds(numbers[row], unit)
        if times[row] == OUT_OF_RANGE:
            return False
    return True


def _read(content: Any, settings: EventSettings) -> int:
    if "%" in settings.time_format and isinstance(content, int):
        content = str(content)
    if isinstance(content, str):
        content = content.strip()
        if content.lower() in NO_VALUE:
            return NO_TIME
        content = _read_date(content, settings.time_format) or content
    elif isinstance(content, np.datetime64):
        content = content.astype("datetime64[us]").item()
    if content is None or (isinstance(content, datetime) and content != content):
        return NO_TIME
    if isinstance(content, date):
        return _from_date(content, settings.time_zone)
    try:
        number = read_number(content, settings.decimal_mark)
    except Ambiguous:
        raise
    except Invalid:
        raise Invalid("is neither a Unix time nor a date; see --time-format") from None
    if abs(number) >= 2**63:
        return OUT_OF_RANGE
    if settings.time_format == "spreadsheet" and abs(number) < 10**6:
        since = timedelta(milliseconds=round(max(number, 0) * 86_400_000))
        return _from_date(datetime(1899, 12, 30) + since, settings.time_zone)
    return _microseconds(number, UNITS.get(settings.time_format, 0))


def _from_date(moment: date, zone: str) -> int:
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC if zone == "UTC" else ZoneInfo(zone))
    return (moment - _EPOCH) // _MICROSECOND


def _read_date(text: str, time_format: str) -> datetime | None:
    """None if `text` does not look like a date."""
    if "%" in time_format:
        try:
            return datetime.strptime(text, time_format)
        except (ValueError, re.error):
            raise Invalid(f"does not match --time-format {time_format}") from None
    if text[4:5] == "-" or text[8:9] == "T":
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    parts = _WRITTEN.fullmatch(text)
    if not parts:
        return None
    try:
        hour = int(parts["hour"] or 0)
        if parts["half"]:
            hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
        zone = parts["offset"] or (
            f"{_HOURS.get(name.upper(), 0):+03}" if (name := parts["zone"]) else ""
        )
        day = _read_day(parts, time_format)
        return datetime.fromisoformat(f"{day}T{hour:02}{parts['rest'] or ''}{zone}")
    except Ambiguous:
        raise
    except ValueError:
        raise Invalid("is no date in the calendar; see --time-format") from None


def _read_day(parts: re.Match[str], time_format: str) -> date:
    a, b, c = parts.group("a", "b", "c")
    if a.isdecimal() and len(a) == 4:
        year, month, day = a, b, c
    elif a.isalpha() or b.isalpha():
        year, month, day = (c, a, b) if a.isalpha() else (c, b, a)
    elif time_format in ("day-first", "month-first"):
        year, month, day = (c, a, b) if time_format == "month-first" else (c, b, a)
    elif parts["mark"] == "." or int(a) > 12 or int(a) == int(b):
        year, month, day = c, b, a
    elif int(b) > 12:
        year, month, day = c, a, b
    else:
        raise Ambiguous("time_format")
    century = 0 if len(year) > 2 else 2000 if int(year) < 69 else 1900
    number = _MONTHS.index(month[:3].lower()) + 1 if month.isalpha() else int(month)
    return date(century + int(year), number, int(day))
