"""The one interface of every model that can be compared, or added to the refit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from headrace.arrays import Array, Doubles, Floats, Ints, Longs
from headrace.errors import HeadraceError
from headrace.models import saving
from headrace.settings.base import check_setting

# Sums of squares of such values still fit a float32.
_LARGEST_VALUE = 1e12


def check_settings(model: Any) -> None:
    """Checks each argument of a dataclass against the range that its type allows."""
    for each in fields(model):
        if each.init:
            check_setting(each.name, each.type, getattr(model, each.name))


def check_sparse(matrix: Any, name: str) -> None:
    if not issparse(matrix) or matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise HeadraceError(
            f"{name} must be a scipy.sparse matrix of real numbers, not this "
            f"{type(matrix).__name__}; make one with scipy.sparse.csr_array"
        )


def cells_of(matrix: Any, name: str = "the matrix") -> csr_array:
    """A sorted float32 copy. Stored zeros stay, and a cell given twice keeps its later value."""
    cells = _sorted_cells(matrix, name)
    cells.data = values_of(cells.data, name)
    return cells


def times_of(times: Any, cells: csr_array) -> Doubles:
    """The time of each entry of `cells`."""
    stamps = _sorted_cells(times, "times")
    same = np.array_equal(stamps.indptr, cells.indptr)
    if not same or not np.array_equal(stamps.indices, cells.indices):
        raise HeadraceError(
            "times has other cells than the matrix; build both from the same rows and columns"
        )
    if not np.isfinite(stamps.data).all():
        raise HeadraceError("times has a NaN or infinite value; give every cell a time")
    return np.asarray(stamps.data, np.float64)


def likes_of(cells: csr_array) -> csr_array:
    """A matrix with a 1 for each positive cell, and no other entry."""
    ones = (cells.data > 0).astype(np.float32)
    likes = csr_array((ones, cells.indices.copy(), cells.indptr.copy()), cells.shape)
    likes.eliminate_zeros()
    return likes


def values_of(values: Any, name: str) -> Floats:
    given = np.asarray(values)
    if given.dtype.kind not in "biuf" or not (
        -_LARGEST_VALUE
        < float(given.min(initial=0))
        <= float(given.max(initial=0))
        < _LARGEST_VALUE
    ):
        raise HeadraceError(
            f"{name} has a value that is NaN, too large or no number; "
            f"drop it, or keep values within ±{_LARGEST_VALUE:g}"
        )
    return given.astype(np.float32)


def indices_of(indices: Any, count: int, name: str) -> Ints:
    """The indices, with -1 for each that is outside `range(count)`."""
    given = np.asarray(indices)
    if given.size and given.dtype.kind not in "iu":
        raise HeadraceError(
            f"{name} must be whole numbers, not {given.dtype}; give places in the matrix, not ids"
        )
    return np.where((given >= 0) & (given < count), given.astype(np.int32), np.int32(-1))


def last_of_each(keys: Array) -> Array:
    """The index of each distinct key's last occurrence, ordered by key."""
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def _sorted_cells(matrix: Any, name: str) -> csr_array:
    check_sparse(matrix, name)
    if matrix.format in ("csr", "csc") and matrix.has_canonical_format:
        rows = matrix.tocsr()
        values, columns, starts = rows.data, rows.indices, rows.indptr
    else:
        entries = matrix.tocoo()
        kept = last_of_each(entries.row.astype(np.int64) * matrix.shape[1] + entries.col)
        values, columns = entries.data[kept], entries.col[kept]
        starts = np.searchsorted(entries.row[kept], np.arange(matrix.shape[0] + 1))
    if not 0 <= columns.min(initial=0) <= columns.max(initial=0) < max(matrix.shape[1], 1):
        raise HeadraceError(f"{name} has a cell outside its shape {matrix.shape}; make it wider")
    if max(len(values), *matrix.shape) >= 2**31:
        raise HeadraceError(f"{name} has over 2^31 rows, columns or cells; fit a part of it")
    return csr_array((values, columns.astype(np.int32), starts.astype(np.int32)), matrix.shape)


class Csr(NamedTuple):
    """A sparse matrix as kernels read it. Row r has the entries `starts[r]:starts[r + 1]`."""

    starts: Longs
    columns: Ints
    values: Array

    @classmethod
    def of(cls, matrix: csr_array) -> Self:
        starts, columns = np.asarray(matrix.indptr, np.int64), np.asarray(matrix.indices, np.int32)
        return cls(starts, columns, matrix.data)


class Top(NamedTuple):
    """A list, best first."""

    items: Ints
    scores: Floats


@dataclass(eq=False)
class Model(ABC):
    """A dataclass of settings. The public methods check their input and call the private ones.

    What a fit learns goes in fields with `init=False`, which `save` writes unless their name starts
    with an underscore. They may be arrays, numbers, `csr_array`s or named tuples of those.
    """

    needs_ratings: ClassVar[bool] = False
    """Whether it learns nothing from likes alone."""
    predicts_ratings: ClassVar[bool] = False
    """Whether `predict` answers on the scale of the matrix's values."""

    matrix: csr_array = field(init=False, repr=False)
    popularity: Longs = field(init=False, repr=False)

    def __post_init__(self) -> None:
        check_settings(self)

    def fit(self, matrix: Any, *, times: Any = None, features: Any = None) -> Self:
        """Fits a scipy.sparse matrix of users by items, in which a stored 0 is a value too.

        `times` has the same cells, and `features` is items by features. A model that has no use
        for one ignores it.
        """
        cells = cells_of(matrix)
        stamps = None if times is None else times_of(times, cells)
        traits = None if features is None else cells_of(features, "features")
        if traits is not None and traits.shape[0] != cells.shape[1]:
            raise HeadraceError(
                f"features has {traits.shape[0]} rows, but the matrix has {cells.shape[1]} items; "
                "give each item a row"
            )
        self.matrix = cells
        self.popularity = np.bincount(cells.indices, minlength=cells.shape[1])
        try:
            self._fit(cells, stamps, traits)
        except BaseException:
            # Kernels check no bounds, so an earlier fit's arrays must not meet this matrix.
            del self.matrix
            raise
        return self

    def predict(self, rows: Any, columns: Any) -> Floats:
        """The score of each cell. A row or column that was not fitted gets the model's fallback."""
        users, items = self._shape()
        pair = indices_of(rows, users, "rows"), indices_of(columns, items, "columns")
        try:
            rows, columns = np.broadcast_arrays(*pair)
        except ValueError:
            raise HeadraceError(
                f"rows has shape {pair[0].shape} and columns {pair[1].shape}; give as many of each"
            ) from None
        scores = self._predict(rows.flatten(), columns.flatten())
        return np.asarray(scores, np.float32).reshape(rows.shape)

    def score_items(self, items: Any, values: Any = None) -> Floats:
        """Every item's score for a user known only by these items, oldest first.

        Values are 1 unless given. An item given twice counts once, with its later value.
        """
        known = indices_of(items, self._shape()[1], "items").ravel()
        given = values_of(np.ones(len(known)) if values is None else values, "values").ravel()
        if len(given) != len(known):
            raise HeadraceError(f"{len(known)} items came with {len(given)} values; give one each")
        kept = np.sort(last_of_each(known))
        kept = kept[known[kept] >= 0]
        return np.asarray(self._score_items(known[kept], given[kept]), np.float32)

    def recommend(self, row: int, k: int = 10) -> Top:
        """The `k` best items that the row lacks. Among equals, the more popular comes first."""
        check_setting("k", int, k)
        if np.ndim(row):
            raise HeadraceError(f"recommend takes one row, not {np.size(row)}; call it for each")
        row = int(indices_of(row, self._shape()[0], "row"))
        scores, unseen = self._score_row(row), np.ones(self._shape()[1], np.bool_)
        unseen[self._row(row)[0]] = False
        items = np.flatnonzero(unseen).astype(np.int32)
        if k < len(items):
            items = items[scores[items] >= np.partition(scores[items], -k)[-k]]
        items = items[np.lexsort((-self.popularity[items], -scores[items]))[:k]]
        return Top(items, scores[items])

    def signal(self) -> Any:
        """What a generation keeps: `ItemScores`, a `Network`, or `RatedItems` of ratings."""
        self._shape()
        return self._signal()

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the settings and the fit to one file, which holds the matrix too."""
        self._shape()
        saving.save(self, path)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        model: Self = saving.load(cls, path)
        return model

    @abstractmethod
    def _fit(self, matrix: csr_array, times: Doubles | None, features: csr_array | None) -> None:
        """Matrices are sorted, with float32 values and int32 indices. `times` is by entry."""

    @abstractmethod
    def _predict(self, rows: Ints, columns: Ints) -> Floats:
        """-1 stands for an index that was not fitted."""

    @abstractmethod
    def _score_items(self, items: Ints, values: Floats) -> Floats:
        """The items are distinct and fitted, and there may be none."""

    @abstractmethod
    def _signal(self) -> Any: ...

    def _score_row(self, row: int) -> Floats:
        items = np.arange(self._shape()[1], dtype=np.int32)
        return np.asarray(self._predict(np.full_like(items, row), items), np.float32)

    def _row(self, row: int) -> tuple[Ints, Floats]:
        """A fitted row's items and values; none for -1."""
        span = slice(*self.matrix.indptr[row : row + 2]) if row >= 0 else slice(0)
        return self.matrix.indices[span], self.matrix.data[span]

    def _shape(self) -> tuple[int, int]:
        if not hasattr(self, "matrix"):
            raise HeadraceError(f"this {type(self).__name__} is not fitted yet; call fit first")
        users, items = self.matrix.shape
        return users, items
