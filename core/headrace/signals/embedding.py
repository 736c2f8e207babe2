"""How near a candidate's own embedding is to those of the user's items."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bools, Floats, Ints
from headrace.data.candidates import Candidates, add_best
from headrace.data.catalog import Listing
from headrace.data.counts import has_events
from headrace.data.profile import HIDDEN, IN_CATALOG
from headrace.kernels.jit import no_alloc
from headrace.kernels.linalg import add_scaled, clear, dot
from headrace.kernels.simd import aligned_zeros
from headrace.models.content import WIDTH, embeddings_of
from headrace.signals.catalog import novelty
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch, put

QUOTA, DEPTH = 32, 100
DECAYS = 0.7, 0.97
"""Of the present visit, and of taste."""
SEARCHED = 8192
"""A learned ranker's candidates come from so many items, the newest. `similar` searches all."""


class EmbeddingInputs(NamedTuple):
    vectors: Floats
    """(items, WIDTH), of length 1, or 0 for an item that has none."""
    searched: Ints
    means: Floats
    """Scratch: the user's, for each of `DECAYS`."""

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        vectors, searched, means = self
        for which, decay in enumerate(DECAYS):
            mean, share = means[which], 1.0
            clear(mean, WIDTH)
            for row in user.profile.rows[: min(user.n_liked, DEPTH)]:
                if row < len(vectors):
                    add_scaled(mean, np.float32(share), vectors[row], WIDTH)
                share *= decay
            length = np.sqrt(dot(mean, 0, mean, 0, WIDTH))
            for at in range(WIDTH * (length > 0)):
                mean[at] /= length
        if wanted and user.n_liked:
            for place, row in enumerate(searched):
                flags = candidates.flags[row]
                fit = not flags & HIDDEN and (
                    flags & IN_CATALOG > 0 or has_events(user.counts, row)
                )
                candidates.scores[place] = dot(vectors, row * WIDTH, means, 0, WIDTH) if fit else 0
            add_best(candidates, searched, len(searched), QUOTA)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        new = novelty(user)
        for place, row in enumerate(rows):
            cosine = np.float32(0)
            for which in range(len(DECAYS)):
                if row < len(self.vectors):
                    cosine = dot(self.vectors, row * WIDTH, self.means, which * WIDTH, WIDTH)
                put(out, place, which, cosine)
            put(out, place, len(DECAYS), cosine * (new if has_events(user.counts, row) else 1))


class Embedding(Signal):
    features = (
        *map(Feature, ("embedding_visit", "embedding_taste")),
        Feature("new_embedding", fixed=True),
    )
    blends = {
        "for-you": {"embedding_visit": 0.5, "embedding_taste": 0.5, "new_embedding": 2},
        "next-purchase": {"embedding_visit": 0.3},
        "bought-together": {"new_embedding": 0.5},
        "similar": {"embedding_visit": 3},
    }
    describes_only = ("bought-together",)
    quota = QUOTA
    reason = "related to {}"

    def set_up(self) -> None:
        self._given: dict[int, Listing] = {}
        self._vectors, self._rows = aligned_zeros(0, WIDTH), np.zeros(0, np.int32)
        self._has_one: Bools = np.zeros(0, np.bool_)
        self._centre, self._centred = np.zeros(WIDTH, np.float32), 0

    @property
    def in_use(self) -> bool:
        return bool(self._given)

    def scratch(self, capacity: int) -> Floats:
        return aligned_zeros(len(DECAYS), WIDTH)

    def inputs(self, scratch: Floats, batch: UserBatch) -> EmbeddingInputs:
        searched = self._rows if batch.placement == "similar" else self._rows[-SEARCHED:]
        return EmbeddingInputs(self._vectors, searched, scratch)

    def use_listings(self, changes: Mapping[int, Listing | None]) -> None:
        changed = []
        for row, listing in changes.items():
            old = self._given.pop(row, None)
            if listing and listing.embedding:
                self._given[row] = listing
            if (old and old.embedding) != ((listing and listing.embedding) or None):
                changed.append(row)
        if not changed:
            return
        if (needed := max(changed) + 1) > len(self._vectors):
            old_vectors, self._vectors = self._vectors, aligned_zeros(needed + needed // 8, WIDTH)
            self._vectors[: len(old_vectors)] = old_vectors
            self._has_one = np.pad(self._has_one, (0, len(self._vectors) - len(old_vectors)))
        self._vectors[changed] = 0
        self._has_one[changed] = [row in self._given for row in changed]
        self._rows = np.flatnonzero(self._has_one).astype(np.int32)
        # A text model's embeddings all point much the same way, so their mean is taken out.
        recentres = len(self._given) > 2 * self._centred
        rows = list(self._given) if recentres else [row for row in changed if row in self._given]
        vectors = embeddings_of([self._given[row] for row in rows])
        if recentres:
            self._centre, self._centred = vectors.sum(0) / (len(rows) + 10), len(rows)
        vectors -= self._centre
        self._vectors[rows] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
