"""The signals that learn from every event."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from headrace.data.counts import ItemCounts, count_event, empty_trend
from headrace.data.updates import SECOND, UpdateColumns
from headrace.kernels.jit import kernel, no_alloc, side_by_side
from headrace.signals.covisitation import Covisits, count_pairs, empty_covisits
from headrace.signals.sgd import RIVALS, Sequence, empty_sequence, learn_step, start_item

_WORTH_A_THREAD = 200


class Live(NamedTuple):
    trend: ItemCounts
    covisits: Covisits
    sequence: Sequence


class Switches(NamedTuple):
    """The settings that kernels read."""

    sgd: bool
    covisitation: bool
    trend: bool
    repeats: bool


def empty_live(items: int) -> Live:
    """All zeros. An array either has a row per item or a fixed size."""
    return Live(empty_trend(items), empty_covisits(items), empty_sequence(items))


def copy_rows(source: Live, target: Live) -> Live:
    """Copies as many items as both have room for, and returns `target`."""
    olds: Iterable[Any] = chain(*source)
    news: Iterable[Any] = chain(*target)
    for old, new in zip(olds, news, strict=True):
        new[: len(old)] = old[: len(new)]
    return target


def learn(live: Live, switches: Switches, updates: UpdateColumns) -> None:
    if not switches.sgd:
        _count(live, switches, updates)
    elif len(updates.item) < _WORTH_A_THREAD:
        _descend(live.sequence, updates)
        _count(live, switches, updates)
    else:
        side_by_side(
            partial(_descend, live.sequence, updates), partial(_count, live, switches, updates)
        )


@kernel
def _descend(sequence: Sequence, updates: UpdateColumns) -> None:
    rivals, odds = np.empty(RIVALS + 1, np.int32), np.empty(RIVALS + 1, np.float32)
    for update, row in enumerate(updates.item):
        weight = min(updates.weight[update], np.float32(1))
        if weight > 0:
            start_item(sequence, row)
            learn_step(sequence, row, updates.context[update], weight, rivals, odds)


@no_alloc
def _count(live: Live, switches: Switches, updates: UpdateColumns) -> None:
    trend, covisits, _ = live
    for update, row in enumerate(updates.item):
        context, in_visit = updates.context[update], updates.in_visit[update]
        weight, time = np.float64(updates.weight[update]), updates.time[update]
        if weight <= 0:
            continue
        count_event(trend, row, weight, time / SECOND, in_visit == 0, updates.first[update])
        if switches.covisitation:
            count_pairs(covisits, row, context, in_visit, min(weight, 1.0), trend.clock[0])
