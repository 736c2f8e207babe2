"""What an evaluation found. Its JSON has the same shape."""

from dataclasses import dataclass

from headrace_batch.evaluation.metrics import Interval

HEADRACE = "Headrace"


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
    settings: dict[str, float]
    """What a baseline's grid chose."""


@dataclass(frozen=True, slots=True)
class Group:
    label: str
    cases: int
    users: int
    ndcg: dict[str, Interval]
    """By contender."""


@dataclass(frozen=True, slots=True)
class Evaluation:
    k: int
    events: int
    """Those with a positive weight, as are the users' and the items'."""
    users: int
    items: int
    cases: int
    case_users: int
    first_case: str
    last_case: str
    refits: int
    contenders: dict[str, Scores]
    best_baseline: str
    lift: Interval
    """Headrace's NDCG over the best baseline's, less 1."""
    splits: dict[str, list[Group]]
    settings: dict[str, object]
