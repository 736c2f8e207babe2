"""The training and scoring that neural models share. Each defines its inputs and its layers."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack, vstack

from headrace.arrays import Array, Doubles, Floats, Ints
from headrace.errors import HeadraceError
from headrace.kernels.simd import padded
from headrace.models.base import Model, likes_of
from headrace.models.neural.layers import Layers, pair_scores, through
from headrace.models.neural.network import TINY, Network, blank_network

_BATCH = 512
_CELLS_AT_ONCE = 4096
_LAYERS_RATE = 0.2
"""Every like moves the layers, so they take this share of the learning rate."""


def has_jax() -> bool:
    return find_spec("jax") is not None


def check_jax(model: str) -> None:
    if not has_jax():
        raise HeadraceError(
            f"{model} is fitted with JAX, which is not installed; "
            'run pip install ".[neural]" in Headrace\'s source folder'
        )


class Inputs(NamedTuple):
    """Sparse rows. An embedding is such a row times a table that the fit learns."""

    contexts: Callable[[Array], csr_array]
    """What is known of a user, for each of some keys."""
    like_keys: Array
    liked: Ints
    """Each like's key, and its item."""
    user_keys: Array
    items: csr_array
    recency: Floats
    """As in `Network`."""


class Adagrad:
    """Steps some rows of a table, each by its own past gradients. Others cost nothing."""

    def __init__(self, table: Floats, rate: float) -> None:
        self.table, self._rate = table, rate
        self.squares = np.zeros(len(table), np.float32)

    def step(self, gradient: Floats, rows: Any = np.s_[:]) -> None:
        if gradient.size:
            self.squares[rows] += np.square(gradient).reshape(len(gradient), -1).mean(1)
            rates = self._rate / np.sqrt(self.squares[rows] + TINY)
            self.table[rows] -= (rates * gradient.T).T


class Lookup:
    """The embeddings of a batch's keys, and the way back from their gradient to the table.

    Each key's row is read without its column in `hidden`, if that is given.
    """

    def __init__(
        self,
        rows_of: Callable[[Array], csr_array],
        keys: Array,
        hidden: Array | None,
        optimizer: Adagrad,
    ) -> None:
        distinct, places = np.unique(keys.ravel(), return_inverse=True)
        rows, mix = rows_of(distinct), _one_a_row(np.ones(keys.size), places, len(distinct))
        if hidden is not None:
            rows = vstack([rows, _one_a_row(rows[places, hidden], hidden, rows.shape[1])], "csr")
            mix = hstack([mix, -eye_array(keys.size, dtype=np.float32)], "csr")
        self._rows, self._mix, self._optimizer = rows, mix, optimizer
        self.vectors = (mix @ (rows @ optimizer.table)).reshape(*keys.shape, -1)

    def learn(self, gradient: Any) -> None:
        is_used = np.zeros(self._rows.shape[1], np.bool_)
        is_used[self._rows.indices] = True
        used = np.flatnonzero(is_used)
        by_row = self._mix.T @ np.asarray(gradient).reshape(self._mix.shape[0], -1)
        self._optimizer.step(self._rows[:, used].T @ by_row, used)


def _one_a_row(values: Array, columns: Array, width: int) -> csr_array:
    cells = values, columns, np.arange(len(values) + 1)
    return csr_array(cells, (len(values), width), np.float32)


@dataclass(eq=False)
class NeuralModel(Model):
    """Each positive cell is one like. A step takes 512 likes at random, each with its negatives,
    which are drawn evenly from the items that anyone likes. A large log stops at `max_steps`.
    `factors` is rounded up to a multiple of 16.
    """

    loss: ClassVar[str]
    reads_cells: ClassVar[bool] = False
    """Whether its inputs are the matrix's rows and columns. A step then hides the cell to guess."""

    factors: int = 64
    learning_rate: float = 0.1
    epochs: int = 6
    negatives: int = 1
    max_steps: int = 5000
    seed: int = 0
    network: Network = field(init=False, repr=False)
    users: Floats = field(init=False, repr=False)
    """Each row's x, as `Network` has it."""

    @abstractmethod
    def _inputs(
        self, likes: csr_array, times: Doubles | None, features: csr_array | None
    ) -> Inputs: ...

    @abstractmethod
    def _layers(self, blank: Layers, random: np.random.Generator) -> Layers:
        """The first weights of the layers that the model has."""

    def _width(self) -> int:
        return padded(self.factors)

    def _history(self, likes: csr_array, table: Floats, items: Floats) -> Floats:
        return table

    def _fit(self, matrix: csr_array, times: Doubles | None, features: csr_array | None) -> None:
        check_jax(type(self).__name__)
        likes, random = likes_of(matrix), np.random.default_rng(self.seed)
        inputs = self._inputs(likes, None if times is None else times[matrix.data > 0], features)
        *_, no_tower, no_head, no_output = blank_network()
        layers = self._layers(Layers(no_tower, no_head, no_output, no_tower), random)
        sides = inputs.contexts(inputs.user_keys), inputs.items
        of_users, of_items = (
            Adagrad(noise(random, 0.05, side.shape[1], self._width()), self.learning_rate)
            for side in sides
        )
        if likes.nnz:
            self._train(inputs, of_users, of_items, layers, random)
        for each in of_users, of_items:
            each.table[each.squares == 0] = 0  # These were never trained, and are still random.
        self.users, items = sides[0] @ of_users.table, sides[1] @ of_items.table
        history = self._history(likes, of_users.table, items)
        _fill_unknown(items, np.bincount(likes.indices, minlength=len(items)))
        targets = through(layers.item_tower, items)
        if not all(np.abs(part).max(initial=0) < 1e6 for part in (self.users, targets, *layers)):
            raise HeadraceError("the weights grew without bound; lower learning_rate")
        self.network = Network(inputs.recency, history, targets, *layers[:3])

    def _train(
        self,
        inputs: Inputs,
        of_users: Adagrad,
        of_items: Adagrad,
        layers: Layers,
        random: np.random.Generator,
    ) -> None:
        from headrace.models.neural.losses import gradients_of

        count, popularity = len(inputs.liked), np.bincount(inputs.liked)
        pool = np.flatnonzero(popularity)
        chances = (popularity / count + self.negatives / len(pool)).astype(np.float32)
        of_layers = [Adagrad(each, self.learning_rate * _LAYERS_RATE) for each in layers]
        for _ in range(min(-(-self.epochs * count // _BATCH), self.max_steps)):
            batch = random.integers(count, size=_BATCH)
            drawn = np.c_[inputs.liked[batch], random.choice(pool, (_BATCH, self.negatives))]
            keys = inputs.like_keys[batch]
            hidden = (
                (drawn[:, 0], keys.repeat(drawn.shape[1])) if self.reads_cells else (None, None)
            )
            users = Lookup(inputs.contexts, keys, hidden[0], of_users)
            items = Lookup(inputs.items.__getitem__, drawn, hidden[1], of_items)
            gradients = gradients_of(self.loss)(
                layers, users.vectors, items.vectors, chances[drawn]
            )
            users.learn(gradients[1])
            items.learn(gradients[2])
            for optimizer, gradient in zip(of_layers, gradients[0], strict=True):
                optimizer.step(np.asarray(gradient))

    def _scores(self, users: Floats, targets: Floats) -> Any:
        *_, tower, head, output = self.network
        return pair_scores(head, output, through(tower, users), targets)

    def _predict(self, rows: Ints, columns: Ints) -> Floats:
        scores, known = np.zeros(len(rows), np.float32), np.flatnonzero(columns >= 0)
        for first in range(0, len(known), _CELLS_AT_ONCE):
            cells = known[first : first + _CELLS_AT_ONCE]
            users, fitted = np.zeros((len(cells), self._width()), np.float32), rows[cells] >= 0
            users[fitted] = self.users[rows[cells][fitted]]
            scores[cells] = self._scores(users, self.network.targets[columns[cells]])
        return scores

    def _score_items(self, items: Ints, values: Floats) -> Any:
        recency, history, targets, *_ = self.network
        liked = items[values > 0][::-1][: len(recency)]
        weights = recency[: len(liked)]
        return self._scores(weights @ history[liked] / np.sqrt(weights @ weights + TINY), targets)

    def _signal(self) -> Network:
        return self.network


def _fill_unknown(items: Floats, popularity: Array) -> None:
    """An item of which nothing was learned is taken to be like the least liked ones.

    An embedding of zeros would put it above most others.
    """
    if popularity.any():
        rarest = popularity == popularity[popularity > 0].min()
        items[~items.any(1)] = items[rarest].mean(0)


def noise(random: np.random.Generator, spread: float, *shape: int) -> Floats:
    return random.standard_normal(shape, np.float32) * np.float32(spread)
