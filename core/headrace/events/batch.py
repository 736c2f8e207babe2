"""A batch of events, as columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Ints, Keys, Longs


class Refusal(NamedTuple):
    """A record that is no event."""

    position: int
    """Its index in the input, or its line number in a file."""
    raw: bytes
    reason: str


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
        )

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
        return Events(list(users), np.concatenate(user), served=served, names=names, **columns)
