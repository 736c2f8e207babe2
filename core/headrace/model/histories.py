"""Users' histories as the engine reads them."""

from dataclasses import dataclass

from headrace.arrays import Bools, Doubles, Keys, Longs

RECENT = 1024
"""The engine reads this many of a user's newest events; older ones only hide their items."""


@dataclass(frozen=True, slots=True)
class Histories:
    """The events of user `u` are rows `offsets[u]:offsets[u + 1]`, oldest first.

    Events of one time keep the order in which they arrived. An unknown user has no rows.
    """

    offsets: Longs
    item: Keys
    kind: Keys
    time: Longs
    """Unix microseconds, never later than the event's arrival."""
    value: Doubles
    """NaN where the event has none."""
    fresh: Bools
    """True for the events that the batch in hand added, which are yet to be learned."""

    def __len__(self) -> int:
        return len(self.offsets) - 1
