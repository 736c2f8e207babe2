"""The challengers' scores for a user who is made from their liked items."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from headrace.arrays import Array, Floats, Ints
from headrace.data.candidates import Candidates
from headrace.kernels.jit import no_alloc
from headrace.kernels.simd import LANES
from headrace.models.item_scores import ItemScores, blank_signal, score_candidates, signal_scratch
from headrace.models.neural.network import Network, blank_network, network_scratch, score_by_network
from headrace.settings.signals import LINEAR, NEURAL
from headrace.signals.shared.base import Feature, Output, Signal, User, UserBatch, put
from headrace.signals.shared.fitting import Fitter, TrainingData
from headrace.signals.shared.tables import State, named, wrong_shape

_FAINT_SUM = np.float32(0.01)
_UNFITTED: dict[str, Any] = {
    **dict.fromkeys(LINEAR, blank_signal(0)),
    **dict.fromkeys(NEURAL, blank_network()),
}


class ChallengerInputs(NamedTuple):
    linear: tuple[ItemScores, ...]
    networks: tuple[Network, ...]
    """One for every name, so that the kernel's type does not depend on which are fitted."""
    fitted: Ints
    """By feature, its model's place among `linear` and then `networks`."""
    scratch: Floats
    scores: Floats

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        pass

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        linear, networks, fitted, scratch, scores = self
        liked = user.profile.rows[: user.n_liked]
        for feature, model in enumerate(fitted):
            if model < len(linear):
                score_candidates(linear[model], liked, rows, scratch, scores)
                # Sums over neighbours span powers of ten, so the ranker gets about their log.
                for place in range(len(rows) if linear[model].partners.shape[1] else 0):
                    scores[place] = np.arcsinh(scores[place] / _FAINT_SUM)
            else:
                score_by_network(networks[model - len(linear)], liked, rows, scratch, scores)
            for place in range(len(rows)):
                put(out, place, feature, scores[place])


class Challengers(Signal):
    """A feature for each fitted model of likes. As one signal, they are compiled only once."""

    reason = "liked by people who liked {}"
    fits = 2
    rare = True

    def set_up(self) -> None:
        self._chosen = [model for model in _UNFITTED if model in self.settings.challengers]
        self.enabled = bool(self._chosen)
        self._use({})

    def _use(self, models: dict[str, Any]) -> None:
        self._models = {name: models[name] for name in _UNFITTED if name in models}
        self.features = tuple(Feature(name, part=name) for name in self._models)
        weights = {name: 0.1 for name in self._models if name in self._chosen}
        self.blends = {"for-you": weights} if weights else {}
        every = _UNFITTED | models
        self._linear = tuple(every[name] for name in LINEAR)
        self._networks = tuple(every[name] for name in NEURAL)
        self._fitted = np.flatnonzero([name in models for name in every]).astype(np.int32)

    @property
    def in_use(self) -> bool:
        return bool(self.blends)

    def scratch(self, capacity: int) -> tuple[Floats, Floats]:
        needs = *map(signal_scratch, self._linear), *map(network_scratch, self._networks)
        return max(needs, key=len), np.zeros(capacity + LANES if self._models else 0, np.float32)

    def inputs(self, scratch: tuple[Floats, Floats], batch: UserBatch) -> ChallengerInputs:
        return ChallengerInputs(self._linear, self._networks, self._fitted, *scratch)

    def fitter(self, data: TrainingData) -> Fitter | None:
        if not self.enabled:
            return None
        return lambda stop: _state_of({name: data.fitted(name, stop) for name in self._chosen})

    def state(self, items: int) -> State:
        return _state_of(self._models)

    def load(self, state: Mapping[str, Array], items: int) -> None:
        stored = [name for name in _UNFITTED if _prefix(name) + "targets" in state]
        self._use(self._models | {name: _loaded(name, state) for name in stored})


def _prefix(name: str) -> str:
    return f"extras:{name}:"


def _state_of(models: Mapping[str, Any]) -> State:
    parts = (named(model, _prefix(name)) for name, model in models.items())
    return {name: array for part in parts for name, array in part.items()}


def _loaded(name: str, state: Mapping[str, Array]) -> Any:
    blank = _UNFITTED[name]
    model = blank._make(np.array(state[_prefix(name) + part], order="C") for part in blank._fields)
    if not model.is_sound():
        raise wrong_shape(f"{name} signal")
    return model
