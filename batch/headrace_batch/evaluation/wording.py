"""The words and tables that the terminal and the HTML report share."""

import math
from collections.abc import Iterator
from itertools import groupby

from headrace.reports.table import Estimate, Table
from headrace_batch.evaluation.metrics import Interval
from headrace_batch.evaluation.results import Evaluation, RatingErrors, Segment
from headrace_batch.evaluation.splits import LENGTHS

SPLIT_TITLES = {
    "history_length": "History length",
    "item_age": "Item age",
    "event_type": "Event type",
}
FEW_USERS = 100


def change(lift: Interval) -> str:
    """
    >>> change(Interval(0.1, -0.02, 0.25))
    '+10.0% (95% interval: -2.0% to +25.0%)'
    """
    return f"{_number(lift.value, '+.1%')} (95% interval: {_bounds(lift, '+.1%')})"


def verdict(found: Evaluation) -> str:
    relation = _by_sign(found.lift, "beats", "loses to", "cannot be told apart from")
    return f"Headrace {relation} the best baseline, {found.best_baseline}"


def for_whom(found: Evaluation) -> str:
    """Each length of history is held against the baseline that is best for it."""
    outcomes = "wins", "loses", "shows no clear difference"
    runs: dict[str, list[list[Segment]]] = {outcome: [] for outcome in outcomes}
    lengths = found.splits["history_length"]
    for outcome, run in groupby(lengths, lambda group: _by_sign(group.lift, *outcomes)):
        runs[outcome].append(list(run))
    clauses = [
        f"{outcome} for {' and '.join(map(_users_of, some))} "
        f"({sum(group.cases for run in some for group in run) / found.cases:.0%} of the events)"
        for outcome, some in runs.items()
        if some
    ]
    return f"Against the best baseline for each kind of user, Headrace {'; it '.join(clauses)}."


def _users_of(run: list[Segment]) -> str:
    least = LENGTHS[run[0].label]
    most = min((n - 1 for n in LENGTHS.values() if n > LENGTHS[run[-1].label]), default=None)
    if most is None:
        return f"users with {least} or more earlier events" if least else "all users"
    if most == 0:
        return "new users"
    span = f"{most}" if least == most else f"{least} to {most}" if least else f"up to {most}"
    return f"users with {span} earlier event{'s' * (most != 1)}"


def _by_sign(lift: Interval, above: str, below: str, unclear: str) -> str:
    return above if lift.low > 0 else below if lift.high < 0 else unclear


def scope(found: Evaluation) -> str:
    caution = " So few users make every figure rough." if found.case_users < FEW_USERS else ""
    period = "in the file's order, since they have no times"
    if found.first_case and found.last_case:
        period = f"{found.first_case[:10]} to {found.last_case[:10]}"
    return (
        f"{found.events:,} events, {found.users:,} users, {found.items:,} items. "
        f"Predicted: {found.cases:,} events of {found.case_users:,} users, "
        f"{period}. Refits: {found.refits}.{caution}"
    )


def score_table(found: Evaluation) -> Table:
    """A row for each figure and a column for each contender."""
    figures = {
        f"NDCG@{found.k}": ("ndcg", ".4f"),
        "Recall": ("recall", ".4f"),
        "MRR": ("mrr", ".4f"),
        "Hit rate": ("hit_rate", ".1%"),
        "Coverage": ("coverage", ".1%"),
        "Novelty, bits": ("novelty", ".1f"),
        "Cold start": ("cold_start", ".1%"),
    }
    rows = [
        [label, *(_cell(getattr(scores, name), style) for scores in found.contenders.values())]
        for label, (name, style) in figures.items()
    ]
    return Table("Scores", ["", *found.contenders], rows)


def other_tables(found: Evaluation) -> Iterator[Table]:
    """Those that only some evaluations have."""
    if found.placements:
        yield _placement_table(found)
    if found.models or found.skipped:
        yield _model_table(found)
    if found.ratings:
        yield _rating_table(found.ratings)


def _model_table(found: Evaluation) -> Table:
    """A row for each contender and model, best first."""
    everyone = sorted((found.contenders | found.models).items(), key=lambda at: -at[1].ndcg.value)
    rows = [
        [
            name,
            _cell(scores.ndcg, ".4f"),
            _cell(found.against_headrace.get(name), "+.1%"),
            _cell(scores.hit_rate, ".1%"),
            _cell(scores.coverage, ".1%"),
            _cell(scores.cold_start, ".1%"),
            _cell(scores.fit_seconds, ".2f"),
        ]
        for name, scores in everyone
    ]
    figures = "To Headrace", "Hit rate", "Coverage", "Cold start", "Fit, s"
    return Table("Other models", ["Model", f"NDCG@{found.k}", *figures], rows, skips(found))


def _placement_table(found: Evaluation) -> Table:
    """A column for each placement besides for-you."""
    results = found.placements.values()
    rows: list[list[str | Estimate]] = [
        ["Events", *(f"{each.cases:,}" for each in results)],
        [f"NDCG@{found.k}", *(_cell(each.ndcg, ".4f") for each in results)],
        ["Best baseline", *(each.baseline for each in results)],
        ["Its NDCG", *(_cell(each.baseline_ndcg, ".4f") for each in results)],
        ["Lift", *(_cell(each.lift, "+.1%") for each in results)],
    ]
    return Table("Other placements", ["Placement", *found.placements], rows)


def skips(found: Evaluation) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, reason in found.skipped.items():
        names.setdefault(reason, []).append(name)
    return [f"Skipped {', '.join(each)}: {reason}." for reason, each in names.items()]


def _rating_table(errors: RatingErrors) -> Table:
    columns = errors.rmse, errors.rmse_as_fitted
    rows = [
        [name, *(_cell(column.get(name), ".4f") for column in columns)]
        for name in errors.rmse | errors.rmse_as_fitted
    ]
    header = f"On {errors.cases:,} ratings", "RMSE", "RMSE as fitted"
    return Table("Predicted ratings", header, rows)


def split_tables(found: Evaluation) -> Iterator[Table]:
    for name, segments in found.splits.items():
        rows = [
            [each.label, f"{each.cases:,}", *(_cell(ndcg, ".3f") for ndcg in each.ndcg.values())]
            for each in segments
        ]
        title = f"NDCG by {SPLIT_TITLES[name].lower()}"
        yield Table(title, [SPLIT_TITLES[name], "events", *found.contenders], rows)


def _cell(figure: Interval | float | None, style: str) -> str | Estimate:
    if isinstance(figure, Interval):
        return Estimate(_number(figure.value, style), _bounds(figure, style))
    return "-" if figure is None else _number(figure, style)


def _bounds(interval: Interval, style: str) -> str:
    if math.isinf(interval.low):
        return "too few users"
    return f"{_number(interval.low, style)} to {_number(interval.high, style)}"


def _number(value: float, style: str) -> str:
    return "unbounded" if value == math.inf else f"{value:{style}}"
