"""From histories to what the engine's kernels read."""

import numpy as np

from headrace.arrays import Bools, Floats, Ints, Longs, owners
from headrace.data.event_types import standard_types, type_table
from headrace.data.histories import DAY, FOREVER, VISITED, Histories
from headrace.data.items import UNKNOWN
from headrace.data.products import Products
from headrace.data.profile import BOUNCE, NO_IDS, NO_IMPRESSIONS, NO_RULES, VISIT, EncodedHistories
from headrace.data.weights import type_weights, view_progress, weighed
from headrace.settings.event_types import StandardType
from headrace.settings.model import ModelSettings

_BOUNCE_BELOW = 0.25
"""A view or a click with less progress than this is a bounce."""


def hidden_until(
    histories: Histories, rows: Ints, weights: Floats, settings: ModelSettings
) -> Longs:
    """Until when each event hides its item; `NO_RULES` if the `repeats` setting says it all.

    A type with no rule hides for good, or with `repeats` not at all. It gives way to a rule for a
    type that weighs as much: otherwise the view before a purchase would keep the item away.
    """
    rules, kinds, times = settings.repeat_after_days, histories.kind, histories.time
    if not rules and not (settings.repeats and (kinds == VISITED).any()):
        return NO_RULES
    until = np.full(len(rows), -FOREVER if settings.repeats else FOREVER)
    pairs = _pairs(histories.offsets, rows)
    table = type_table(settings)
    rule = table.rule[table.rows(kinds)]
    of_type = {kind: rule == place for place, kind in enumerate(rules)}
    for ruled in of_type.values():
        if ruled.any() and not settings.repeats:
            known, first = np.unique(pairs[ruled], return_index=True)
            place = known.searchsorted(pairs).clip(max=len(known) - 1)
            weight = type_weights(kinds[ruled][first], settings)[place]
            outweighed = (known[place] == pairs) & (weights <= weight)
            # From that event's time on, so that a replay learns nothing of the future.
            np.minimum(until, times[ruled][first][place], out=until, where=outweighed)
    for kind, ruled in of_type.items():
        until[ruled] = times[ruled] + int(rules[kind] * DAY)
    until[(weights < 0) | (kinds == VISITED)] = FOREVER
    return until


def free_to_list(histories: Histories, rows: Ints, until: Longs) -> Bools:
    """By event: whether none of its user's earlier events still hid its item."""
    pairs = _pairs(histories.offsets, rows)
    order = np.argsort(pairs, kind="stable")
    runs = np.cumsum(np.diff(pairs[order], prepend=-1) != 0)
    # Times become ranks, and each pair's run starts above the last: one running maximum serves all.
    instants, ranks = np.unique(np.concatenate((until, histories.time)), return_inverse=True)
    ends, times = ranks.reshape(2, -1)[:, order] + runs * len(instants)
    free = np.ones(len(rows), np.bool_)
    free[order[1:]] = np.maximum.accumulate(ends)[:-1] < times[1:]
    return free


def _pairs(offsets: Longs, rows: Ints) -> Longs:
    """A number for each event's user and item."""
    return owners(offsets) << 32 | rows + 1


def encode(histories: Histories, items: Products, settings: ModelSettings) -> EncodedHistories:
    """A void event gets no row, so it neither hides its item nor is a first contact with it."""
    weights, ratings, void = weighed(histories, settings)
    ids, kinds = items.ids.rows(histories.item), standard_types(histories.kind)
    rows, ids = items.of_ids(ids), ids if items.has_variants else NO_IDS
    kinds[histories.kind == VISITED] = VISIT
    if (progress := view_progress(histories, kinds)) is not None:
        kinds[progress < _BOUNCE_BELOW] = BOUNCE
    is_shown = kinds == StandardType.IMPRESSION.value
    shown = np.where(is_shown, rows, UNKNOWN) if np.count_nonzero(is_shown) else NO_IMPRESSIONS
    rows[void] = UNKNOWN
    until = hidden_until(histories, rows, weights, settings)
    columns = rows, weights, histories.time, kinds, until, ratings, shown, ids
    return EncodedHistories(histories.offsets, *columns)
