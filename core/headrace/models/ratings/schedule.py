"""The ridges of each sweep, and when a fit has swept enough.

Both follow the noise: what no model could predict, judged on cells that the fit has not seen.
Stars are mostly noise and need strong ridges; a matrix of low rank has none and needs weak ones.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from headrace.arrays import Doubles, Floats, Ints, Longs
from headrace.models.ratings.items import deviations

_MOST_PROBES = 3000
_PROBE_SHARE = 0.1
# With weaker ridges than these would give, float32 cannot solve a row that has few ratings.
_LEAST_NOISE = 1e-4
_SHRUNK_SLOPE = 1.3


class Noise(NamedTuple):
    """Mean squared errors, as shares of the ratings' variance."""

    of_biases: float = 1
    """What the biases alone leave."""
    of_all: float = 1
    """What biases and factors leave."""
    overshrunk: bool = False
    """Whether the factors' part is, beyond chance, smaller than it should be."""


class Probes(NamedTuple):
    rows: Longs
    columns: Ints
    values: Doubles

    def noise(self, users: Floats, items: Floats) -> Noise:
        """The factors' part is rescaled to fit best. If it were not, a ridge that is too strong
        would raise the measured noise, and that would keep the ridge strong.
        """
        users, items = users.take(self.rows, 0), items.take(self.columns, 0)
        biases = users[:, 0] + items[:, 0]
        left, part = self.values - biases, (deviations(users, items) - biases).astype(np.float64)
        total, size, count = float(left @ left), float(part @ part) + 1e-30, max(len(left), 1)
        slope = max(float(left @ part), 0) / size
        rest = max(total - slope**2 * size, 0)
        # A few probes can be lucky, so a small matrix is taken to be noisier than they say.
        margin = _LEAST_NOISE + 1 / count**2
        overshrunk = slope - 2 * np.sqrt(rest / count / size) > _SHRUNK_SLOPE
        return Noise(total / count + margin, rest / count + margin, bool(overshrunk))


def hold_out(matrix: csr_array, random: np.random.Generator) -> tuple[csr_array, Probes]:
    """The matrix without a few of its cells, and those cells."""
    count = min(int(matrix.nnz * _PROBE_SHARE), _MOST_PROBES)
    places = np.sort(random.choice(matrix.nnz, count, replace=False))
    rows = np.searchsorted(matrix.indptr, places, "right") - 1
    starts = matrix.indptr - np.cumsum(np.bincount(rows + 1, minlength=len(matrix.indptr)))
    rest = (
        np.delete(matrix.data, places),
        np.delete(matrix.indices, places),
        starts.astype(np.int32),
    )
    return csr_array(rest, matrix.shape), Probes(rows, matrix.indices[places], matrix.data[places])


_PRIOR_COUNT = 100
# A fit goes on while a few sweeps cut the held-out error to this share. A small matrix gets more,
# as many as pass over _PATIENT_CELLS: they cost little, and its few probes say less.
_PROGRESS = 0.93
_LEAST_PATIENCE, _MOST_PATIENCE, _PATIENT_CELLS = 4, 20, 150_000
_MOST_EXTRA_SWEEPS = 200
_EASING, _LEAST_EASE = 0.6, 0.1


@dataclass
class Schedule:
    regularization: float
    bias_regularization: float
    least_sweeps: int
    cells: int
    _noises: list[Noise] = field(default_factory=lambda: [Noise()])
    _ease: float = 1
    _eased_at: int = 0

    def ridges(self) -> Floats:
        """`RatedItems.ridges`, for the noise last measured."""
        noise = self._noises[-1]
        # A ridge is the noise's variance over a factor's, which goes as the root of its part's.
        each = self._ease * self.regularization * noise.of_all / np.sqrt(noise.of_biases)
        bias = self.bias_regularization * noise.of_all
        return np.array([bias, _PRIOR_COUNT * each, each], np.float32)

    def goes_on(self, noise: Noise) -> bool:
        """Takes the held-out error after a sweep, and returns whether to make another."""
        self._noises.append(noise)
        done = len(self._noises) - 1
        patience = min(max(_PATIENT_CELLS // (1 + self.cells), _LEAST_PATIENCE), _MOST_PATIENCE)
        if done >= self.least_sweeps + _MOST_EXTRA_SWEEPS:
            return False
        if done < max(self.least_sweeps, self._eased_at + patience):
            return True
        if noise.of_all < _PROGRESS * self._noises[-1 - patience].of_all:
            return True
        # Ridges that suit stars can stall a small or thin matrix before it shows how clean it is.
        if noise.overshrunk and self._ease > _LEAST_EASE:
            self._ease, self._eased_at = self._ease * _EASING, done
            return True
        return False
