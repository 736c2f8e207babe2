"""The ridges of each sweep, and when a fit has swept enough."""

from dataclasses import dataclass, field

import numpy as np

from headrace.arrays import Floats
from headrace.model.ratings.noise import Noise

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
        """Takes what the probes say after a sweep, and tells whether another is worth making."""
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
        if noise.crushed and self._ease > _LEAST_EASE:
            self._ease, self._eased_at = self._ease * _EASING, done
            return True
        return False
