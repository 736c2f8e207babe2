"""A caller's own candidates that the engine has no row for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headrace.arrays import name_key
from headrace.data.histories import Histories
from headrace.data.items import Items
from headrace.data.lists import Lists
from headrace.data.query import Query
from headrace.data.weights import weighed
from headrace.placements.built_in import PLACEMENTS
from headrace.settings.model import ModelSettings


def with_unknown_candidates(
    lists: Lists,
    items: Items,
    histories: Histories,
    queries: Sequence[Query],
    settings: ModelSettings,
) -> Lists:
    """Puts them last, in the caller's order, each with the lowest score of its list."""
    added: dict[int, list[str]] = {}
    for user, query in enumerate(queries):
        if not query.candidates or query.has_filter:
            continue
        if (seen := query.seen or PLACEMENTS[query.placement].seen) == "only":
            continue
        names = {name_key(name): name for name in query.candidates}
        keys = np.array(list(names), np.uint64)
        own = slice(*histories.offsets[user : user + 2])
        weights, _, void = weighed(histories.of_user(user), settings)
        met = histories.item[own][
            weights < 0 if (seen == "keep" if seen else settings.repeats) else ~void
        ]
        out = {*met.tolist(), *query.shown, *map(name_key, query.exclude)}
        if unknown := [names[key] for key in keys[items.rows(keys) < 0].tolist() if key not in out]:
            added[user] = unknown[: query.k - lists.lengths[user]]
    if not added:
        return lists
    whole = replace(lists, names=[])
    for user in range(len(lists)):
        (rows, scores), more = lists.columns(user), added.get(user, [])
        first = len(whole.names)
        whole.names.extend([*(lists.names[row] for row in rows), *more])
        scores += [min(scores, default=0.0)] * len(more)
        whole.write(user, dict(enumerate(scores, first)))
    return whole
