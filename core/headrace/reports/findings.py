"""What the console and `headrace status` say of one part of a deployment, in plain words."""

from typing import Literal

import msgspec

from headrace.store.redis.faults import FaultCause

State = Literal["good", "unknown", "warning", "trouble"]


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
