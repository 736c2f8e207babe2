"""Cosine and Pearson similarity of sparse vectors, one against all, by an inverted index."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Floats, Ints, Longs
from headrace.kernels.jit import in_parallel, inline, no_alloc
from headrace.kernels.simd import LANES, Pointer, pointer, prefetch
from headrace.kernels.topk import select_best
from headrace.models.base import Csr

_ZERO, _ONE = np.float32(0), np.float32(1)
_AHEAD = 8


class InvertedIndex(NamedTuple):
    postings: Csr
    """The vectors' transpose."""
    norms: Floats
    shrinkage: np.float32
    """Above 0."""
    pearson: bool


class Buffers(NamedTuple):
    sums: Floats
    """Zero between uses. For Pearson, four a vector: of a b, a², b² and 1."""
    others: Ints
    scores: Floats
    chosen: Ints
    keys: Longs


def buffers_for(index: InvertedIndex) -> Buffers:
    room = len(index.norms) + LANES
    sums = np.zeros(room * (4 if index.pearson else 1), np.float32)
    others, chosen = np.empty((2, room), np.int32)
    return Buffers(sums, others, np.empty(room, np.float32), chosen, np.empty(room, np.int64))


@no_alloc
def _compare(index: InvertedIndex, queries: Csr, query: int, own: int, scratch: Buffers) -> int:
    """Lists other vectors than `own` with their similarity, and returns how many. The rest have 0.

    cosine  = a . b / (|a| |b| + shrinkage)
    Pearson = a . b / (|a| |b|) * (n - 1) / (n - 1 + shrinkage), all over the n shared columns
    """
    starts, holders = pointer(index.postings.starts, 0), pointer(index.postings.columns, 0)
    values, norms = pointer(index.postings.values, 0), pointer(index.norms, 0)
    sums, others = pointer(scratch.sums, 0), pointer(scratch.others, 0)
    scores, everyone, shrinkage = pointer(scratch.scores, 0), len(index.norms), index.shrinkage
    visits, square, found, final = 0, 0.0, 0, len(queries.columns) - 1
    for entry in range(queries.starts[query], queries.starts[query + 1]):
        column, a = queries.columns[entry], queries.values[entry]
        prefetch(starts, queries.columns[min(entry + 2 * _AHEAD, final)])
        coming = starts[queries.columns[min(entry + _AHEAD, final)]]
        for line in range(2):
            prefetch(holders, coming + line * LANES)
            prefetch(values, coming + line * LANES)
        visits += starts[column + 1] - starts[column]
        square += a * a
        if index.pearson:
            for at in range(starts[column], starts[column + 1]):
                four, b = pointer(sums, 4 * holders[at]), values[at]
                four[0], four[1] = four[0] + a * b, four[1] + a * a
                four[2], four[3] = four[2] + b * b, four[3] + _ONE
        else:
            for at in range(starts[column], starts[column + 1]):
                sums[holders[at]] += a * values[at]
    if own >= 0:
        sums[4 * own if index.pearson else own] = 0

    # The sums are collected by whichever is shorter: all vectors, or the same walk again.
    norm = np.float32(np.sqrt(square))
    if visits * (1 if index.pearson else 4) >= everyone:
        if index.pearson:
            for other in range(everyone):
                scores[other] = _take_pearson(pointer(sums, 4 * other), shrinkage)
        else:
            for other in range(everyone):
                scores[other], sums[other] = sums[other] / (norm * norms[other] + shrinkage), _ZERO
        for other in range(everyone):
            others[other] = other
        return everyone
    for entry in range(queries.starts[query], queries.starts[query + 1]):
        column = queries.columns[entry]
        for at in range(starts[column], starts[column + 1]):
            other = holders[at]
            if index.pearson:
                score = _take_pearson(pointer(sums, 4 * other), shrinkage)
            else:
                score, sums[other] = sums[other] / (norm * norms[other] + shrinkage), _ZERO
            others[found], scores[found] = other, score
            found += 1 if score > 0 else 0
    return found


@inline
def _take_pearson(four: Pointer, shrinkage: np.float32) -> np.float32:
    spread, support = np.sqrt(four[1]) * np.sqrt(four[2]), four[3] - _ONE
    score = four[0] / spread * (support / (support + shrinkage)) if spread > 0 else _ZERO
    four[0] = four[1] = four[2] = four[3] = _ZERO
    return np.float32(score)


@no_alloc
def _choose(scratch: Buffers, length: int, quota: int) -> int:
    """As `select_best`, but never more than `quota`."""
    found = select_best(scratch.scores, length, quota, scratch.chosen)
    scores, chosen = pointer(scratch.scores, 0), pointer(scratch.chosen, 0)
    # Positive floats order as their bits do, so one minimum finds the weakest and its place.
    keys = pointer(scratch.keys, 0)
    for place in range(found if found > quota else 0):
        keys[place] = int(np.float32(scores[chosen[place]]).view(np.int32)) << 32 | place
    while found > quota:
        weakest = keys[0]
        for place in range(found):
            weakest = min(weakest, keys[place])
        found, place = found - 1, weakest & 0xFFFFFFFF
        chosen[place], keys[place] = chosen[found], keys[found] - found + place
    return found


@no_alloc
def find_nearest(
    index: InvertedIndex,
    queries: Csr,
    own: Ints,
    first: int,
    scratch: Buffers,
    out: Ints,
    weights: Floats,
) -> None:
    """Fills each row of `out`, in no order, with the nearest to the queries from `first` on."""
    for row in range(len(out)):
        length = _compare(index, queries, first + row, own[first + row], scratch)
        for slot in range(_choose(scratch, length, out.shape[1])):
            place = scratch.chosen[slot]
            out[row, slot], weights[row, slot] = scratch.others[place], scratch.scores[place]


@no_alloc
def vote(
    index: InvertedIndex,
    vectors: Csr,
    residuals: Csr,
    rows: Ints,
    columns: Ints,
    quota: int,
    scratch: Buffers,
    similarity: Floats,
    out: Floats,
) -> None:
    """out[c] = the mean, by similarity, of the residuals of rows[c]'s nearest in columns[c].

    `residuals` is laid out as the postings are. Equal rows that stand together are compared once.
    """
    for cell in range(len(out)):
        if cell == 0 or rows[cell] != rows[cell - 1]:
            for other in range(len(similarity)):
                similarity[other] = 0
            row = int(np.int64(rows[cell]))
            for place in range(_compare(index, vectors, row, rows[cell], scratch)):
                similarity[np.uint32(scratch.others[place])] = scratch.scores[place]
        start = residuals.starts[columns[cell]]
        length = residuals.starts[columns[cell] + 1] - start
        voters, scores = pointer(residuals.columns, start), pointer(scratch.scores, 0)
        for place in range(length):
            scores[place] = similarity[np.uint32(voters[place])]
        votes = weight = 0.0
        for slot in range(_choose(scratch, length, quota)):
            place = scratch.chosen[slot]
            votes += scores[place] * residuals.values[start + place]
            weight += scores[place]
        out[cell] = votes / weight if weight > 0 else 0


class Nearest(NamedTuple):
    """A row for each query. Only positive similarities are listed; a spare slot has 0 in both."""

    indices: Ints
    similarities: Floats


def norms_of(matrix: csr_array) -> Floats:
    squares = csr_array(
        (np.square(matrix.data, dtype=float), matrix.indices, matrix.indptr), matrix.shape
    )
    return np.asarray(np.sqrt(squares @ np.ones(matrix.shape[1])), np.float32)


def nearest(index: InvertedIndex, queries: csr_array, own: Ints, count: int) -> Nearest:
    """Each query's `count` nearest vectors, in no order, leaving out its `own` (-1 for none)."""
    shape, rows = (len(own), min(count, len(index.norms))), Csr.of(queries)
    found = Nearest(np.zeros(shape, np.int32), np.zeros(shape, np.float32))

    def some(first: int, last: int) -> None:
        outputs = found.indices[first:last], found.similarities[first:last]
        find_nearest(index, rows, own, first, buffers_for(index), *outputs)

    in_parallel(some, len(own), 32)
    return found


class Space:
    def __init__(self, vectors: csr_array, shrinkage: float, *, pearson: bool) -> None:
        """`vectors` may be a transposed view."""
        self.vectors, postings = vectors.tocsr(), Csr.of(vectors.T.tocsr())
        least = float(np.finfo(np.float32).tiny)
        self.index = InvertedIndex(
            postings, norms_of(self.vectors), np.float32(max(shrinkage, least)), pearson
        )

    def table(self, count: int) -> Nearest:
        """Each vector's nearest others."""
        everyone = np.arange(self.vectors.shape[0], dtype=np.int32)
        return nearest(self.index, self.vectors, everyone, count)

    def votes(self, residuals: Csr, rows: Ints, columns: Ints, count: int) -> Floats:
        """For each cell, the weighted mean residual of its row's nearest that have its column."""
        cells = np.flatnonzero((rows >= 0) & (columns >= 0))
        cells = cells[np.argsort(rows[cells])]
        out, vectors = np.zeros(len(rows), np.float32), Csr.of(self.vectors)

        def some(first: int, last: int) -> None:
            part, scratch = cells[first:last], buffers_for(self.index)
            work = np.empty_like(self.index.norms), np.empty(len(part), np.float32)
            quota = min(int(count), len(self.index.norms))
            vote(self.index, vectors, residuals, rows[part], columns[part], quota, scratch, *work)
            out[part] = work[1]

        in_parallel(some, len(cells), 64)
        return out
