"""Why items have their scores."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from headrace.arrays import Array, Doubles, Ints
from headrace.data.counts import SPEEDS
from headrace.data.histories import RECENT
from headrace.data.profile import EncodedHistories
from headrace.data.query import Reasons
from headrace.ranking.features import FAINTEST_READING, FAINTEST_TREND, ITEM_FEATURES
from headrace.ranking.ranker import Ranker
from headrace.ranking.scoring import Scorer
from headrace.signals.covisitation import READINGS

TRIED, NAMED = 32, 3
"""Of so many of a user's newest items, so many are named as an entry's causes."""
_LEAST_SHARE = 0.1

# The features' rough log, which is read off a float's bits.
_NO_READING = float(np.float32(np.float32(FAINTEST_READING).view(np.int32))) * 2**-23 - 127

_SIGNALS: dict[str, tuple[Sequence[str], float]] = {
    "fold_in": (("taste_cosine", "visit_cosine", "taste_dot", "visit_dot"), 0),
    "sgd": (("sgd_visit", "sgd_taste"), 0),
    "covisitation": (tuple(READINGS), _NO_READING),
    "repeat": (("liked_before",), 0),
    "trend": ([f"trend_{speed}" for speed in range(SPEEDS)], FAINTEST_TREND),
}
"""Each signal's features, and their value when it is silent. All but the last are personal."""


@cache
def _layout(extras: tuple[str, ...]) -> tuple[Doubles, Doubles]:
    """(features, signals): which belongs to which; and each feature's silent value.

    An extra feature is a signal of its own, and those come first.
    """
    signals = [*(((name,), 0.0) for name in extras), *_SIGNALS.values()]
    members = np.array([np.isin(ITEM_FEATURES + extras, own) for own, _ in signals], float).T
    return members, members @ [value for _, value in signals]


def explain(scorer: Scorer, past: EncodedHistories, rows: Ints) -> list[Reasons]:
    """`past` is one user's. An item that has no score for them gets no reasons.

    One of their items counts for as much as the personal signals' parts fall without it. None is
    named where those parts, taken together, do nothing for the entry.
    """
    whole = scorer.describe(past, rows[rows >= 0])
    offered = whole.rows
    if not len(offered):
        return [Reasons({}, []) for _ in rows]
    liked = past.row[-RECENT:][(past.weight[-RECENT:] > 0) & (past.row[-RECENT:] >= 0)]
    own = list(dict.fromkeys(liked[::-1].tolist()))[:TRIED]
    tried = [whole]
    for row in own:
        weights = np.where((past.row == row) & (past.weight > 0), np.float32(0), past.weight)
        ratings = np.where(past.row[: len(past.rating)] == row, np.float32("nan"), past.rating)
        tried.append(scorer.describe(past._replace(weight=weights, rating=ratings), offered))
    _, users, features, content = (np.array(each, float) for each in zip(*tried, strict=True))
    extras = scorer.engine.extras.names[: scorer.ranker.extras]
    parts, base = split_scores(scorer.ranker, users, features, extras)
    parts = np.dstack((content, parts))
    personal = parts[..., :-1].sum(-1)
    losses = personal[0] - personal[1:]

    reasons = {}
    for place, row in enumerate(offered.tolist()):
        signals = dict(zip(("content", *extras, *_SIGNALS), parts[0, place].tolist(), strict=True))
        signals = {name: part for name, part in signals.items() if abs(part) > 1e-6}
        causes = np.argsort(-losses[:, place], kind="stable")[:NAMED]
        least = max(_LEAST_SHARE * losses[:, place].max(initial=0), 1e-6)
        causes = causes[(losses[causes, place] > least) & (personal[0, place] > 0)]
        because = [(scorer.engine.names[own[at]], float(losses[at, place])) for at in causes]
        reasons[row] = Reasons(signals | {"base": float(base[0, place])}, because)
    return [reasons.get(row, Reasons({}, [])) for row in rows.tolist()]


def split_scores(
    ranker: Ranker, users: Doubles, features: Doubles, extras: tuple[str, ...]
) -> tuple[Array, Array]:
    """Each signal's part, (users, items, signals), and the score with every signal silent.

    The parts are the ranker's gradient, integrated along the line from silence to the real
    features. For one layer of ReLUs that is exact, so with the base they add up to the score.
    """
    members, silence = _layout(extras)
    silent = np.where(members.any(1), silence, features)
    biases = (users @ ranker.by_user[:-1] + ranker.by_user[-1])[:, None]
    start, end = silent @ ranker.hidden + biases, features @ ranker.hidden + biases
    rise = end.clip(0) - start.clip(0)
    active = np.divide(rise, end - start, out=(end > 0).astype(float), where=end != start)
    slopes = ranker.linear + (active * ranker.output) @ ranker.hidden.T
    base = silent @ ranker.linear + start.clip(0) @ ranker.output
    return ((features - silent) * slopes) @ members, base
