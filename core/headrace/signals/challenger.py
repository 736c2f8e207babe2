"""A challenger's score for a user who is made from their liked items."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Floats, Ints
from headrace.data.candidates import Candidates
from headrace.kernels.jit import no_alloc
from headrace.kernels.simd import LANES
from headrace.models.item_scores import ItemScores, blank_signal, score_candidates, signal_scratch
from headrace.settings.model import ModelSettings
from headrace.signals.base import Batch, Feature, Fitter, Output, Signal, TrainingData, User, put
from headrace.signals.tables import State, named, wrong_shape

_FAINT_SUM = np.float32(0.01)
_UNFITTED = blank_signal(0)


class ChallengerInputs(NamedTuple):
    model: ItemScores
    scratch: Floats
    scores: Floats

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        pass

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        model, scratch, scores = self
        score_candidates(model, user.profile.rows[: user.n_liked], rows, scratch, scores)
        for place, score in enumerate(scores[: len(rows)]):
            # Sums over neighbours span powers of ten, so the ranker gets about their log.
            put(out, place, 0, np.arcsinh(score / _FAINT_SUM) if model.partners.shape[1] else score)


class Challenger(Signal):
    reason = "liked by people who liked {}"
    fits = 2
    rare = True

    def __init__(self, name: str, settings: ModelSettings, enabled: bool) -> None:
        super().__init__(name, settings, enabled)
        self.features, self.blends = (Feature(name),), {"for-you": {name: 0.1}}
        self._model, self._prefix = _UNFITTED, f"extras:{name}:"

    @property
    def in_use(self) -> bool:
        return self.enabled and self._model is not _UNFITTED

    def scratch(self, capacity: int) -> tuple[Floats, Floats]:
        room = 0 if self._model is _UNFITTED else capacity + LANES
        return signal_scratch(self._model), np.zeros(room, np.float32)

    def inputs(self, scratch: tuple[Floats, Floats], batch: Batch) -> ChallengerInputs:
        return ChallengerInputs(self._model, *scratch)

    def fitter(self, data: TrainingData) -> Fitter | None:
        if not self.enabled:
            return None
        return lambda stop: named(data.fitted(self.name, stop), self._prefix)

    def state(self, items: int) -> State:
        return {} if self._model is _UNFITTED else named(self._model, self._prefix)

    def load(self, state: Mapping[str, Array], items: int) -> None:
        if self._prefix + "bias" not in state:
            return
        model = ItemScores._make(
            np.array(state[self._prefix + part]) for part in ItemScores._fields
        )
        rows, partners = len(model.bias), model.partners
        sound = all(len(part) == rows for part in model) and partners.shape == model.weights.shape
        sound &= model.targets.shape[1] == model.history.shape[1] + model.last.shape[1]
        if not sound or not ((partners >= 0) & (partners < rows)).all():
            raise wrong_shape(f"{self.name} signal")
        self._model = model
