"""Why items have their scores."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Array, Doubles, Ints
from headrace.data.histories import RECENT
from headrace.data.lists import Reasons
from headrace.data.profile import EncodedHistories
from headrace.data.query import Query
from headrace.ranking.pipeline import concealed
from headrace.ranking.rules.registry import rules_for
from headrace.ranking.scoring import Scope, Scorer
from headrace.ranking.site import Site
from headrace.ranking.views import cart_of, view
from headrace.signals.shared.base import Signal

TRIED, NAMED = 32, 3
"""How many of a user's newest items are tried as an entry's causes, and how many are named."""
RIVALS = 32
"""How many popular items an entry is compared with."""
LEAST_LIFT = 0.5
"""How much more the user's items must do for an entry than for a typical popular item."""
LEAST_PERSONAL = 0.2
"""The share of the other signals' lift that they must reach, or the reason is not personal."""
LEAST_SHARE = 0.7
"""The share of the first cause's lift that another cause needs, to be named too."""
ABOUT_THE_ENTRY = ("own_items", "repeat")
"""The parts that tell what the user did with the entry itself, the more exact one first."""


class Evidence(NamedTuple):
    """Of one entry. An array has a value for the whole history, then for each tried item alone."""

    parts: dict[str, Doubles]
    """Of its score, by signal, and the base."""
    lifts: dict[str, Doubles]
    """Each part, less that of a typical popular item: a history moves every score at once."""
    features: dict[str, float]


def explain(
    site: Site, history: EncodedHistories, query: Query, now: int, rows: Ints
) -> list[Reasons]:
    """`history` is one user's. An item that has no score for them gets no reasons."""
    history = concealed(site, history, query, now)
    (events, mode), cart = view(history, query, site.settings.repeats), cart_of(history, 0)
    scope, rules = Scope(now, mode, query.window, cart=cart), rules_for(site, query)
    found = _explain_scores(site, site.scorers.of(query.placement), events, scope, rows)
    for row, reasons in zip(rows.tolist(), found, strict=True):
        for rule in rules if reasons.signals else ():
            if rule.explain(row, reasons, events, scope):
                break
    return found


def _explain_scores(
    site: Site, scorer: Scorer, events: EncodedHistories, scope: Scope, rows: Ints
) -> list[Reasons]:
    """Each of the user's items is tried alone. Leaving one out instead would move the others to
    new places in the history, and give it the credit for that. A withheld item is not
    tried, so no reason can name it."""
    is_liked = (events.weight[-RECENT:] > 0) & (events.row[-RECENT:] >= 0)
    liked, ids = events.row[-RECENT:][is_liked], events.id_rows()[-RECENT:][is_liked]
    met: dict[int, int] = {}  # By product, the id that the user met last.
    for product, id_row in zip(liked[::-1].tolist(), ids[::-1].tolist(), strict=True):
        if len(met) < TRIED and not site.is_withheld(id_row, scope.now):
            met.setdefault(product, id_row)
    histories = [events, *(_only(events, row) for row in met)]
    found = _weigh(site, scorer, histories, scope, rows[rows >= 0])
    return [
        _reasons(site, scorer, row, found[row], met, row in liked, scope.mode.own_only)
        if row in found
        else Reasons({}, [])
        for row in rows.tolist()
    ]


def _only(events: EncodedHistories, row: int) -> EncodedHistories:
    """With no other item liked or rated. The others still hide what they hid."""
    own = events.row == row
    return events._replace(
        weight=np.where(own, events.weight, events.weight.clip(max=0)),
        rating=np.where(own[: len(events.rating)], events.rating, np.float32("nan")),
    )


def _weigh(
    site: Site, scorer: Scorer, histories: list[EncodedHistories], scope: Scope, rows: Ints
) -> dict[int, Evidence]:
    """For those of the rows that have a score."""
    counts = site.signals.counts
    rivals = counts.top_items[2, : counts.top_lengths[2]]
    rivals = rivals[:: max(len(rivals) // RIVALS, 1)]
    scope = scope._replace(given=np.append(rows, rivals), mode=scope.mode._replace(own_only=False))
    if not len(rows) or not len((whole := scorer.feature_rows(histories[0], scope)).rows):
        return {}
    alone = (scorer.feature_rows(each, scope._replace(given=whole.rows)) for each in histories[1:])
    _, users, features = (np.array(each, float) for each in zip(whole, *alone, strict=True))
    parts, base = split_scores(scorer, users, features)
    parts["base"] = base
    by_item, wanted = np.array(list(parts.values())).transpose(2, 0, 1), set(rows.tolist())
    of_rivals = by_item[(whole.rows[:, None] == rivals).any(axis=1)]
    typical = np.median(of_rivals, axis=0) if len(of_rivals) > 4 else 0
    return {
        row: Evidence(
            dict(zip(parts, by_item[at], strict=True)),
            dict(zip(parts, by_item[at] - typical, strict=True)),
            dict(zip(scorer.ranker.features, features[0, at].tolist(), strict=True)),
        )
        for at, row in enumerate(whole.rows.tolist())
        if row in wanted
    }


def _reasons(
    site: Site,
    scorer: Scorer,
    row: int,
    entry: Evidence,
    met: dict[int, int],
    is_own: bool,
    own_only: bool,
) -> Reasons:
    (parts, lifts, features), tried = entry, list(met)
    signals = {name: part.item(0) for name, part in parts.items()}
    signals = {name: part for name, part in signals.items() if abs(part) > 1e-6 or name == "base"}
    personal = [name for name, signal in scorer.by_part.items() if signal.personal]
    # Only a part that the answer shows as positive may give the words.
    helping = [name for name in scorer.by_part if signals.get(name, 0) > 0]

    if "content" in lifts:  # It is negative for most new items, which is no fault of the history.
        lifts = lifts | {"content": lifts["content"].clip(min=0)}
    lift = sum((lifts[name] for name in personal), np.zeros(1 + len(tried)))
    rest = sum(each[0] for name, each in lifts.items() if name not in personal)
    least = LEAST_LIFT if scorer.ranker.weights.output.any() else LEAST_LIFT / 5
    # A varied history lifts the typical item too, so one of its newest items alone is enough.
    is_personal = own_only or bool(lift[: 1 + NAMED].max() > max(least, LEAST_PERSONAL * rest))

    best = (1 + np.argsort(-lift[1:], kind="stable")[:NAMED]).tolist()
    causes = [at for at in best if lift[at] > least]
    # A cause from the entry's own category is the plainer reason, even if another does more.
    kin = [at for at in causes if _categories(site, tried[at - 1]) & _categories(site, row)]
    causes = kin or causes
    causes = [at for at in causes if lift[at] > LEAST_SHARE * lift[causes[0]]]

    first = causes[0] if causes else 0
    speaking = [name for name in helping if name in personal and parts[name][first] > 0]
    speaking.sort(key=lambda name: -lifts[name][first])
    # A list of the user's own items holds them for that reason, whatever their parts are.
    if own := [name for name in ABOUT_THE_ENTRY if name in (parts if own_only else helping)]:
        speaking = own if is_own else speaking
    if "orders" in speaking and lifts["orders"][first] > least:
        speaking = ["orders"]  # What is bought together is seen together too, which says less.
    if not (is_personal := is_personal and bool(speaking)):
        causes, speaking = [], [name for name in helping if name not in personal]
        if scorer.log_scores:  # Any item with an event has such a part, but few are popular.
            speaking = [name for name in speaking if parts[name][0] > -lifts[name][0]]
        speaking.sort(key=lambda name: -signals[name])

    reasons = Reasons(signals, [])
    for name in speaking:
        if words := scorer.by_part[name].reason_for(features):
            named = {tried[at - 1]: lift.item(at) for at in causes if parts[name][at] > 0}
            reasons.because.extend((site.items.ids.names[met[own]], named[own]) for own in named)
            reasons.text = _sentence(site, scorer.by_part[name], words, row, list(named), met)
            reasons.is_personal = is_personal
            break
    return reasons


def _sentence(
    site: Site, signal: Signal, words: str, row: int, causes: list[int], met: dict[int, int]
) -> str:
    """An item that the refit did not fit has factors from its catalogue record, not from people."""
    cause = causes[0] if causes else min(met, default=row)
    if signal is site.signals.factors and max(row, cause) >= len(
        site.signals.factors.fitted.factors
    ):
        words = "related to {}"
    return words.format(_title(site, met[cause]) if causes else "your recent items")


def _categories(site: Site, row: int) -> set[str]:
    listing = site.catalog.listings.get(row)
    return set(listing.categories if listing else ())


def _title(site: Site, id_row: int) -> str:
    listing = site.catalog.by_id.get(id_row)
    return (listing.title if listing else "") or site.items.ids.names[id_row]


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
    at_start = np.maximum(start, 0)
    rise = np.maximum(end, 0) - at_start
    active = np.divide(rise, end - start, out=(end > 0).astype(float), where=end != start)
    by_feature = (features - silent) * (linear + (active * output) @ hidden.T)
    names = list(dict.fromkeys(feature.part for feature in scorer.features))
    sums = by_feature @ np.eye(len(names))[[names.index(each.part) for each in scorer.features]]
    parts = dict(zip(names, np.moveaxis(sums, -1, 0), strict=True))
    return parts, silent @ linear + at_start @ output
