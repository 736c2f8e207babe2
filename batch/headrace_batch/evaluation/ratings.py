"""How far predicted ratings are from the real ones, low ones included."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from headrace.arrays import Doubles, Ints, Longs
from headrace.data.weights import observed
from headrace.models import MODELS
from headrace.models.base import Model
from headrace.settings.model import ModelSettings
from headrace.training.local import LocalTimeline
from headrace.training.matrices import item_features, ratings_before
from headrace.training.recipe import ExtrasRecipe, new_model
from headrace_batch.evaluation.cases import earlier_events
from headrace_batch.evaluation.metrics import Bootstrap
from headrace_batch.evaluation.protocol import Log, Track
from headrace_batch.evaluation.results import HEADRACE, MEAN_RATING, RatingErrors


class RatedCases(NamedTuple):
    """A row per rating to predict, in time order."""

    times: Longs
    users: Longs
    starts: Longs
    stops: Longs
    """The user's strictly earlier events are rows `starts:stops` of the histories."""
    items: Ints
    ratings: Doubles


def rating_errors(
    log: Log,
    settings: ModelSettings,
    refits: list[int],
    samples: int,
    models: Sequence[str],
    track: Track,
) -> RatingErrors | None:
    """`refits` are positions. There must be ratings before the first; None if none follow."""
    replay = log.replay(settings.model_copy(update={"challengers": []}))
    given = observed(log.histories, settings)
    cases = _sample(replay, given, replay.time_at(refits[0]), samples)
    if not len(cases.times):
        return None
    names = [name for name in models if MODELS[name].predicts_ratings]
    features = item_features(log.catalog, replay.engine.names) if "fm" in names else None
    live: dict[str, list[float]] = {HEADRACE: []}
    as_fitted: dict[str, list[float]] = {name: [] for name in (MEAN_RATING, *names)}
    bounds = [*cases.times.searchsorted(replay.times[refits]), len(cases.times)]
    for refit, span in track("Ratings", list(zip(refits, pairwise(bounds), strict=True))):
        part = RatedCases._make(column[slice(*span)] for column in cases)
        matrix = ratings_before(replay, refit).matrix
        scale = settings.rating_scale or (matrix.data.min(), matrix.data.max())
        live[HEADRACE] += _by_the_engine(replay, refit, part)
        as_fitted[MEAN_RATING] += [matrix.data.mean(dtype=float)] * len(part.times)
        for name in names:
            model = new_model(name, settings, similarity="pearson").fit(matrix, features=features)
            as_fitted[name] += model.predict(part.users, part.items).clip(*scale).tolist()
            # The neighbour models score a history for a list, and not on the scale.
            if model.needs_ratings:
                live.setdefault(name, []).extend(_folded_in(model, replay, given, part))
    bootstrap = Bootstrap(cases.users)
    rmse, rmse_as_fitted = (
        {name: bootstrap.root_mean_square(each - cases.ratings) for name, each in found.items()}
        for found in (live, as_fitted)
    )
    return RatingErrors(len(cases.times), bootstrap.users, rmse, rmse_as_fitted)


def _sample(replay: LocalTimeline, given: Doubles, since: int, most: int) -> RatedCases:
    time, offsets, rows = replay.histories.time, replay.histories.offsets, replay.past.row
    pool = np.flatnonzero(~np.isnan(given) & (time >= since) & (rows >= 0))
    random = np.random.default_rng(replay.engine.settings.seed)
    events = np.sort(random.choice(pool, min(most, len(pool)), replace=False))
    events = events[np.argsort(time[events], kind="stable")]
    users = offsets.searchsorted(events, "right") - 1
    starts = offsets[users]
    stops = starts + earlier_events(time, starts, events)
    return RatedCases(time[events], users, starts, stops, rows[events], given[events])


def _by_the_engine(replay: LocalTimeline, refit: int, cases: RatedCases) -> Iterator[float]:
    """The refit's model of ratings, which then learns each rating as the worker has it do."""
    if not len(cases.times):
        return
    engine, learned = replay.engine, 0
    engine.use_extras(ExtrasRecipe(replay, refit, None).before(refit))
    updates = replay.rating_updates(replay.time_at(refit), int(cases.times[-1]))
    due = updates.time.searchsorted(cases.times)
    for until, start, stop, item in zip(due, cases.starts, cases.stops, cases.items, strict=True):
        engine.learn_ratings(updates.part(slice(learned, until)))
        learned, so_far = until, replace(replay.histories, offsets=np.array([start, stop]))
        yield engine.predict(so_far, 0, [engine.names[item]]).item()


def _folded_in(
    model: Model, replay: LocalTimeline, given: Doubles, cases: RatedCases
) -> Iterator[float]:
    for start, stop, item in zip(cases.starts, cases.stops, cases.items, strict=True):
        rated = start + np.flatnonzero(~np.isnan(given[start:stop]))
        yield model.score_items(replay.past.row[rated], given[rated]).item(item)
