"""ALS over shards, with the arithmetic of the local fit.

A user's row lies within one shard, which improves it as usual. An item's row is spread over all of
them, so the coordinator takes its conjugate-gradient steps and the shards supply the sums.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Doubles, Floats, Longs
from headrace.kernels.jit import in_parallel
from headrace.kernels.simd import LANES, aligned_zeros
from headrace.models.als.cg import SOLVED, STEPS, sweep_rows
from headrace.models.als.half_step import AlsSide, alternate, entries_of
from headrace.settings.model import ModelSettings
from headrace.training.als import LocalAlsTrainer, als_for
from headrace_batch.distributed.shards import Shard, Shards

MESSAGE = 1 << 20
"""At most so many numbers go to or from a shard at once, however many items there are."""


class ShardedAlsTrainer:
    """An `AlsTrainer`. Shards hold the state of only one, so creating one discards the last."""

    def __init__(
        self, shards: Shards, stops: Callable[[int], Longs], settings: ModelSettings
    ) -> None:
        self._shards, self._stops, self._settings = shards.on("als"), stops, settings
        shards.call(_start)

    def load(self, stop: int) -> int:
        self._items = max(self._shards.call_each(ShardTrainer.load, zip(self._stops(stop))))
        return self._items

    def fit(self, iterations: int, items: Floats | None) -> Floats:
        shards, settings = self._shards, self._settings
        used = shards.call(ShardTrainer.begin, items is not None)
        first = als_for(settings).first_factors(self._items) if items is None else items
        item_side = _Items(shards, used, settings, first)
        alternate(_Users(shards, used, settings, first[:0]), item_side, iterations)
        shards.call(ShardTrainer.end)
        return item_side.result()

    def fold_in(self, factors: Floats, diagonal: Floats) -> None:
        self._shards.call(ShardTrainer.fold_in, factors, diagonal)

    def loss(self, items: Floats) -> float:
        losses = self._shards.call(ShardTrainer.loss, items)
        # Each shard has counted the items' ridge term.
        ridge = self._settings.regularization * float(np.square(items).sum(dtype=np.float64))
        return sum(losses) - (len(losses) - 1) * ridge


class _ShardedSide(AlsSide):
    """A side whose matrix is held by the shards. `used` lists the items that each shard has."""

    def __init__(
        self, shards: Shards, used: list[Longs], settings: ModelSettings, factors: Floats
    ) -> None:
        self._shards, self._used, self._ridge = shards, used, settings.regularization
        entries = entries_of(csr_array((len(factors), 0), dtype=np.float32))
        super().__init__(entries, self._ridge, settings.factors, factors)

    def ridge_gram(self) -> Doubles:
        return self._ridge * self.gram

    def _blocks(self, items: AlsSide) -> Iterator[tuple[Floats, list[tuple[int, Longs]]]]:
        """Yields the item factors in blocks that fit in a message.

        With a block comes a pair for each shard, about those of its items that the shard uses:
        the shard's own number for the first of them, and their rows in the block.
        """
        size = max(MESSAGE // self.width, 1)
        for first in range(0, items.count, size):
            last = min(first + size, items.count)
            spans = [(used, *used.searchsorted([first, last])) for used in self._used]
            yield items.factors[first:last], [(int(a), used[a:b] - first) for used, a, b in spans]


class _Users(_ShardedSide):
    """The users' factors stay in the shards. The coordinator holds only their Gram matrix."""

    def rotate(self, axes: Doubles) -> None:
        self._shards.call(ShardTrainer.rotate_users, axes)
        self.gram = axes.T @ self.gram @ axes

    def solve(self, fixed: AlsSide, axes: Doubles, eigenvalues: Floats) -> None:
        for factors, known in self._blocks(fixed):
            calls = [(at, factors.take(rows, 0)) for at, rows in known]
            self._shards.call_each(ShardTrainer.put_items, calls)
        grams = self._shards.call(ShardTrainer.solve_users, axes, eigenvalues)
        self.gram = np.sum(grams, axis=0)


class _Items(_ShardedSide):
    def solve(self, fixed: AlsSide, axes: Doubles, eigenvalues: Floats) -> None:
        self.rotate(axes)
        for factors, known in self._blocks(self):
            self._improve(factors, known, eigenvalues + np.float32(self._ridge))
        self.measure()

    def _improve(self, x: Floats, known: list[tuple[int, Longs]], diagonal: Floats) -> None:
        """The steps of `improve_rows`, for many rows at once."""
        gradient, direction = diagonal * x, np.zeros_like(x)
        self._sweep(x, known, 1, gradient)
        previous = np.ones(len(x), np.float32)
        for step in range(STEPS):
            scaled = gradient / diagonal
            size = np.vecdot(scaled, gradient)
            unsolved = size >= SOLVED
            direction *= (size / previous)[:, None]
            direction -= scaled
            product, more = diagonal * direction, step + 1 < STEPS
            curve = np.vecdot(direction, product)
            curve += self._sweep(direction, known, 0, product if more else None)
            length = np.divide(size, curve, out=np.zeros_like(size), where=unsolved)[:, None]
            x += length * direction
            if more:
                gradient += length * product
                previous = np.where(unsolved, size, previous)

    def _sweep(
        self, vectors: Floats, known: list[tuple[int, Longs]], target: int, out: Floats | None
    ) -> Floats:
        """`sweep_rows` over all shards: adds its sums to `out`, and returns its curves."""
        calls = [(at, vectors.take(rows, 0), target, out is not None) for at, rows in known]
        replies = self._shards.call_each(ShardTrainer.sweep_items, calls)
        total = np.zeros(len(vectors), np.float32)
        for (_, rows), (sums, curves) in zip(known, replies, strict=True):
            total[rows] += curves
            if out is not None:
                out[rows] += sums
        return total


def _start(shard: Shard) -> None:
    shard.als = ShardTrainer(shard.timeline.matrix_before, shard.timeline.engine.settings)


class ShardTrainer(LocalAlsTrainer):
    """Runs on a Dask worker. During a fit it holds only its own users' items, numbered from 0."""

    def loss(self, items: Floats) -> float:
        self.boosts.resize((self.boosts.shape[0], len(items)))  # Other shards may have more items.
        return super().loss(items)

    def begin(self, warm: bool) -> Longs:
        """Starts a fit, and returns the items that this shard's users have."""
        used = np.flatnonzero(np.bincount(self.boosts.indices))
        entries = entries_of(self.boosts[:, used])
        self._users, self._items = self.sides(entries, len(used), None, warm)
        return used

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
