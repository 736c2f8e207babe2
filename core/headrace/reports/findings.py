"""What the console and `headrace status` say of one part of a deployment, in plain words."""

from typing import Literal

import msgspec

from headrace.store.redis.faults import FaultCause

State = Literal["good", "unknown", "warning", "trouble"]

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


class Finding(msgspec.Struct, frozen=True):
    subject: str
    state: State
    headline: str
    detail: str
    advice: str = ""
    """What to do. In this and the detail, commands and settings stand in backticks."""
    reasons: tuple[str, ...] = ()
    """What the gate found, in its own terms."""


def redis_finding(cause: FaultCause, reads_work: bool = True) -> Finding:
    detail = "Redis stores no new events. Those that have reached Kafka wait there."
    if not reads_work:
        detail += " Lists are not personal."
    advice = f"{cause.mend[0].upper()}{cause.mend[1:]}. Headrace then goes on by itself."
    return Finding("Redis", "trouble", cause.state.capitalize(), detail, advice)


def duration(seconds: float) -> str:
    """
    >>> duration(1.5), duration(119), duration(9.2 * 86_400)
    ('1 second', '119 seconds', '9 days')
    """
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "second")
    count = max(int(seconds // _UNITS[unit]), 0)
    return f"{count} {unit}{'s' * (count != 1)}"
