"""What one Dask worker holds, and what it is asked about its events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from headrace.arrays import Bools, Doubles, Ints, Keys, Longs
from headrace.model.engine import Engine
from headrace.model.histories import Histories
from headrace.model.items import Items
from headrace.model.replay import Replay
from headrace.settings.model import ModelSettings
from headrace.settings.store import StoreSettings
from headrace.store.records import between
from headrace.store.store import Store

if TYPE_CHECKING:
    from headrace_batch.distributed.als_share import ShareFactors

Result = TypeVar("Result")


@dataclass(slots=True)
class Parcel:
    """Dask would take a bare tuple or list apart, and change its type on the way."""

    content: Any

    def take(self) -> Any:
        """Empties it. Dask keeps calls and replies in cycles, until Python next collects those."""
        content, self.content = self.content, None
        return content


class Share:
    histories: Histories
    names: dict[int, str]
    replay: Replay
    factors: "ShareFactors"

    def run(self, call: Parcel) -> Parcel:
        work, arguments = call.take()
        return Parcel(work(self, *arguments))


class Shares(Protocol):
    """Calls a module's function on all shares at once, each share being its first argument."""

    def __len__(self) -> int: ...

    def ask(self, work: Callable[..., Result], *arguments: object) -> list[Result]: ...

    def ask_each(
        self, work: Callable[..., Result], arguments: Sequence[Sequence[object]]
    ) -> list[Result]:
        """Each share gets arguments of its own."""


class Debuts(NamedTuple):
    """A share's items, in order of their first events, and those events' times."""

    keys: Keys
    names: list[str]
    times: Longs
    """Items that have only low ratings come last, and have no time."""


class Outline(NamedTuple):
    """A row per event."""

    time: Longs
    item: Ints
    listable: Bools
    user: Longs
    place: Longs
    """In its user's history."""


def installed_version(_: Share | None = None) -> str:
    return metadata.version("headrace")


def read(share: Share, store: StoreSettings, index: int, count: int, cut: int) -> None:
    with Store.open(store) as opened:
        share.histories, share.names = opened.histories.share(index, count, cut)


def on_histories(share: Share, work: Callable[..., Result], *arguments: object) -> Result:
    return work(share.histories, *arguments)


def start_replay(share: Share, model: ModelSettings, ignored: Keys) -> Debuts:
    replay = share.replay = Replay(Engine(model), share.histories, share.names, ignored)
    # Rows are handed out in order, so the highest so far rises at each item's first event.
    highest, items = np.maximum.accumulate(replay.items_at(slice(None))), replay.engine.items
    firsts = highest.searchsorted(range(highest.max(initial=-1) + 1))
    return Debuts(items.keys, items.names, replay.times[firsts])


def number_items(share: Share, keys: Keys) -> None:
    """Gives items the rows that they have everywhere. A share has no use for their names."""
    replay, items = share.replay, Items()
    items.extend(keys, [""] * len(keys))
    replay.engine.items = items
    replay.past = replay.engine.past(replay.histories)


def on_replay(share: Share, work: Callable[..., Result], *arguments: object) -> Result:
    return work(share.replay, *arguments)


def every_so_many_times(replay: Replay, step: int) -> Longs:
    return replay.times[::step].copy()


def events_before(
    replay: Replay, index: int, times: Longs, owners: Longs, positions: Longs
) -> Longs:
    """How many of share `index`'s events come before each given one, and then how many it has.

    Events of one time go in the order of their shares.
    """
    earlier, no_later = (replay.times.searchsorted(times, side) for side in ("left", "right"))
    before = np.select([index < owners, index == owners], [no_later, positions], earlier)
    return np.append(before, len(replay))


def outline(replay: Replay, start: int) -> Outline:
    events, offsets = replay.order[start:], replay.histories.offsets
    users = offsets.searchsorted(events, "right") - 1
    items, listable = replay.items_at(slice(start, None)), replay.listable()[start:]
    return Outline(replay.times[start:], items, listable, users, events - offsets[users])


def histories_of(replay: Replay, users: Longs) -> Histories:
    offsets = replay.histories.offsets
    return between(replay.histories, offsets[users], offsets[users + 1])


def decayed_counts(replay: Replay, stop: int, origin: int, half_life: float) -> Doubles:
    """By item: log2 of the sum of 2^((time - origin) / half-life) before position `stop`."""
    rows, ages = replay.items_at(slice(stop)), (replay.times[:stop] - origin) / half_life
    newest = np.full(len(replay.engine.items), -np.inf)
    np.maximum.at(newest, rows, ages)
    sums = np.bincount(rows, np.exp2(ages - newest[rows]), len(newest))
    counts: Doubles = newest + np.log2(sums.clip(1))
    return counts
