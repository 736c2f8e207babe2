"""Counts, times and durations as people read them."""

from datetime import datetime, timedelta

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def counted(count: int, thing: str) -> str:
    """
    >>> counted(1, "user"), counted(2000, "user")
    ('1 user', '2,000 users')
    """
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def utc_time(microseconds: int, timespec: str = "seconds") -> str:
    """A time beyond the calendar, which a producer may set, stays a number.

    >>> utc_time(1_500_000), utc_time(1_500_000, "auto"), utc_time(10**18)
    ('1970-01-01 00:00:01', '1970-01-01 00:00:01.500000', '1000000000000 s')
    """
    try:
        return (datetime(1970, 1, 1) + timedelta(microseconds=microseconds)).isoformat(
            " ", timespec
        )
    except OverflowError:
        return f"{microseconds // 10**6} s"


def duration(seconds: float) -> str:
    """
    >>> duration(1.5), duration(119), duration(9.2 * 86_400)
    ('1 second', '119 seconds', '9 days')
    """
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "second")
    return counted(max(int(seconds // _UNITS[unit]), 0), unit)
