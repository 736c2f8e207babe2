"""Why items have their scores."""

import numpy as np

from headrace.arrays import Array, Doubles, Ints
from headrace.data.histories import RECENT
from headrace.data.profile import EncodedHistories
from headrace.data.query import Reasons
from headrace.ranking.scoring import Scope, Scorer

TRIED, NAMED = 32, 3
"""Of so many of a user's newest items, so many are named as an entry's causes."""
_LEAST_SHARE = 0.1


def explain(
    scorer: Scorer, events: EncodedHistories, scope: Scope, rows: Ints, names: list[str]
) -> list[Reasons]:
    """`events` are one user's. An item that has no score for them gets no reasons.

    One of their items counts for as much as the personal signals' parts fall without it. None is
    named where those parts, taken together, do nothing for the entry.
    """
    scope = scope._replace(given=rows[rows >= 0])
    if not (rows >= 0).any() or not len((whole := scorer.feature_rows(events, scope)).rows):
        return [Reasons({}, []) for _ in rows]
    scope, row, weight = scope._replace(given=whole.rows), events.row, events.weight
    liked = row[-RECENT:][(weight[-RECENT:] > 0) & (row[-RECENT:] >= 0)]
    own, tried = list(dict.fromkeys(liked[::-1].tolist()))[:TRIED], [whole]
    for each in own:
        weights = np.where((row == each) & (weight > 0), np.float32(0), weight)
        ratings = np.where(row[: len(events.rating)] == each, np.float32("nan"), events.rating)
        tried.append(scorer.feature_rows(events._replace(weight=weights, rating=ratings), scope))
    _, users, features = (np.array(each, float) for each in zip(*tried, strict=True))
    parts, base = split_scores(scorer, users, features)
    personal = sum(
        (part for name, part in parts.items() if name not in scorer.impersonal), 0 * base
    )
    losses = personal[0] - personal[1:]

    reasons = {}
    for place, item in enumerate(whole.rows.tolist()):
        signals = {name: part.item(0, place) for name, part in parts.items()}
        signals = {name: part for name, part in signals.items() if abs(part) > 1e-6}
        causes = np.argsort(-losses[:, place], kind="stable")[:NAMED]
        least = max(_LEAST_SHARE * losses[:, place].max(initial=0), 1e-6)
        causes = causes[(losses[causes, place] > least) & (personal[0, place] > 0)]
        because = [(names[own[at]], float(losses[at, place])) for at in causes]
        reasons[item] = Reasons(signals | {"base": float(base[0, place])}, because)
    return [reasons.get(item, Reasons({}, [])) for item in rows.tolist()]


def split_scores(
    scorer: Scorer, users: Doubles, features: Doubles
) -> tuple[dict[str, Array], Array]:
    """Each signal's part, as (users, items), and the score with every signal silent.

    The parts are the ranker's gradient, integrated along the line from silence to the real
    features. For one layer of ReLUs that is exact, so with the base they add up to the score.
    """
    linear, hidden, by_user, output = scorer.ranker.weights
    silence = np.array([feature.silent for feature in scorer.features], float)
    silent = np.where(np.isnan(silence), features, silence)
    biases = (users @ by_user[:-1] + by_user[-1])[:, None]
    start, end = silent @ hidden + biases, features @ hidden + biases
    rise = end.clip(0) - start.clip(0)
    active = np.divide(rise, end - start, out=(end > 0).astype(float), where=end != start)
    by_feature = (features - silent) * (linear + (active * output) @ hidden.T)
    parts: dict[str, Array] = {}
    for at, feature in enumerate(scorer.features):
        parts[feature.part] = parts.get(feature.part, 0) + by_feature[..., at]
    return parts, silent @ linear + start.clip(0) @ output
