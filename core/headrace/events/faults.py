"""What rows give: events, and for the others, why not."""

from typing import NamedTuple

from headrace.arrays import Longs
from headrace.events.batch import Events
from headrace.events.values import Ambiguous


class Fault(NamedTuple):
    """Why a row is no event."""

    reason: str
    missing: str | None = None
    """The role that the row lacks, if that is the cause."""
    doubt: Ambiguous | None = None
    """The setting that would settle it, if that is the cause."""
    skipped: bool = False
    """Nothing is wrong: the row's type, which `reason` then names, carries no item."""
    user: str | None = None


Faults = dict[int, Fault]


class Reading(NamedTuple):
    """What some rows gave. A row with several products may have both events and a fault."""

    events: Events
    faults: Faults
    rows: Longs
    """The row of each event."""
