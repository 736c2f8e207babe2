"""A batch of events, as columns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bools, Doubles, Ints, Keys, Longs, name_key
from headrace.events.cells.values import LINK, Ambiguous

FORGET = np.uint64(name_key(""))
"""The item of an event that erases its user. No real item has an empty id."""


class RejectedRow(NamedTuple):
    """A record that is no event."""

    position: int
    """Its index in the input, or its line number in a file."""
    raw: bytes
    reason: str
    user: str | None = None
    """Whose it is, if that much could be read."""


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
    sent: Longs | None = None
    """The Kafka record's time in Unix microseconds, for events that came in one."""
    undated: Bools | None = None
    """The rows of a file that gave no time. None if there are none."""

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Longs) -> "Events":
        """The events at `rows`, with only their own users and names."""
        present, user = np.unique(self.user[rows], return_inverse=True)
        item, kind = self.item[rows], self.kind[rows]
        keys = np.unique_counts(item).values.tolist() + np.unique_counts(kind).values.tolist()
        served = map(self.served.get, rows.tolist()) if self.served else ()
        return Events(
            users=list(map(self.users.__getitem__, present.tolist())),
            user=user.astype(np.int32),
            item=item,
            kind=kind,
            time=self.time[rows],
            value=self.value[rows],
            fingerprint=self.fingerprint[rows],
            served={row: name for row, name in enumerate(served) if name},
            names={key: self.names[key] for key in keys},
            sent=None if self.sent is None else self.sent[rows],
            undated=None if self.undated is None else self.undated[rows],
        )

    def links(self) -> Bools:
        """Which rows link an alias to their user."""
        found: Bools = self.kind == np.uint64(name_key(LINK))
        return found

    def without_links(self) -> "Events":
        return self.take(np.flatnonzero(~links)) if (links := self.links()).any() else self

    def with_items(self) -> "Events":
        """Without the rows that link or erase a user, which only a store acts on."""
        has_item = (self.item != FORGET) & ~self.links()
        return self if has_item.all() else self.take(np.flatnonzero(has_item))

    @staticmethod
    def join(batches: "Sequence[Events]") -> "Events":
        """One or more batches, end to end."""
        users: dict[str, int] = {}
        user, served, names, start = [], {}, {}, 0
        for batch in batches:
            positions = [users.setdefault(name, len(users)) for name in batch.users]
            user.append(np.array(positions, np.int32)[batch.user])
            served.update({start + row: name for row, name in batch.served.items()})
            names.update(batch.names)
            start += len(batch)
        columns = {
            name: np.concatenate([getattr(batch, name) for batch in batches])
            for name in ("item", "kind", "time", "value", "fingerprint")
        }
        if len(sent := [each.sent for each in batches if each.sent is not None]) == len(batches):
            columns["sent"] = np.concatenate(sent)
        return Events(list(users), np.concatenate(user), served=served, names=names, **columns)


class RowError(NamedTuple):
    """Why a row is no event."""

    reason: str
    missing: str | None = None
    """The role that the row lacks, if that is the cause."""
    doubt: Ambiguous | None = None
    """The setting that would settle it, if that is the cause."""
    skipped: bool = False
    """Nothing is wrong: the row's type, which `reason` then names, carries no item."""
    user: str | None = None


RowErrors = dict[int, RowError]


class ParseResult(NamedTuple):
    """What some rows gave. A row with several products may have both events and a fault."""

    events: Events
    faults: RowErrors
    rows: Longs
    """The row of each event."""


FIRST_ROWS = 10
"""How many records a dry run shows."""
REFUSALS_KEPT = 100
_TYPES_NAMED = 1000


@dataclass(slots=True)
class Skips:
    by_type: Counter[str] = field(default_factory=Counter)
    lines: dict[int, str] = field(default_factory=dict)
    """The type on each of the first skipped lines, and on the first line of every type."""

    def __len__(self) -> int:
        return self.by_type.total()

    def add(self, line: int, kind: str) -> None:
        if kind not in self.by_type and len(self.by_type) >= _TYPES_NAMED:
            kind = "(other types)"
        if kind not in self.by_type or len(self.lines) < FIRST_ROWS:
            self.lines[line] = kind
        self.by_type[kind] += 1
