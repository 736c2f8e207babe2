"""The signals that learn from every event."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from headrace.kernels import kernel, lean, side_by_side
from headrace.model.covisits import Covisits, count_pairs, empty_covisits
from headrace.model.lessons import SECOND, Columns
from headrace.model.sequence import RIVALS, Sequence, empty_sequence, learn_step, start_item
from headrace.model.trend import Trend, count_event, empty_trend

_WORTH_A_THREAD = 200


class Live(NamedTuple):
    trend: Trend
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


def learn(live: Live, switches: Switches, lessons: Columns) -> None:
    if not switches.sgd:
        _count(live, switches, lessons)
    elif len(lessons.item) < _WORTH_A_THREAD:
        _descend(live.sequence, lessons)
        _count(live, switches, lessons)
    else:
        side_by_side(
            partial(_descend, live.sequence, lessons), partial(_count, live, switches, lessons)
        )


@kernel
def _descend(sequence: Sequence, lessons: Columns) -> None:
    rivals, odds = np.empty(RIVALS + 1, np.int32), np.empty(RIVALS + 1, np.float32)
    for lesson, row in enumerate(lessons.item):
        weight = min(lessons.weight[lesson], np.float32(1))
        if weight > 0:
            start_item(sequence, row)
            learn_step(sequence, row, lessons.context[lesson], weight, rivals, odds)


@lean
def _count(live: Live, switches: Switches, lessons: Columns) -> None:
    trend, covisits, _ = live
    for lesson, row in enumerate(lessons.item):
        context, in_visit = lessons.context[lesson], lessons.in_visit[lesson]
        weight, time = np.float64(lessons.weight[lesson]), lessons.time[lesson]
        if weight <= 0:
            continue
        count_event(trend, row, weight, time / SECOND, in_visit == 0, lessons.first[lesson])
        if switches.covisitation:
            count_pairs(covisits, row, context, in_visit, min(weight, 1.0), trend.clock[0])
