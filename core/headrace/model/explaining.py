"""Why items have their scores."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace.arrays import Array, Doubles, Ints
from headrace.model.features import FAINTEST_READING, FAINTEST_TREND, ITEM_FEATURES
from headrace.model.histories import RECENT
from headrace.model.neighbours import READINGS
from headrace.model.profile import Past
from headrace.model.query import Reasons
from headrace.model.ranker import Ranker
from headrace.model.trend import SPEEDS

if TYPE_CHECKING:
    from headrace.model.engine import Engine

TRIED, NAMED = 32, 3
"""Of so many of a user's newest items, so many are named as an entry's causes."""

_SIGNALS: dict[str, tuple[Sequence[str], float]] = {
    "fold_in": (("taste_cosine", "visit_cosine", "taste_dot", "visit_dot"), 0),
    "sgd": (("sgd_visit", "sgd_taste"), 0),
    "covisitation": (tuple(READINGS), np.log2(FAINTEST_READING)),
    "repeat": (("liked_before",), 0),
    "trend": ([f"trend_{speed}" for speed in range(SPEEDS)], FAINTEST_TREND),
}
"""Each signal's features, and their value when it is silent. All but the last are personal."""
_MEMBERS = np.array([np.isin(ITEM_FEATURES, names) for names, _ in _SIGNALS.values()], float).T
_SILENT = _MEMBERS @ [value for _, value in _SIGNALS.values()]


def explain(engine: "Engine", ranker: Ranker, past: Past, rows: Ints, now: int) -> list[Reasons]:
    """`past` is one user's. An item that has no score for them gets no reasons.

    One of their items counts for as much as the personal signals' parts fall without it.
    """
    offered, user, features = engine.features(past, rows[rows >= 0], now)
    if not len(offered):
        return [Reasons({}, []) for _ in rows]
    liked = past.row[-RECENT:][(past.weight[-RECENT:] > 0) & (past.row[-RECENT:] >= 0)]
    own = list(dict.fromkeys(liked[::-1].tolist()))[:TRIED]
    users, tables = [user], [features]
    for row in own:
        weights = np.where((past.row == row) & (past.weight > 0), np.float32(0), past.weight)
        _, user, features = engine.features(past._replace(weight=weights), offered, now)
        users.append(user)
        tables.append(features)
    parts, base = split_scores(ranker, np.array(users, float), np.array(tables, float))
    personal = parts[..., :-1].sum(-1)
    losses = personal[0] - personal[1:]

    reasons = {}
    for place, row in enumerate(offered.tolist()):
        signals = dict(zip(_SIGNALS, parts[0, place].tolist(), strict=True))
        signals = {name: part for name, part in signals.items() if abs(part) > 1e-6}
        causes = np.argsort(-losses[:, place], kind="stable")[:NAMED]
        because = [(engine.names[own[at]], float(losses[at, place])) for at in causes]
        reasons[row] = Reasons(
            signals | {"base": float(base[0, place])}, [each for each in because if each[1] > 1e-6]
        )
    return [reasons.get(row, Reasons({}, [])) for row in rows.tolist()]


def split_scores(ranker: Ranker, users: Doubles, features: Doubles) -> tuple[Array, Array]:
    """Each signal's part, (users, items, signals), and the score with every signal silent.

    The parts are the ranker's gradient, integrated along the line from silence to the real
    features. For one layer of ReLUs that is exact, so with the base they add up to the score.
    """
    silent = np.where(_MEMBERS.any(1), _SILENT, features)
    biases = (users @ ranker.by_user[:-1] + ranker.by_user[-1])[:, None]
    start, end = silent @ ranker.hidden + biases, features @ ranker.hidden + biases
    rise = end.clip(0) - start.clip(0)
    active = np.divide(rise, end - start, out=(end > 0).astype(float), where=end != start)
    slopes = ranker.linear + (active * ranker.output) @ ranker.hidden.T
    base = silent @ ranker.linear + start.clip(0) @ ranker.output
    return ((features - silent) * slopes) @ _MEMBERS, base
