"""Finishes the lists of a caller's own candidates, which may be ids that the engine has no row for.

A search is such a list whose candidates each have a relevance. The pipeline ranks them all by
taste. Here the two are blended, and only then is the list capped and cut to `k`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headrace.arrays import name_key
from headrace.data.encoding import encode
from headrace.data.histories import Histories
from headrace.data.lists import Lists
from headrace.data.query import Query
from headrace.data.weights import weighed
from headrace.errors import HeadraceError
from headrace.placements.built_in import PLACEMENTS, placement_named
from headrace.ranking.pipeline import check_k, concealed
from headrace.ranking.rules.diversity import DiversityRule
from headrace.ranking.rules.filters import left_out, passing_ids
from headrace.ranking.schedule import in_force
from headrace.ranking.site import Site
from headrace.ranking.views import cart_of

USUAL_PERSONAL = 0.2
"""With it, taste closes a gap in relevance of at most a quarter of the candidates' range."""

Scores = dict[str, float]


def check_search(query: Query) -> None:
    given, needed = len(query.relevance), len(query.candidates or ())
    if given != needed and (given or query.personal is not None):
        raise HeadraceError(f"there are {given} scores for {needed} items; give one for each item")
    if given and not np.isfinite(query.relevance).all():
        raise HeadraceError("a score is NaN or infinite; give finite numbers")
    if query.personal is not None and not 0 <= query.personal <= 1:
        raise HeadraceError(f"personal is {query.personal}; give a number from 0 to 1")


def for_pipeline(query: Query) -> Query:
    """A search has all of its candidates ranked, and keeps those that the user has seen."""
    if not query.relevance:
        return query
    check_k(query.k)
    seen = query.seen or placement_named(query.placement).seen or "keep"
    return query._replace(k=max(query.k, len(query.relevance)), seen=seen)


def finish_candidates(
    site: Site, lists: Lists, histories: Histories, queries: Sequence[Query], now: int
) -> Lists:
    """Outside a search, unknown ids come last, in the caller's order and with the lowest score."""
    changed: dict[int, Scores] = {}
    for user, query in enumerate(queries):
        if not query.candidates:
            continue
        history, ranked = histories.of_user(user), dict(lists.entries(user))
        if unscored := _unscored(site, history, for_pipeline(query), now):
            lowest = min(ranked.values(), default=0.0)
            ranked |= {name: lowest for name in unscored if name not in ranked}
        if query.relevance and ranked:
            ranked = _pinned(query, _capped(site, query, _blended(query, ranked)), now)
        if unscored or query.relevance:
            changed[user] = dict(list(ranked.items())[: query.k])
    if not changed:
        return lists
    whole = replace(lists, names=[])
    for user in range(len(lists)):
        entries = changed[user] if user in changed else dict(lists.entries(user))
        whole.write(user, dict(enumerate(entries.values(), len(whole.names))))
        whole.names.extend(entries)
    return whole


def _unscored(site: Site, history: Histories, query: Query, now: int) -> list[str]:
    """The candidates that stay though the pipeline gives them no score."""
    if (seen := query.seen or PLACEMENTS[query.placement].seen) == "only":
        return []
    candidates, out = query.candidates or (), {*query.shown, *map(name_key, query.exclude)}
    stay: set[str] = set()
    if not query.has_filter:
        rows = site.items.rows_of(candidates).tolist()
        stay = {name for name, row in zip(candidates, rows, strict=True) if row < 0}
    if query.relevance and seen == "keep":  # A search keeps even what the user dislikes.
        events = concealed(site, encode(history, site.items, site.settings), query, now)
        ids = passing_ids(site, query, candidates, now, cart_of(events, 0))
        ids = ids[~np.isin(site.items.of_ids(ids), left_out(site, query, now))]
        stay.update(site.items.ids.names[row] for row in ids.tolist())
    else:
        weights, _, void = weighed(history, site.settings)
        repeats = seen == "keep" if seen else site.settings.repeats
        out.update(history.item[weights < 0 if repeats else ~void].tolist())
    return [name for name in candidates if name in stay and name_key(name) not in out]


def _blended(query: Query, ranked: Scores) -> Scores:
    """score = (1 - personal) * relevance + personal * taste, with both scaled from 0 to 1.

    Taste counts by its rank, so that one item that the user loves does not flatten the others.
    """
    personal = USUAL_PERSONAL if query.personal is None else query.personal
    given: Scores = {}
    for name, score in zip(query.candidates or (), query.relevance, strict=True):
        if name in ranked:
            given.setdefault(name, score / 2)  # Halved, so that their range cannot overflow.
    relevance = np.array(list(given.values()))
    if not (spread := np.ptp(relevance)) and personal:
        return ranked
    _, taste = np.unique_inverse([ranked[name] for name in given])
    scores = (1 - personal) * ((relevance - relevance.min()) / (spread or 1))
    scores += personal * taste / max(taste.max(), 1)
    return dict(sorted(zip(given, scores.tolist(), strict=True), key=lambda entry: -entry[1]))


def _capped(site: Site, query: Query, ranked: Scores) -> Scores:
    """Only the query's own cap on a category applies to a search, and not the setting."""
    if query.per_category is None:
        return ranked
    rows, kept = site.items.rows_of(ranked).tolist(), dict[int, float]()
    products = dict(zip(rows, ranked.values(), strict=True))
    DiversityRule(site, query).take(list(products), list(products.values()), kept, Counter())
    return {name: ranked[name] for name, row in zip(ranked, rows, strict=True) if row in kept}


def _pinned(query: Query, ranked: Scores, now: int) -> Scores:
    """The scores stay with the positions, so that they still fall."""
    pins = sorted(in_force(query.rules.pins, now), key=lambda pin: pin.position)
    places = {pin.item: pin.position - 1 for pin in pins if pin.item in ranked}
    names = [name for name in ranked if name not in places]
    for name, place in places.items():
        names.insert(place, name)
    return dict(zip(names, ranked.values(), strict=True))
