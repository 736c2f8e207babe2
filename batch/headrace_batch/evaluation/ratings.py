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
from headrace.models.content import item_features
from headrace.settings.model import ModelSettings
from headrace.training.cases import earlier_rows
from headrace.training.matrices import TimelineData, new_model, ratings_before
from headrace.training.timeline import LocalTimeline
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
    timeline = log.replay(settings.model_copy(update={"challengers": []}))
    given = observed(log.histories, settings)
    cases = _sample(timeline, given, timeline.time_at(refits[0]), samples)
    if not len(cases.times):
        return None
    names = [name for name in models if MODELS[name].predicts_ratings]
    features = item_features(log.catalog, timeline.engine.names) if "fm" in names else None
    live: dict[str, list[float]] = {HEADRACE: []}
    as_fitted: dict[str, list[float]] = {name: [] for name in (MEAN_RATING, *names)}
    bounds = [*cases.times.searchsorted(timeline.times[refits]), len(cases.times)]
    for refit, span in track("Ratings", list(zip(refits, pairwise(bounds), strict=True))):
        part = RatedCases._make(column[slice(*span)] for column in cases)
        matrix = ratings_before(timeline, refit).matrix
        scale = settings.rating_scale or (matrix.data.min(), matrix.data.max())
        live[HEADRACE] += _by_the_engine(timeline, refit, part)
        as_fitted[MEAN_RATING] += [matrix.data.mean(dtype=float)] * len(part.times)
        for name in names:
            model = new_model(name, settings, similarity="pearson").fit(matrix, features=features)
            as_fitted[name] += model.predict(part.users, part.items).clip(*scale).tolist()
            # The neighbour models score a history for a list, and not on the scale.
            if model.needs_ratings:
                live.setdefault(name, []).extend(_folded_in(model, timeline, given, part))
    bootstrap = Bootstrap(cases.users)
    rmse, rmse_as_fitted = (
        {name: bootstrap.root_mean_square(each - cases.ratings) for name, each in found.items()}
        for found in (live, as_fitted)
    )
    return RatingErrors(len(cases.times), bootstrap.users, rmse, rmse_as_fitted)


def _sample(timeline: LocalTimeline, given: Doubles, since: int, most: int) -> RatedCases:
    time, rows = timeline.histories.time, timeline.encoded.row
    pool = np.flatnonzero(~np.isnan(given) & (time >= since) & (rows >= 0))
    random = np.random.default_rng(timeline.engine.settings.seed)
    events = np.sort(random.choice(pool, min(most, len(pool)), replace=False))
    events = events[np.argsort(time[events], kind="stable")]
    return RatedCases(
        time[events], *earlier_rows(timeline.encoded, events), rows[events], given[events]
    )


def _by_the_engine(timeline: LocalTimeline, refit: int, cases: RatedCases) -> Iterator[float]:
    """The refit's model of ratings, which then learns each rating as the worker has it do."""
    if not len(cases.times):
        return
    engine, learned = timeline.engine, 0
    if fit := engine.signals.rating.fitter(TimelineData(timeline, refit, None)):
        engine.signals.use_fitted({"rating": fit(refit)}, len(engine.items))
    updates = timeline.rating_updates(timeline.time_at(refit), int(cases.times[-1]))
    due = updates.time.searchsorted(cases.times)
    for until, start, stop, item in zip(due, cases.starts, cases.stops, cases.items, strict=True):
        engine.signals.learn_ratings(engine.look_up(updates.part(slice(learned, until))))
        learned, so_far = until, replace(timeline.histories, offsets=np.array([start, stop]))
        yield engine.predict(so_far, 0, [engine.names[item]])[0]


def _folded_in(
    model: Model, timeline: LocalTimeline, given: Doubles, cases: RatedCases
) -> Iterator[float]:
    for start, stop, item in zip(cases.starts, cases.stops, cases.items, strict=True):
        rated = start + np.flatnonzero(~np.isnan(given[start:stop]))
        yield model.score_items(timeline.encoded.row[rated], given[rated]).item(item)
