"""Fits the model of ratings and the challengers that a refit has a use for."""

from dataclasses import fields
from functools import cache

from headrace.challengers import MODELS
from headrace.challengers.base import Model
from headrace.model.catalog import Catalog
from headrace.model.extras import RATING, Extras, Signal
from headrace.model.matrices import Cells, item_features, likes_before, ratings_before
from headrace.model.rating_sweeps import swept
from headrace.model.ratings.items import RatedItems
from headrace.model.replay import Replay
from headrace.model.timeline import Timeline
from headrace.settings.model import ModelSettings


class ExtrasRecipe:
    """What is in use is decided once, by the events before `stop`, so every fit has it all."""

    def __init__(self, replay: Timeline, stop: int, catalog: Catalog | None) -> None:
        self._replay, settings = replay, replay.engine.settings
        rated = any(replay.each(Replay.has_ratings, replay.time_at(stop)))
        usable = [name for name in settings.challengers if rated or not MODELS[name].needs_ratings]
        self._fitted: list[str] = [*[RATING] * rated, *usable]
        self.names = (*[RATING] * (rated and RATING in settings.signals), *usable)
        self._features = item_features(catalog, replay.engine.names) if "fm" in usable else None

    def before(self, stop: int) -> Extras:
        """From the events before the instant at position `stop`."""
        ratings = cache(lambda: ratings_before(self._replay, stop))
        likes = cache(lambda: likes_before(self._replay, stop))
        models = {}
        for name in self._fitted:
            by_ratings = name == RATING or MODELS[name].needs_ratings
            models[name] = self._fit(name, ratings() if by_ratings else likes(), stop)
        return Extras(self.names, models)

    def _fit(self, name: str, cells: Cells, stop: int) -> Signal:
        model = new_model("biased-mf" if name == RATING else name, self._replay.engine.settings)
        features = self._features if name == "fm" else None
        signal: Signal = model.fit(cells.matrix, times=cells.times, features=features).signal()
        if name == RATING and not cells.whole and isinstance(signal, RatedItems):
            return swept(self._replay, stop, signal)
        return signal


def new_model(name: str, settings: ModelSettings, **changes: object) -> Model:
    """With those of the settings and changes that it has a use for."""
    offered = {"seed": settings.seed, "scale": settings.rating_scale} | changes
    taken = offered.keys() & {each.name for each in fields(MODELS[name]) if each.init}
    return MODELS[name](**{setting: offered[setting] for setting in taken})
