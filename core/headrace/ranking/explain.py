"""Why items have their scores."""

import numpy as np

from headrace.arrays import Array, Doubles, Ints
from headrace.data.histories import RECENT
from headrace.data.profile import EncodedHistories
from headrace.data.query import Reasons
from headrace.ranking.rules import Site
from headrace.ranking.scoring import FeatureRows, Scope, Scorer

TRIED, NAMED = 32, 3
"""Of so many of a user's newest items, so many are named as an entry's causes."""
RIVALS = 32
LEAST_LIFT = 0.5
"""How much more the user's items must do for an entry than for a typical popular item."""
_LEAST_SHARE = 0.25


def explain(
    site: Site, scorer: Scorer, events: EncodedHistories, scope: Scope, rows: Ints
) -> list[Reasons]:
    """`events` are one user's. An item that has no score for them gets no reasons.

    A history moves every score at once, so its effect is measured against some popular items'.
    One of the user's items counts for as much as that effect falls without it.
    """
    counts = site.signals.counts
    rivals = counts.leaders[2, : counts.leader_counts[2]]
    rivals = rivals[:: max(len(rivals) // RIVALS, 1)]
    scope = scope._replace(
        given=np.append(rows[rows >= 0], rivals), mode=scope.mode._replace(own_only=False)
    )
    if not (rows >= 0).any() or not len((whole := scorer.feature_rows(events, scope)).rows):
        return [Reasons({}, []) for _ in rows]
    own, without = _without_each_item(scorer, events, scope._replace(given=whole.rows))
    _, users, features = (np.array(each, float) for each in zip(whole, *without, strict=True))
    parts, base = split_scores(scorer, users, features)
    typical = np.isin(whole.rows, rivals)
    lifts = {
        name: part
        - np.median(part[:, typical] if typical.sum() > 4 else 0 * part, 1, keepdims=True)
        for name, part in parts.items()
    }
    personal = sum(
        (lift for name, lift in lifts.items() if scorer.by_part[name].personal), 0 * base
    )
    losses = personal[0] - personal[1:]
    least = LEAST_LIFT if scorer.ranker.weights.output.any() else LEAST_LIFT / 5

    reasons = {}
    for place, item in enumerate(whole.rows.tolist()):
        signals = {name: part.item(0, place) for name, part in parts.items()}
        signals = {name: part for name, part in signals.items() if abs(part) > 1e-6}
        is_personal = bool(personal[0, place] > least)
        causes = np.argsort(-losses[:, place], kind="stable")[: NAMED * is_personal]
        causes = causes[losses[causes, place] > _LEAST_SHARE * losses[:, place].max(initial=least)]
        because = [(site.items.names[own[at]], float(losses[at, place])) for at in causes]
        reasons[item] = found = Reasons(signals | {"base": float(base[0, place])}, because)

        sizes = lifts if is_personal else parts
        speaking = [
            name for name, signal in scorer.by_part.items() if signal.personal == is_personal
        ]
        values = dict(zip(scorer.ranker.features, features[0, place].tolist(), strict=True))
        texts = (
            scorer.by_part[name].reason_for(values)
            for name in sorted(speaking, key=lambda name: -sizes[name].item(0, place))
            if name in signals
        )
        others = [own[at] for at in causes if own[at] != item]
        cause = _title(site, others[0]) if others else "your recent items"
        found.text, found.is_personal = next(filter(None, texts), "").format(cause), is_personal
    return [reasons.get(item, Reasons({}, [])) for item in rows.tolist()]


def _without_each_item(
    scorer: Scorer, events: EncodedHistories, scope: Scope
) -> tuple[list[int], list[FeatureRows]]:
    """The user's newest liked items, and the features as they would be without each."""
    row, weight, tried = events.row, events.weight, []
    liked = row[-RECENT:][(weight[-RECENT:] > 0) & (row[-RECENT:] >= 0)]
    own = list(dict.fromkeys(liked[::-1].tolist()))[:TRIED]
    for each in own:
        weights = np.where((row == each) & (weight > 0), np.float32(0), weight)
        ratings = np.where(row[: len(events.rating)] == each, np.float32("nan"), events.rating)
        tried.append(scorer.feature_rows(events._replace(weight=weights, rating=ratings), scope))
    return own, tried


def _title(site: Site, row: int) -> str:
    listing = site.catalog.listings.get(row)
    return (listing.title if listing else "") or site.items.names[row]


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
