"""A batch of events, as columns."""

from dataclasses import dataclass

from headrace.arrays import Doubles, Ints, Keys, Longs


@dataclass(frozen=True, slots=True)
class Events:
    """Accepted events in the order in which they came. Every array has a row per event."""

    users: list[str]
    """The distinct user ids, each with at least one event."""
    user: Ints
    """Positions in `users`."""
    item: Keys
    kind: Keys
    """The event type; `click` where the event named none."""
    time: Longs
    """Unix microseconds, as the event gave them."""
    value: Doubles
    """NaN where the event has none."""
    fingerprint: Keys
    """The identity by which a second delivery is recognised, within one user's history."""
    served: dict[int, str]
    """The `list` field by row, for the events that have one."""
    names: dict[int, str]
    """The text behind every key in `item` and `kind`."""

    def __len__(self) -> int:
        return len(self.user)
