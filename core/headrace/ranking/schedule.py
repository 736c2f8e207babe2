"""The times between which a rule's settings, such as one pin, are in force."""

from collections.abc import Sequence
from typing import TypeVar

from headrace.data.catalog import quantity
from headrace.data.histories import SECOND
from headrace.errors import HeadraceError
from headrace.placements.definition import Scheduled

_EARLIEST, _LATEST = 1e8, 1e11
"""In Unix seconds. A number outside them is a mistake, such as 20270301 or milliseconds."""

Timed = TypeVar("Timed", bound=Scheduled)


def in_force(rules: Sequence[Timed], now: int) -> list[Timed]:
    return [
        rule
        for rule in rules
        if (rule.start is None or (quantity(rule.start) or 0) <= now / SECOND)
        and (rule.end is None or now / SECOND < (quantity(rule.end) or 0))
    ]


def span_of(rule: Scheduled) -> tuple[float, float]:
    """Its start and end in Unix seconds. Raises `HeadraceError` if they are wrong."""
    span = [_EARLIEST, _LATEST]
    for at, time in enumerate((rule.start, rule.end)):
        if time is not None:
            span[at] = quantity(time) or 0
            if not _EARLIEST < span[at] < _LATEST:
                raise HeadraceError(f"{str(time)[:80]!r} is no time; write 2027-03-01T09:00+01:00")
    if span[0] >= span[1]:
        raise HeadraceError("its end is not after its start")
    return span[0], span[1]
