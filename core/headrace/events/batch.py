"""A batch of events as columns, and the errors of the rows that are not events."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import chain, count, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from headrace.arrays import Array, Bools, Doubles, Ints, Keys, Longs, name_key
from headrace.events.cells.values import LINK

FORGET = np.uint64(name_key(""))
"""The item of a row that asks for its user to be forgotten. No real item has an empty id."""
ANONYMOUS = "anonymous events"
"""Why a row is skipped whose sender had no id for its user."""
_COLUMNS = "item", "kind", "time", "value", "fingerprint", "sent", "stated"
_OPTIONAL = {
    "price": np.nan,
    "progress": np.nan,
    "undated": False,
    "order_line": False,
    "former": np.uint64(0),
}
"""The columns that only some batches have, and what stands for them in the others' rows."""
_TEXTS = "served", "orders", "currencies", "storefronts"


class RejectedRow(NamedTuple):
    """A record that was refused."""

    position: int
    """Its index in the input, or its line number in a file."""
    raw: bytes
    reason: str
    user: str | None = None
    """Whose it is, if that much could be read."""


@dataclass(frozen=True, slots=True)
class InputRows:
    """Accepted rows in the order in which they came, as readers give and exports take them.

    Some may be links or requests to forget, so a store takes them only after `split`.
    """

    users: list[str]
    """The distinct user ids, each with at least one row."""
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
    served: dict[int, str] = field(default_factory=dict)
    """The `list` field by row, for the events that have one."""
    names: dict[int, str] = field(default_factory=dict)
    """The text behind every key in `item` and `kind`."""
    orders: dict[int, str] = field(default_factory=dict)
    """The order id by row, for the events that have one. The next two are held likewise."""
    currencies: dict[int, str] = field(default_factory=dict)
    storefronts: dict[int, str] = field(default_factory=dict)
    price: Doubles | None = None
    """NaN where the event has none. None if no event has one."""
    progress: Doubles | None = None
    """The share that was watched or read, held as `price` is."""
    sent: Longs | None = None
    """The Kafka record's time in Unix microseconds, for events that came in one."""
    undated: Bools | None = None
    """The rows of a file that gave no time. None if there are none."""
    order_line: Bools | None = None
    """The rows that have an order and are known by their time, so that two may be alike."""
    stated: Keys | None = None
    """The types as fingerprints cover them, for the rows that are known by their place."""
    former: Keys | None = None
    """For a line that took its order's time, the fingerprint that it has without one; else 0."""
    place: Longs | None = None
    """Each row's place in its input, if `split` has moved some rows out."""

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: Longs) -> Self:
        """Those at `rows`, with only their own users and names."""
        return self.pick(rows).with_own_names()

    def pick(self, rows: Longs) -> Self:
        """As `take`, but sharing `names`, which is faster."""
        return next(self.cut(rows, [len(rows)]))

    def cut(self, rows: Longs, sizes: Sequence[int] | Longs) -> Iterator[Self]:
        """As `pick`, in consecutive pieces of these sizes."""
        bounds = np.append(0, np.cumsum(sizes))
        columns = {name: getattr(self, name) for name in (*_COLUMNS, *_OPTIONAL, "place")}
        columns = {name: each.take(rows) for name, each in columns.items() if each is not None}
        owners, position = self.user.take(rows), np.empty(len(self.users), np.int32)
        texts = {
            name: _cut(each, len(self), rows, bounds)
            for name in _TEXTS
            if (each := getattr(self, name))
        }
        for start, stop in pairwise(bounds):
            present = distinct(user := owners[start:stop])
            position[present] = np.arange(len(present))
            users = list(map(self.users.__getitem__, present.tolist()))
            own: Any = {name: each[start:stop] for name, each in columns.items()}
            own |= {name: next(pieces) for name, pieces in texts.items()}
            yield type(self)(users, position[user], names=self.names, **own)

    def keys(self) -> Keys:
        """Those in `item` and `kind`, in order."""
        return distinct(np.append(self.item, distinct(self.kind)))

    def with_own_names(self) -> Self:
        return replace(self, names={key: self.names[key] for key in self.keys().tolist()})

    def split(self) -> "Events":
        """Moves the links and the requests to forget into fields of their own."""
        is_link, is_forget = self.kind == np.uint64(name_key(LINK)), self.item == FORGET
        if not (is_link.any() or is_forget.any()):
            return Events(**self._fields())
        rows = replace(self, place=np.arange(len(self)))
        unlinked = rows.pick(np.flatnonzero(~is_link))
        # Those who only ask to be forgotten stay among the users, since their lists change too.
        kept = np.flatnonzero(~is_forget[~is_link])
        events = replace(unlinked.take(kept), users=unlinked.users, user=unlinked.user[kept])
        links, forgets = rows.take(np.flatnonzero(is_link)), rows.take(np.flatnonzero(is_forget))
        return Events(**events._fields(), links=links, forgets=forgets)

    def interleaved(self) -> "InputRows":
        """Undoes `split`."""
        return self

    def places(self) -> Longs:
        return np.arange(len(self)) if self.place is None else self.place

    def _fields(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(InputRows)}

    @staticmethod
    def join(batches: "Sequence[InputRows]") -> "InputRows":
        """One or more batches, end to end."""
        users, position = numbered(list(chain.from_iterable(batch.users for batch in batches)))
        user, names, start = [], {}, 0
        columns: dict[str, Any] = {name: {} for name in _TEXTS}
        for batch in batches:
            user.append(position[batch.user])
            position = position[len(batch.users) :]
            for name in _TEXTS:
                columns[name] |= {start + row: text for row, text in getattr(batch, name).items()}
            names.update(batch.names)
            start += len(batch)
        for name in _COLUMNS:
            parts = [getattr(batch, name) for batch in batches]
            if all(part is not None for part in parts):
                columns[name] = np.concatenate(parts)
        for name, filler in _OPTIONAL.items():
            if any(getattr(batch, name) is not None for batch in batches):
                parts = [(getattr(batch, name), len(batch)) for batch in batches]
                filled = [np.full(size, filler) if part is None else part for part, size in parts]
                columns[name] = np.concatenate(filled)
        return InputRows(users, np.concatenate(user), names=names, **columns)


def numbered(texts: list[Any]) -> tuple[list[str], Ints]:
    """The distinct texts in order of appearance, and each text's position among them."""
    first: dict[str, int] = {}
    firsts = np.fromiter(map(first.setdefault, texts, count()), np.intp, len(texts))
    positions = np.empty(len(texts), np.int32)
    positions[np.fromiter(first.values(), np.intp, len(first))] = np.arange(len(first))
    return list(first), positions[firsts]


def distinct(values: Array) -> Array:
    """In order. `np.unique` hashes first, which is several times slower."""
    values = np.sort(values)
    return np.append(values[:1], values[1:][values[1:] != values[:-1]])


def _cut(by_row: dict[int, str], size: int, rows: Longs, bounds: Longs) -> Iterator[dict[int, str]]:
    if len(by_row) < len(rows):  # With few texts, an array is faster than a look-up per row.
        entry = np.full(size, -1, np.int32)
        entry[np.fromiter(by_row, np.intp, len(by_row))] = np.arange(len(by_row))
        entry = entry.take(rows)
        places = np.flatnonzero(entry >= 0)
        texts = np.fromiter(by_row.values(), object, len(by_row))[entry[places]]
    else:
        texts = np.fromiter(map(by_row.get, rows.tolist()), object, len(rows))
        places = np.flatnonzero(texts)
        texts = texts[places]
    for start, (first, stop) in zip(bounds, pairwise(places.searchsorted(bounds)), strict=False):
        own = (places[first:stop] - start).tolist()
        yield dict(zip(own, texts[first:stop].tolist(), strict=True))


_KEYS, _TIMES = np.zeros(0, np.uint64), np.zeros(0, np.int64)
NO_ROWS = InputRows([], np.zeros(0, np.int32), _KEYS, _KEYS, _TIMES, np.zeros(0), _KEYS)


@dataclass(frozen=True, slots=True)
class Events(InputRows):
    """A batch whose own rows are all events with an item. `take` gives only such rows."""

    links: InputRows = NO_ROWS
    """Each links an alias, which it holds in place of an item, to its user."""
    forgets: InputRows = NO_ROWS
    """Each asks for its user to be forgotten. They are among the batch's `users`."""

    @property
    def total(self) -> int:
        """The number of events, links and requests to forget."""
        return len(self) + len(self.links) + len(self.forgets)

    def split(self) -> "Events":
        return self

    def interleaved(self) -> InputRows:
        if self.total == len(self):
            return self
        parts = self, self.links, self.forgets
        return InputRows.join(parts).take(np.argsort(np.concatenate([p.places() for p in parts])))


class RowError(NamedTuple):
    """Why a row gave no event."""

    reason: str
    missing: str | None = None
    """The field that the row lacks, if that is the cause."""
    ambiguous: str | None = None
    """If a cell has two readings, the setting that chooses between them."""
    skipped: bool = False
    """True if nothing is wrong. `reason` is then `ANONYMOUS`, or a type that has no item."""
    user: str | None = None


RowErrors = dict[int, RowError]
Dropped = dict[str, tuple[int, str]]
"""By field: how many bad cells were left out of their events, and why the first was."""


class ParseResult(NamedTuple):
    """What some rows gave. A row with several products may have both events and an error."""

    accepted: InputRows
    errors: RowErrors
    rows: Longs
    """Where in the input each accepted row was."""
    dropped: Dropped

    def refusals(
        self, raw: Callable[[int], bytes | None], lines: Sequence[int] | Longs | None = None
    ) -> Iterator[RejectedRow]:
        """The errors that are no skips, in order. A position is the row, unless it has a line."""
        for row, error in sorted(self.errors.items()):
            if not error.skipped:
                position = row if lines is None else int(lines[row])
                yield RejectedRow(position, raw(row) or b"", error.reason, error.user)


FIRST_ROWS = 10
"""How many records a dry run shows."""
REFUSALS_KEPT = 100
_TYPES_NAMED = 1000


@dataclass(slots=True)
class Skips:
    by_type: Counter[str] = field(default_factory=Counter)
    first_line: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.by_type.total()

    def add(self, line: int, kind: str) -> None:
        if kind not in self.by_type and len(self.by_type) >= _TYPES_NAMED:
            kind = "(other types)"
        self.first_line.setdefault(kind, line)
        self.by_type[kind] += 1
