"""What one Dask worker holds, and what it is asked about its events."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from headrace.arrays import Bytes, Doubles, Floats, Ints, Keys, Longs
from headrace.data.histories import Histories
from headrace.engine import Engine
from headrace.kernels.jit import in_parallel
from headrace.kernels.simd import LANES, aligned_zeros
from headrace.models.als.cg import sweep_rows
from headrace.models.als.half_step import Entries
from headrace.settings.connections import StoreSettings
from headrace.settings.model import ModelSettings
from headrace.store.histories.codec import between
from headrace.store.store import Store
from headrace.training.als import LocalAlsTrainer
from headrace.training.thinning import SummedLikes
from headrace.training.timeline import LocalTimeline

Result = TypeVar("Result")


@dataclass(slots=True)
class Payload:
    """Dask would take a bare tuple or list apart, and change its type on the way."""

    content: Any

    def take(self) -> Any:
        """Empties it. Dask keeps calls and replies in cycles, until Python next collects those."""
        content, self.content = self.content, None
        return content


class Shard:
    histories: Histories
    names: dict[int, str]
    summed: SummedLikes
    timeline: LocalTimeline
    factors: "ShardFactors"

    def run(self, call: Payload) -> Payload:
        work, arguments = call.take()
        return Payload(work(self, *arguments))


class Shards(Protocol):
    """Calls a module's function on all shards at once, each shard being its first argument."""

    def __len__(self) -> int: ...

    def ask(self, work: Callable[..., Result], *arguments: object) -> list[Result]: ...

    def ask_each(
        self, work: Callable[..., Result], arguments: Sequence[Sequence[object]]
    ) -> list[Result]:
        """Each shard gets arguments of its own."""


class ShardItems(NamedTuple):
    """A shard's items, in order of their first events, and those events' times."""

    keys: Keys
    names: list[str]
    times: Longs
    """Items that have only low ratings come last, and have no time."""


class EventIndex(NamedTuple):
    """A row per event."""

    time: Longs
    item: Ints
    targets: Bytes
    user: Longs
    place: Longs
    """In its user's history."""


def installed_version(_: Shard | None = None) -> str:
    return metadata.version("headrace")


def read(
    shard: Shard,
    store: StoreSettings,
    model: ModelSettings,
    cut: int,
    index: int,
    count: int,
    since: int,
) -> None:
    with Store.open(store) as opened:
        held = opened.histories.for_refit(model, cut, index, count, since)
    shard.histories, shard.names, shard.summed = held


def on_histories(shard: Shard, work: Callable[..., Result], *arguments: object) -> Result:
    return work(shard.histories, *arguments)


def start_timeline(shard: Shard, model: ModelSettings, ignored: Keys) -> ShardItems:
    held = shard.histories, shard.names, shard.summed
    timeline = shard.timeline = LocalTimeline(Engine(model), *held, ignored)
    # Rows are handed out in order, so the highest so far rises at each item's first event.
    highest, items = np.maximum.accumulate(timeline.items_at(slice(None))), timeline.engine.items
    firsts = highest.searchsorted(range(highest.max(initial=-1) + 1))
    return ShardItems(items.keys, items.names, timeline.times[firsts])


def number_items(shard: Shard, keys: Keys) -> None:
    """Gives items the rows that they have everywhere. A shard has no use for their names."""
    engine = Engine(shard.timeline.engine.settings)
    engine.add_items(keys, dict.fromkeys(keys.tolist(), ""))
    shard.timeline = shard.timeline.through(engine)


def on_timeline(shard: Shard, work: Callable[..., Result], *arguments: object) -> Result:
    return work(shard.timeline, *arguments)


def sampled_times(timeline: LocalTimeline, step: int) -> Longs:
    return timeline.times[::step].copy()


def events_before(
    timeline: LocalTimeline, index: int, times: Longs, owners: Longs, positions: Longs
) -> Longs:
    """How many of shard `index`'s events come before each given one, and then how many it has.

    Events of one time go in the order of their shards.
    """
    earlier, no_later = (timeline.times.searchsorted(times, side) for side in ("left", "right"))
    before = np.select([index < owners, index == owners], [no_later, positions], earlier)
    return np.append(before, len(timeline))


def event_index(timeline: LocalTimeline, start: int) -> EventIndex:
    events, offsets = timeline.order[start:], timeline.histories.offsets
    users = offsets.searchsorted(events, "right") - 1
    items, targets = timeline.items_at(slice(start, None)), timeline.targets()[start:]
    return EventIndex(timeline.times[start:], items, targets, users, events - offsets[users])


def histories_of(timeline: LocalTimeline, users: Longs) -> Histories:
    offsets = timeline.histories.offsets
    return between(timeline.histories, offsets[users], offsets[users + 1])


def decayed_counts(timeline: LocalTimeline, stop: int, origin: int, half_life: float) -> Doubles:
    """By item: log2 of the sum of 2^((time - origin) / half-life) before position `stop`."""
    rows, ages = timeline.items_at(slice(stop)), (timeline.times[:stop] - origin) / half_life
    newest = np.full(len(timeline.engine.items), -np.inf)
    np.maximum.at(newest, rows, ages)
    sums = np.bincount(rows, np.exp2(ages - newest[rows]), len(newest))
    counts: Doubles = newest + np.log2(sums.clip(1))
    return counts


def start_als(shard: Shard) -> None:
    shard.factors = ShardFactors(shard.timeline.als_trainer())


def on_factors(shard: Shard, method: Callable[..., Result], *arguments: object) -> Result:
    return method(shard.factors, *arguments)


class ShardFactors:
    """Within a fit it knows only the items that its users have met, numbered from 0."""

    def __init__(self, own: LocalAlsTrainer) -> None:
        self._own = own

    def load(self, stop: int) -> int:
        return self._own.load(stop)

    def widen(self, items: int) -> None:
        self._own.boosts.resize((self._own.boosts.shape[0], items))

    def fold_in(self, factors: Floats, diagonal: Floats) -> None:
        self._own.fold_in(factors, diagonal)

    def loss(self, items: Floats) -> float:
        return self._own.loss(items)

    def begin(self, warm: bool) -> Longs:
        """Returns the items that it knows."""
        met = np.flatnonzero(np.bincount(self._own.boosts.indices))
        entries = Entries.of(self._own.boosts[:, met])
        self._users, self._items = self._own.sides(entries, len(met), None, warm)
        return met

    def put_items(self, first: int, factors: Floats) -> None:
        self._items.factors[first : first + len(factors)] = factors

    def solve_users(self, axes: Doubles, eigenvalues: Floats) -> Doubles:
        """Returns the users' Gram matrix."""
        self._users.solve(self._items, axes, eigenvalues)
        return self._users.gram

    def rotate_users(self, axes: Doubles) -> None:
        self._users.rotate(axes)

    def sweep_items(
        self, first: int, vectors: Floats, target: float, add: bool
    ) -> tuple[Floats, Floats]:
        """The sums and curves of `sweep_rows`, over this shard's entries of those items."""
        items, users = self._items, self._users.factors
        sums = aligned_zeros(len(vectors) if add else 0, items.width)
        curves, given = np.zeros(len(vectors), np.float32), (items.rows, users, items.shape)

        def sweep(start: int, stop: int) -> None:
            out = sums[start:stop], curves[start:stop], aligned_zeros(LANES * LANES)
            sweep_rows(vectors[start:stop], first + start, *given, np.float32(target), *out)

        in_parallel(sweep, len(vectors), 256)
        return sums, curves

    def end(self) -> None:
        del self._users, self._items
