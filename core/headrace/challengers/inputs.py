"""Checks what callers hand to a model, and puts it in the one form that kernels read."""

from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

import numpy as np
from scipy.sparse import csr_array, issparse

from headrace.arrays import Array, Doubles, Floats, Ints
from headrace.errors import HeadraceError

# Sums of squares of such values still fit a float32.
_LARGEST_VALUE = 1e12


def check_setting(name: str, kind: Any, value: Any) -> None:
    """Whole numbers start at 1, but a seed at 0; other numbers start at 0."""
    least = int(name != "seed")
    if kind is int and not (isinstance(value, Integral) and int(value) >= least):
        raise HeadraceError(f"{name} must be a whole number from {least} up, not {value!r}")
    if kind is float and not (isinstance(value, Real) and 0 <= float(value) < np.inf):
        raise HeadraceError(f"{name} must be a finite number from 0 up, not {value!r}")
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise HeadraceError(f"{name} must be one of {', '.join(get_args(kind))}, not {value!r}")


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
    """The place where each distinct key stands last, in the order of the keys."""
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def _sorted_cells(matrix: Any, name: str) -> csr_array:
    if not issparse(matrix) or matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise HeadraceError(
            f"{name} must be a scipy.sparse matrix of real numbers, not this "
            f"{type(matrix).__name__}; make one with scipy.sparse.csr_array"
        )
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
