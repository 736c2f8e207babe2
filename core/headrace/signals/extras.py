"""Features that a ranker has only where they are in use: predicted ratings, and challengers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.data.profile import EncodedHistories
from headrace.kernels.simd import LANES, padded
from headrace.models.item_scores import ItemScores, score_candidates, signal_scratch
from headrace.models.ratings.items import RatedItems
from headrace.ranking.features import ITEM_FEATURES
from headrace.ranking.workspace import Workspace
from headrace.signals.rating import empty_rater, rate_candidates, resized

RATING = "rating"
_FAINT_SUM = np.float32(0.01)

Signal = ItemScores | RatedItems
_Column = Callable[[EncodedHistories, int, int, Ints, Ints, Floats], None]
"""From a user's events `start:stop` and their liked rows, writes each candidate row's feature."""


@dataclass(slots=True)
class Extras:
    names: tuple[str, ...] = ()
    """The ranker's features after `ITEM_FEATURES`."""
    models: dict[str, Signal] = field(default_factory=dict)
    """One for each name. That of `RATING` may be here without being a feature."""

    @property
    def ratings(self) -> RatedItems | None:
        """The model that predicts ratings. It alone learns between refits."""
        model = self.models.get(RATING)
        return model if isinstance(model, RatedItems) else None

    def resize(self, items: int) -> None:
        if ratings := self.ratings:
            self.models[RATING] = resized(ratings, items)

    def writer(self) -> Callable[[EncodedHistories, int, int, Workspace], None]:
        """For one thread: adds the features to a workspace that `describe` has just filled."""
        columns = [_column(self.models[name]) for name in self.names]

        def write(past: EncodedHistories, start: int, stop: int, space: Workspace) -> None:
            liked = space.profile.rows[: space.liked.item()]
            rows = space.candidates.rows[: padded(space.candidates.filled.item(0))]
            values = np.empty(len(rows), np.float32)
            for feature, column in enumerate(columns, len(ITEM_FEATURES)):
                column(past, start, stop, liked, rows, values)
                space.tiles[: len(rows) // LANES, feature] = values.reshape(-1, LANES)

        return write


def _column(model: Signal) -> _Column:
    return _by_ratings(model) if isinstance(model, RatedItems) else _by_likes(model)


def _by_ratings(model: RatedItems) -> _Column:
    rater = empty_rater(model)

    def write(
        past: EncodedHistories, start: int, stop: int, liked: Ints, rows: Ints, out: Floats
    ) -> None:
        # With no liked item a user gets the fallback, which is the same for everyone.
        rate_candidates(model, past, start, stop if len(liked) else start, rows, rater, out)

    return write


def _by_likes(model: ItemScores) -> _Column:
    scratch = signal_scratch(model)

    def write(
        past: EncodedHistories, start: int, stop: int, liked: Ints, rows: Ints, out: Floats
    ) -> None:
        score_candidates(model, liked, rows, scratch, out)
        if model.partners.shape[1]:
            # Sums over partners span powers of ten, so the ranker gets about their log.
            np.arcsinh(out / _FAINT_SUM, out=out)

    return write
