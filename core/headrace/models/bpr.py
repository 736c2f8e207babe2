"""Factors that are fitted to put each liked item above one that the user lacks."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from headrace.arrays import Doubles, Floats, Ints, owners
from headrace.errors import HeadraceError
from headrace.kernels.jit import inline, no_alloc, side_by_side
from headrace.kernels.linalg import prefetch_span
from headrace.kernels.simd import (
    LANES,
    Pointer,
    Vector,
    aligned_zeros,
    broadcast,
    fma,
    load,
    padded,
    pointer,
    prefetch,
    store,
    total,
)
from headrace.models.base import Model, likes_of
from headrace.models.item_scores import ItemScores, blank_signal, score_all

_AHEAD = 6


class BprFactors(NamedTuple):
    """score(user, previous, item) = bias[item] + targets[item] . (users[user], last[previous])"""

    users: Floats
    last: Floats
    targets: Floats
    bias: Floats


@no_alloc
def place_negatives(
    starts: Ints, liked: Ints, drawn: Ints, places: Ints, flags: Ints, out: Ints
) -> None:
    """out[places[entry]] = drawn[entry], or -1 if the entry's user likes that item too.

    `flags` has a -1 for each item.
    """
    likers, items, negatives = pointer(flags, 0), pointer(liked, 0), pointer(drawn, 0)
    for user in range(len(starts) - 1):
        for entry in range(starts[user], starts[user + 1]):
            likers[items[entry]] = user
        for entry in range(starts[user], starts[user + 1]):
            negative = negatives[entry]
            out[np.uint32(places[np.uint32(entry)])] = -1 if likers[negative] == user else negative


@no_alloc
def sgd_epoch(
    factors: BprFactors, likes: Ints, negatives: Ints, rate: np.float32, ridge: np.float32
) -> None:
    """For each (user, previous, item), a step up log sigmoid(its margin over the negative) - ridge.

    A previous item of -1 is none, and a negative of -1 skips the step.
    """
    split, width = factors.users.shape[1], factors.targets.shape[1]
    users, last, rest = pointer(factors.users, 0), pointer(factors.last, 0), width - split
    targets, bias = pointer(factors.targets, 0), pointer(factors.bias, 0)
    kept = np.float32(1) - rate * ridge
    for step in range(len(negatives)):
        soon = min(step + _AHEAD, len(negatives) - 1)
        coming = pointer(likes, 3 * soon)
        prefetch_span(users, coming[0] * split, split)
        prefetch_span(last, coming[1] * rest, rest)
        prefetch_span(targets, coming[2] * width, width)
        prefetch_span(targets, negatives[soon] * width, width)
        prefetch(bias, negatives[soon])
        like, negative = pointer(likes, 3 * step), negatives[step]
        if negative < 0:
            continue
        user, item, depth = pointer(users, like[0] * split), like[2], rest * (like[1] >= 0)
        previous = pointer(last, max(like[1], 0) * rest)
        up, down = pointer(targets, item * width), pointer(targets, negative * width)
        next_up, next_down = pointer(up, split), pointer(down, split)
        products = _margin(user, up, down, split) + _margin(previous, next_up, next_down, depth)
        margin = total(products) + bias[item] - bias[negative]
        push = rate / (np.float32(1) + math.exp(min(margin, np.float32(30))))
        bias[item], bias[negative] = kept * bias[item] + push, kept * bias[negative] - push
        _move(user, up, down, split, broadcast(push), broadcast(kept))
        _move(previous, next_up, next_down, depth, broadcast(push), broadcast(kept))


@inline
def _margin(context: Pointer, up: Pointer, down: Pointer, length: int) -> Vector:
    products = broadcast(0)
    for at in range(0, length, LANES):
        products = fma(load(context, at), load(up, at) - load(down, at), products)
    return products


@inline
def _move(
    context: Pointer, up: Pointer, down: Pointer, length: int, push: Vector, kept: Vector
) -> None:
    for at in range(0, length, LANES):
        mine, liked, negative = load(context, at), load(up, at), load(down, at)
        store(context, at, fma(push, liked - negative, kept * mine))
        store(up, at, kept * liked + push * mine)
        store(down, at, kept * negative - push * mine)


_START_SPREAD = 0.1
_FOLD_IN_USERS = 20_000
_CELLS_AT_ONCE = 4096


@dataclass(eq=False)
class BPR(Model):
    """Bayesian personalised ranking (Rendle, Freudenthaler, Gantner and Schmidt-Thieme, 2009).

    Each positive cell is one like. An epoch meets each like once, against a negative drawn by the
    root of its popularity: even draws are too easy to teach much. The learning rate falls in a line
    towards 0. A large log gets as many epochs as fit in `max_steps`, and at least one. One thread
    takes the steps while another draws the next negatives, so the result depends on the seed alone.

    >>> model = BPR(epochs=200).fit(csr_array([[1, 1, 0, 0], [0, 0, 1, 1]] * 9 + [[1, 0, 0, 0]]))
    >>> model.recommend(18, 1).items.tolist()
    [1]
    """

    factors: int = 64
    learning_rate: float = 0.15
    regularization: float = 0.01
    epochs: int = 60
    max_steps: int = 100_000_000
    seed: int = 0
    fitted: BprFactors = field(init=False, repr=False)
    history: Floats = field(init=False, repr=False)
    newest: Ints = field(init=False, repr=False)

    def _order(self, likes: csr_array, times: Doubles | None) -> tuple[Ints, Ints, int]:
        """The item before each like, each user's newest, and how many factors transitions have."""
        return np.full(likes.nnz, -1, np.int32), np.full(likes.shape[0], -1, np.int32), 0

    def _fit(self, matrix: csr_array, times: Doubles | None, features: csr_array | None) -> None:
        likes, random = likes_of(matrix), np.random.default_rng(self.seed)
        liked_at = None if times is None else times[matrix.data > 0]
        previous, self.newest, rank = self._order(likes, liked_at)
        (users, items), counts = likes.shape, np.diff(likes.indptr)
        start = partial(_noise, random)
        self.fitted = BprFactors(
            start(users, self.factors),
            start(items, rank),
            start(items, self.factors, rank),
            np.zeros(items, np.float32),
        )
        # Training never updates these rows, so their random start would stay and affect scores.
        self.fitted.users[counts == 0] = 0
        self.fitted.last[np.bincount(previous + 1, minlength=items + 1)[1:] == 0] = 0
        if likes.nnz:
            columns = owners(likes.indptr), previous, likes.indices
            self._train(likes, np.stack(columns, 1, dtype="i4"), random)
        if not all(np.abs(part).max(initial=0) < 1e6 for part in self.fitted):
            raise HeadraceError("the factors grew without bound; lower learning_rate")
        self.history = history_vectors(likes, self.fitted.users, self.fitted.targets)

    def _train(self, likes: csr_array, triples: Ints, random: np.random.Generator) -> None:
        epochs, items = max(1, min(self.epochs, self.max_steps // likes.nnz)), likes.shape[1]
        places, shuffled = random.permutation(likes.nnz).astype(np.int32), np.empty_like(triples)
        shuffled[places], negatives = triples, np.empty((2, likes.nnz), np.int32)
        copies = np.rint(2 * np.sqrt(np.bincount(likes.indices, minlength=items) + 1))
        pool = np.repeat(np.arange(items, dtype=np.int32), copies.astype(np.int64))

        def draw(epoch: int) -> None:
            drawn = pool.take(random.integers(len(pool), size=likes.nnz))
            flags = np.full(items, -1, np.int32)
            place_negatives(likes.indptr, likes.indices, drawn, places, flags, negatives[epoch % 2])

        draw(0)
        for epoch in range(epochs):
            rate = np.float32(self.learning_rate * (1 - epoch / epochs))
            ridge = np.float32(self.regularization)
            steps = partial(sgd_epoch, self.fitted, shuffled, negatives[epoch % 2], rate, ridge)
            side_by_side(partial(draw, epoch + 1), steps)

    def _predict(self, rows: Ints, columns: Ints) -> Floats:
        users, last, targets, bias = self.fitted
        scores = np.zeros(len(rows), np.float32)
        scores[columns >= 0] = bias[columns[columns >= 0]]
        known = np.flatnonzero((rows >= 0) & (columns >= 0))
        for first in range(0, len(known), _CELLS_AT_ONCE):
            cells = known[first : first + _CELLS_AT_ONCE]
            newest = self.newest[rows[cells]]
            context = np.hstack([users[rows[cells]], last[newest] * (newest >= 0)[:, None]])
            scores[cells] += np.einsum("ij,ij->i", context, targets[columns[cells]])
        return scores

    def _score_items(self, items: Ints, values: Floats) -> Floats:
        return score_all(self._signal(), items[values > 0][::-1])

    def _signal(self) -> ItemScores:
        _, last, targets, bias = self.fitted
        blank = blank_signal(len(bias))
        return blank._replace(bias=bias, targets=targets, history=self.history, last=last)


def _noise(random: np.random.Generator, rows: int, *ranks: int) -> Floats:
    """Blocks of columns side by side, each padded to whole vectors with zeros, which stay zero."""
    used = np.concatenate([np.arange(padded(rank)) < rank for rank in ranks])
    noise = random.random(dtype=np.float32, out=aligned_zeros(rows, len(used)))
    noise -= 0.5
    noise *= used * np.float32(_START_SPREAD)
    return noise


def history_vectors(likes: csr_array, users: Floats, targets: Floats) -> Floats:
    """Vectors whose sum over a user's n items, over sqrt(n), comes near the user's own factors.

    They are the items' targets under the one linear map that does so best, by least squares.
    """
    sample = slice(None, None, len(users) // _FOLD_IN_USERS + 1)
    some, width = likes[sample], users.shape[1]
    targets = targets[:, :width]
    sums = some @ targets / np.sqrt(np.maximum(np.diff(some.indptr), 1))[:, None]
    # BLAS rounds differently with each number of threads.
    with threadpool_limits(1, "blas"):
        gram = sums.T @ sums
        ridge = (np.trace(gram) / width * 0.01 + 1e-9) * np.eye(width)
        mapping = np.linalg.solve(gram + ridge, sums.T @ users[sample]).astype(np.float32)
        return np.matmul(targets, mapping, out=aligned_zeros(*targets.shape))


@dataclass(eq=False)
class FPMC(BPR):
    """Factorised personalised Markov chains (Rendle, Freudenthaler and Schmidt-Thieme, 2010).

    A basket is one item, and `fit` needs `times`. Likes at the same time follow each other in a
    random order. `predict` and `recommend` are for what comes after the row's newest like.
    """

    factors: int = 32
    max_steps: int = 40_000_000
    transition_factors: int = 32

    def _order(self, likes: csr_array, times: Doubles | None) -> tuple[Ints, Ints, int]:
        if times is None:
            raise HeadraceError(
                "FPMC learns from the order of events, and got no times; "
                "call fit(matrix, times=...) with a time for each cell"
            )
        previous, newest, _ = super()._order(likes, times)
        counts = np.diff(likes.indptr)
        shuffled = np.random.default_rng(self.seed).permutation(likes.nnz)
        by_time = shuffled[np.argsort(times[shuffled])]
        users = owners(likes.indptr)
        # One sort of packed keys is several times as fast as a lexsort.
        order = by_time[np.sort(users[by_time] << 32 | np.arange(likes.nnz)) & 0xFFFFFFFF]
        items = likes.indices[order]
        previous[order[1:]] = np.where(users[1:] == users[:-1], items[:-1], -1)
        newest[counts > 0] = items[likes.indptr[1:][counts > 0] - 1]
        return previous, newest, self.transition_factors
