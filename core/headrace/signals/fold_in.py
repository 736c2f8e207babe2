"""ALS item factors, with the user folded in twice: for long-term taste and for the present visit.

An item of the catalogue that the last refit did not fit is cold. Its factors are predicted from
its words.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from headrace.arrays import Array, Floats, Ints, Longs
from headrace.data.candidates import Candidates
from headrace.data.catalog import Listing
from headrace.data.counts import has_events
from headrace.data.profile import DEPTH, EncodedHistories, Profile, clear_flags, read_profile
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import add_scaled, clear, dot, rough_log2
from headrace.kernels.simd import LANES, aligned_zeros, broadcast, load, store
from headrace.models.als.fold_in import eigenbasis, fold_in, fold_in_scratch
from headrace.models.als.search import (
    ItemFactors,
    add_ann_hits,
    add_nearest,
    arrange,
    no_factors,
    searching,
)
from headrace.models.ann import Index
from headrace.models.content import BUCKETS, learn_map, no_map, predict_factors
from headrace.signals.shared.base import (
    Feature,
    Output,
    Signal,
    User,
    UserBatch,
    put,
    take_log,
    tile_of,
)
from headrace.signals.shared.fitting import Fitter, TrainingData
from headrace.signals.shared.tables import State, wrong_shape

QUOTA, COLD_QUOTA = 64, 16
COLD_SEARCHED = 4096
"""Every list searches so many cold items, the newest. Filters and exploration reach them all."""
SEARCHED_FOR_EXAMPLES = 32_768
WARM_ITERATIONS = 3
DOT, COSINE, NORM, CONTENT = 0, 2, 4, 5
_FAINT_LIKING = 0.01
_APPEAL = np.float32(0.25)
_NARROW = 8
"""The items of a filter that leaves less than one in so many are scored one by one."""


class UserVectors(NamedTuple):
    """One thread's scratch."""

    rows: Ints
    boosts: Floats
    equations: Floats
    vectors: Floats
    """Long-term taste, the present visit, and the vector between them that searches for both."""
    norms: Floats


@no_alloc
def fold_user(
    items: ItemFactors, boosts: Floats, profile: Profile, n_liked: int, out: UserVectors
) -> None:
    rank, between = len(items.diagonal), out.vectors[2]
    clear(between, rank)
    for which in range(2):
        count, vector = 0, out.vectors[which]
        for age, row in enumerate(profile.rows[:n_liked]):
            out.rows[count], out.boosts[count] = row, boosts[which, age] * profile.weights[age]
            count += row < len(items.factors) and boosts[which, age] > 0
        fold_in(items.factors, items.diagonal, out.rows, out.boosts, count, out.equations, vector)
        norm = out.norms[which] = np.sqrt(dot(vector, 0, vector, 0, rank))
        add_scaled(between, np.float32(1) / max(norm, np.float32(1e-9)), vector, rank)


@no_alloc
def _search_vectors(
    items: ItemFactors,
    boosts: Floats,
    events: EncodedHistories,
    profile: Profile,
    folded: UserVectors,
    out: Floats,
) -> None:
    for user in range(len(out)):
        fold_user(items, boosts, profile, read_profile(events, user, 0, False, profile), folded)
        for at, value in enumerate(folded.vectors[2]):
            out[user, at] = value
        clear_flags(events.row[events.offsets[user] : events.offsets[user + 1]], profile.flags)


class FoldInInputs(NamedTuple):
    items: ItemFactors
    cold_rows: Ints
    cold_tiles: Array
    appeal: Floats
    """By row of `items`: for a cold one, the log of its predicted popularity."""
    boosts: Floats
    ann_hits: Longs
    """By user, or one row for all; it has no columns where every item is to be searched."""
    hits_are_all: bool
    by_content: bool
    folded: UserVectors

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        items, between = self.items, self.folded.vectors[2]
        fold_user(items, self.boosts, user.profile, user.n_liked, self.folded)
        if not wanted or self.folded.norms[0] == 0:
            return
        hits = self.ann_hits[0 if self.hits_are_all else user.place]
        if not add_ann_hits(candidates, items, between, hits, QUOTA, self.hits_are_all):
            add_nearest(candidates, items, between, QUOTA)
        if len(self.cold_rows):
            cold = ItemFactors(
                items.factors, items.diagonal, items.norms, self.cold_rows, self.cold_tiles
            )
            add_nearest(candidates, cold, between, COLD_QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        factors, rank = self.items.factors, len(self.items.diagonal)
        vectors, norms = self.folded.vectors, self.folded.norms
        for place, row in enumerate(rows):
            taste = visit = norm = content = np.float32(0)
            if row < len(factors):
                taste = dot(factors, row * rank, vectors, 0, rank)
                visit = dot(factors, row * rank, vectors, rank, rank)
                norm = self.items.norms[np.uint32(row)]
            if self.by_content and len(factors) and not has_events(user.counts, row):
                # A ranker learns on fitted factors, and orders predicted ones badly. This is about
                # the log of the predicted liking, and is defined below 0 too.
                content = np.float32(np.arcsinh(taste / _FAINT_LIKING) + np.log(_FAINT_LIKING / 2))
                content += _APPEAL * self.appeal[row] if row < len(self.appeal) else 0
                taste = visit = norm = np.float32(0)
            put(out, place, DOT, taste)
            put(out, place, DOT + 1, visit)
            put(out, place, NORM, norm)
            put(out, place, CONTENT, content)
        for which in range(2):
            out.user[which] = rough_log2(1 + 100 * norms[which])
        for place in range(0, len(rows), LANES):
            tile = tile_of(out, place)
            for which in range(2):
                scale = load(tile, NORM * LANES) * broadcast(norms[which]) + broadcast(1e-9)
                store(tile, (COSINE + which) * LANES, load(tile, (DOT + which) * LANES) / scale)
            take_log(tile, NORM, 0.01)


class FoldIn(Signal):
    features = (
        *map(Feature, ("taste_dot", "visit_dot", "taste_cosine", "visit_cosine")),
        Feature("norm", None),
        Feature("content", part="content", fixed=True),
    )
    user_features = ("taste_norm", "visit_norm")
    blends = {
        "for-you": {"taste_cosine": 1.5, "visit_cosine": 1.5, "content": 0.5},
        "next-purchase": {"taste_cosine": 0.5, "content": 0.4},
        "bought-together": {"content": 0.1},
        "similar": {"taste_cosine": 2},
        "liking": {"taste_dot": 1},
    }
    describes_only = ("bought-together",)
    reason = "liked by people who liked {}"
    quota = QUOTA + COLD_QUOTA

    def set_up(self) -> None:
        settings = self.settings
        shares = np.array([[settings.taste_decay], [settings.visit_decay]]) ** np.arange(DEPTH)
        self._boosts = np.array(settings.alpha * shares * (shares >= 0.01), np.float32)
        """Each fold-in's confidence in an item of weight 1, less 1, by the item's age."""
        self._use(no_factors(), no_map(LANES))

    def _use(self, fitted: ItemFactors, content_map: Floats) -> None:
        self.fitted, self._content_map = fitted, content_map
        self.index: Index | None = None
        self._with_cold, self._cold = fitted, no_factors()
        self._appeal: Floats = np.zeros(0, np.float32)

    def search_with(self, index: Index | None, items: int | None = None) -> None:
        """Through an index, or else exactly among so many items of the highest norms."""
        self.fitted = self._with_cold = searching(self.fitted, items)
        self.index = index

    def scratch(self, capacity: int) -> UserVectors:
        rank = len(self.fitted.diagonal)
        rows, boosts = np.zeros(DEPTH, np.int32), aligned_zeros(DEPTH)
        vectors, norms = aligned_zeros(3, rank), np.zeros(2, np.float32)
        return UserVectors(rows, boosts, fold_in_scratch(rank), vectors, norms)

    def inputs(self, scratch: UserVectors, batch: UserBatch) -> FoldInInputs:
        fitted, passed = len(self.fitted.factors), batch.passed
        # With a plain number, NumPy would first widen the whole array.
        passed = None if passed is None else passed[: passed.searchsorted(np.int32(fitted))]
        if narrow := passed is not None and len(passed) * _NARROW < min(fitted, 2**17):
            hits = np.array([passed], np.int64)
        elif self.index and batch.retrieves:
            hits = self.index.search(self.search_vectors(batch.events, batch.profile, scratch))
        else:
            hits = np.empty((len(batch.events.offsets) - 1, 0), np.int64)
        cold, by_content = self._cold, bool(batch.weights.get("content"))
        return FoldInInputs(
            self._with_cold,
            cold.by_norm,
            cold.tiles,
            self._appeal,
            self._boosts,
            hits,
            narrow,
            by_content,
            scratch,
        )

    def search_vectors(
        self, events: EncodedHistories, profile: Profile, scratch: UserVectors
    ) -> Floats:
        """What each user searches the factors with; zeros if they have no fitted item."""
        vectors = np.empty((len(events.offsets) - 1, len(self.fitted.diagonal)), np.float32)
        _search_vectors(self._with_cold, self._boosts, events, profile, scratch, vectors)
        return vectors

    def reason_for(self, features: Mapping[str, float]) -> str:
        return "related to {}" if features["content"] else self.reason

    def use_listings(self, changes: Mapping[int, Listing | None]) -> None:
        fitted, old = len(self.fitted.factors), self._with_cold
        rows = [row for row in changes if row >= fitted]
        if not rows or not len(self._content_map):
            return
        if (needed := max(rows) + 1) > len(old.factors):
            factors = aligned_zeros(needed + needed // 8, len(old.diagonal))
            factors[: len(old.factors)] = old.factors
            norms = np.pad(old.norms, (0, len(factors) - len(old.norms)))
            self._with_cold = old._replace(factors=factors, norms=norms)
            self._appeal = np.pad(self._appeal, (0, len(factors) - len(self._appeal)))
        factors, diagonal, norms, *_ = self._with_cold
        listings = [changes[row] or Listing("") for row in rows]
        predicted, rank = predict_factors(self._content_map, listings), len(diagonal)
        # A map from format 1 has no column for popularity.
        factors[rows], self._appeal[rows] = predicted[:, :rank], predicted[:, rank:].sum(axis=1)
        norms[rows] = np.linalg.norm(factors[rows], axis=1)
        newest = (np.flatnonzero(norms[fitted:])[-COLD_SEARCHED:] + fitted).astype(np.int32)
        cold = arrange(factors[newest], diagonal)
        self._cold = cold._replace(by_norm=newest[cold.by_norm])

    def fitter(self, data: TrainingData) -> Fitter | None:
        """Each fit starts from the last, and so needs few iterations."""
        if not self.enabled:
            return None
        settings, trainer, last = self.settings, data.als(), np.zeros(0, np.float32)

        def fit(stop: int) -> State:
            nonlocal last
            if not (items := trainer.load(stop)):
                return self.state(0)
            if last.any():
                # Noise lets new items, and directions that earlier data left unused, take part.
                random = np.random.default_rng(settings.seed)
                start = 0.003 * random.standard_normal((items, settings.factors), np.float32)
                start[: len(last)] += last
                last = trainer.fit(min(settings.iterations, WARM_ITERATIONS), start)
            else:
                last = trainer.fit(settings.iterations, None)
            # Idle BLAS threads would go on spinning on the cores that the kernels need.
            with threadpool_limits(1, "blas"):
                factors, eigenvalues = eigenbasis(last)
            fitted = arrange(factors, eigenvalues + settings.regularization)
            if stop < data.stop:
                return self._state(searching(fitted, SEARCHED_FOR_EXAMPLES), no_map(LANES), None)
            content_map = learn_map(data.catalog, data.names, fitted, data.popularity())
            return self._state(fitted, content_map, None)

        return fit

    def state(self, items: int) -> State:
        return self._state(self.fitted, self._content_map, self.index)

    def _state(self, fitted: ItemFactors, content_map: Floats, index: Index | None) -> State:
        return {
            "factors": fitted.factors,
            "diagonal": fitted.diagonal,
            "content_map": content_map,
            "searched": np.array([len(fitted.by_norm)]),
            "index": index.to_bytes() if index else np.zeros(0, np.uint8),
            "index_recall": np.array([index.recall] if index else []),
            "fold_in.boosts": self._boosts,
        }

    def load(self, state: Mapping[str, Array], items: int) -> None:
        factors, diagonal, content_map = state["factors"], state["diagonal"], state["content_map"]
        if factors.shape[1:] != diagonal.shape or len(factors) > items:
            raise wrong_shape("factors")
        shapes = (BUCKETS, len(diagonal)), (BUCKETS, len(diagonal) + 1)
        if len(content_map) and content_map.shape not in shapes:
            raise wrong_shape("content_map")
        self._boosts[:] = state["fold_in.boosts"]
        self._use(searching(arrange(factors, diagonal), int(state["searched"][0])), content_map)
        if len(packed := state["index"]):
            self.index = Index.from_bytes(packed, float(state["index_recall"][0]), len(diagonal))
