"""What an evaluation found. Its JSON has the same shape."""

from dataclasses import dataclass
from typing import Any

from headrace_batch.evaluation.metrics import Interval

HEADRACE = "Headrace"
MEAN_RATING = "mean rating"


@dataclass(frozen=True, slots=True)
class Scores:
    ndcg: Interval
    recall: Interval
    mrr: Interval
    hit_rate: Interval
    novelty: Interval
    cold_start: Interval
    coverage: float
    """It has no interval: any resample holds fewer distinct items."""
    hit_rates: list[float]
    """For lists of 1, 2, ... k items."""
    settings: dict[str, Any]
    """What a baseline's grid chose, or a model's defaults."""
    fit_seconds: float | None
    """Of the last refit; None for a baseline."""


@dataclass(frozen=True, slots=True)
class RatingErrors:
    cases: int
    users: int
    rmse: dict[str, Interval]
    """With the user's ratings up to the moment folded in."""
    rmse_as_fitted: dict[str, Interval]
    """Knowing only the ratings that the last refit had."""


@dataclass(frozen=True, slots=True)
class Segment:
    """The predicted events of one kind, such as those of new users."""

    label: str
    cases: int
    users: int
    ndcg: dict[str, Interval]
    """By contender."""
    lift: Interval
    """Headrace's NDCG over that of the baseline that is best in this segment, less 1."""


@dataclass(frozen=True, slots=True)
class PlacementResult:
    cases: int
    users: int
    ndcg: Interval
    baseline: str
    baseline_ndcg: Interval
    baseline_settings: dict[str, Any]
    lift: Interval


@dataclass(frozen=True, slots=True)
class Evaluation:
    k: int
    events: int
    """Those with a positive weight, as are the users'."""
    users: int
    items: int
    cases: int
    case_users: int
    first_case: str | None
    last_case: str | None
    """Of those that have a time."""
    refits: int
    contenders: dict[str, Scores]
    best_baseline: str
    lift: Interval
    """Headrace's NDCG over the best baseline's, less 1."""
    splits: dict[str, list[Segment]]
    settings: dict[str, object]
    models: dict[str, Scores]
    """Those that were asked for, on the same cases as the contenders."""
    skipped: dict[str, str]
    """Why each of the other models that were asked for was not run."""
    against_headrace: dict[str, Interval]
    """Each baseline's and model's NDCG over Headrace's, less 1."""
    ratings: RatingErrors | None
    placements: dict[str, PlacementResult]
    """The learned ones that have enough cases, besides for-you, which the other fields are of."""
