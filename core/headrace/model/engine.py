"""The engine: it learns from lessons and turns histories into lists."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from headrace.arrays import Array, Floats, Longs
from headrace.errors import HeadraceError
from headrace.kernels import under_way
from headrace.model.covisits import empty_covisits
from headrace.model.describing import Model, Workspace, age_boosts, empty_workspace, fold_users
from headrace.model.histories import Histories
from headrace.model.index import Index
from headrace.model.items import Items, pack_names, unpack_names
from headrace.model.lessons import Columns, Lessons
from headrace.model.lists import Lists
from headrace.model.live import Switches, copy_rows, empty_live, learn
from headrace.model.profile import Past
from headrace.model.ranker import fixed_blend
from headrace.model.ranking import rank_users
from headrace.model.taste import Taste, arrange, no_taste, searching
from headrace.model.trend import empty_trend
from headrace.model.weights import type_weights
from headrace.settings.model import ModelSettings

MAX_K = 10_000


class Engine:
    """Any number of threads may `recommend` at once, but `learn` must run alone."""

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        switched_on = {*settings.signals, *["repeats"] * settings.repeats}
        self.switches = Switches._make(name in switched_on for name in Switches._fields)
        self.boosts = age_boosts(settings.alpha, (settings.taste_decay, settings.visit_decay))
        self.items = Items()
        self.taste = no_taste()
        self.ranker = fixed_blend()
        self._capacity = 1
        self.live = empty_live(self._capacity)
        self.live.sequence.counters[1] = settings.seed % 2**63
        self._workspaces: list[tuple[tuple[int, int, int], Workspace]] = []

    @property
    def names(self) -> list[str]:
        return self.items.names

    @property
    def taste(self) -> Taste:
        return self._taste

    @taste.setter
    def taste(self, taste: Taste) -> None:
        """An index never outlives the factors that it was built from."""
        self._taste = taste
        self.index: Index | None = None

    @property
    def fitted_items(self) -> int:
        """The first so many items have ALS factors."""
        return len(self.taste.factors)

    @property
    def model(self) -> Model:
        return Model(self.live, self.taste, self.boosts, self.switches)

    def learn(self, lessons: Lessons) -> None:
        self.items.add(lessons.columns.item, lessons.names)
        self.make_room()
        learn(self.live, self.switches, self.look_up(lessons.columns))

    def look_up(self, lessons: Columns) -> Columns:
        """The same lessons with this engine's rows for keys."""
        rows = self.items.rows
        return lessons._replace(item=rows(lessons.item), context=rows(lessons.context))

    def recommend(self, histories: Histories, k: int, now: int) -> Lists:
        """Each user's best `k` items; `now` is in Unix microseconds."""
        return self.rank(self.past(histories), histories.offsets, k, now)

    def rank(self, past: Past, offsets: Longs, k: int, now: int) -> Lists:
        with self.ranking(past, offsets, k, now) as (lists, ready):
            list(ready)
        return lists

    @contextmanager
    def ranking(
        self, past: Past, offsets: Longs, k: int, now: int
    ) -> Iterator[tuple[Lists, Iterator[slice]]]:
        """Lists that other threads are still filling, and each run of users once it is ready."""
        if not 1 <= k <= MAX_K:
            raise HeadraceError(f"k is {k}; ask for between 1 and {MAX_K:,} items")
        users = len(offsets) - 1
        rows, scores = np.zeros((users, k), np.int32), np.zeros((users, k), np.float32)
        lengths, sources = np.zeros(users, np.int32), np.zeros(users, np.uint8)

        def rank_some(first: int, last: int) -> slice:
            spans, part = offsets[first : last + 1], slice(first, last)
            outputs = rows[part], scores[part], lengths[part], sources[part]
            if self.index:
                found = self.index.search(self.search_vectors(past, spans))
            else:
                found = np.empty((last - first, 0), np.int64)
            with self.workspace(k) as space:
                rank_users(self.model, self.ranker, past, spans, now, found, space, *outputs)
            return part

        with under_way(rank_some, users, 32) as ready:
            yield Lists(rows, scores, lengths, sources, self.names), ready

    def search_vectors(self, past: Past, offsets: Longs) -> Floats:
        """What each user searches the factors with; zeros if they have no fitted item."""
        vectors = np.empty((len(offsets) - 1, len(self.taste.diagonal)), np.float32)
        with self.workspace(1) as space:
            fold_users(self.model, past, offsets, space, vectors)
        return vectors

    def past(self, histories: Histories) -> Past:
        weights = type_weights(histories.kind, self.settings)
        return Past(self.items.rows(histories.item), weights, histories.time)

    def make_room(self) -> None:
        """Grows the live signals to hold every known item."""
        if len(self.items) > self._capacity:
            self._capacity = len(self.items) * 3 // 2
            self.live = copy_rows(self.live, empty_live(self._capacity))

    @contextmanager
    def workspace(self, k: int) -> Iterator[Workspace]:
        """Lends scratch that fits the engine as it is now."""
        size = self._capacity, len(self.taste.diagonal), max(k, 128)
        try:
            lent_size, space = self._workspaces.pop()
        except IndexError:
            lent_size = None
        if lent_size != size:
            space = empty_workspace(*size)
        yield space
        self._workspaces.append((size, space))

    def keep_counts_of(self, other: "Engine") -> None:
        """Takes over `other`'s trend and co-visitation, and keeps its own vectors and ranker."""
        self.items.add(
            other.items.keys, dict(zip(other.items.keys.tolist(), other.names, strict=True))
        )
        self.make_room()
        rows = self.items.rows(other.items.keys)
        trend, covisits = empty_trend(self._capacity), empty_covisits(self._capacity)
        theirs, count = other.live, len(rows)
        if count:
            trend.items[rows] = theirs.trend.items[:count]
            trend.leaders[:] = rows[theirs.trend.leaders]
            trend.leader_counts[:], trend.clock[:] = theirs.trend.leader_counts, theirs.trend.clock
            covisits.partners[rows] = rows[theirs.covisits.partners[:count]]
            covisits.counts[rows] = theirs.covisits.counts[:count]
            covisits.rows[rows] = theirs.covisits.rows[:count]
        self.live = self.live._replace(trend=trend, covisits=covisits)

    def state(self) -> dict[str, Array]:
        """Everything the engine knows, as views of plain numeric arrays."""
        shapes = _flatten(empty_live(len(self.items)))
        live = {name: array[: len(shapes[name])] for name, array in _flatten(self.live).items()}
        return {
            "keys": self.items.keys,
            "names": pack_names(self.names),
            "factors": self.taste.factors,
            "diagonal": self.taste.diagonal,
            "searched": np.array([len(self.taste.by_norm)]),
            "index": self.index.to_bytes() if self.index else np.zeros(0, np.uint8),
            "index_recall": np.array([self.index.recall] if self.index else []),
            "fold_in.boosts": self.boosts,
            **_flatten(self.ranker, "ranker."),
            **live,
        }

    @classmethod
    def from_state(cls, state: dict[str, Array], settings: ModelSettings) -> Self:
        engine = cls(settings)
        if state.keys() != engine.state().keys():
            raise HeadraceError("the model was made by another version of Headrace; run a refit")
        if state["factors"].shape[1:] != state["diagonal"].shape:
            raise HeadraceError("the model's factors have the wrong shape; run a refit")
        for name, array in state.items():
            if not np.isfinite(array).all():
                raise HeadraceError(f"the model's {name} holds NaN or infinity; run a refit")
        engine.items.extend(state["keys"], unpack_names(state["names"]))
        engine.make_room()
        engine.taste = searching(
            arrange(state["factors"], state["diagonal"]), int(state["searched"][0])
        )
        if len(state["index"]):
            recall, rank = float(state["index_recall"][0]), len(engine.taste.diagonal)
            engine.index = Index.from_bytes(state["index"], recall, rank)
        for name, own in engine.state().items():
            if own.shape != state[name].shape or engine.fitted_items > len(engine.items):
                raise HeadraceError(f"the model's {name} has the wrong shape; run a refit")
            if "." in name:
                own[:] = state[name]
        return engine


def _flatten(group: Any, prefix: str = "") -> dict[str, Array]:
    """The arrays of nested named tuples, by dotted name."""
    arrays: dict[str, Array] = {}
    for name, part in group._asdict().items():
        is_array = isinstance(part, np.ndarray)
        arrays |= {prefix + name: part} if is_array else _flatten(part, f"{prefix}{name}.")
    return arrays
