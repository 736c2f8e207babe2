"""The signals that learn from every event."""

from typing import NamedTuple

import numpy as np

from headrace.kernels import kernel
from headrace.model.covisits import Covisits, count_pairs, empty_covisits
from headrace.model.lessons import SECOND, Columns
from headrace.model.paths import Paths, add_step, empty_paths
from headrace.model.sequence import RIVALS, Sequence, empty_sequence, learn_step, start_item
from headrace.model.trend import Trend, count_event, empty_trend, is_born


class Live(NamedTuple):
    trend: Trend
    covisits: Covisits
    sequence: Sequence
    paths: Paths


class Switches(NamedTuple):
    """The settings that kernels read."""

    sgd: bool
    covisitation: bool
    paths: bool
    trend: bool
    repeats: bool


def empty_live(items: int) -> Live:
    """All zeros. An array either has a row per item or a fixed size."""
    return Live(
        empty_trend(items), empty_covisits(items), empty_sequence(items), empty_paths(items)
    )


def copy_rows(source: Live, target: Live) -> Live:
    """Copies as many items as both have room for, and returns `target`."""
    for old_signal, new_signal in zip(source, target, strict=True):
        for old, new in zip(old_signal, new_signal, strict=True):
            new[: len(old)] = old[: len(new)]
    return target


@kernel
def learn(live: Live, switches: Switches, lessons: Columns) -> None:
    trend, covisits, sequence, paths = live
    rivals, odds = np.empty(RIVALS + 1, np.int32), np.empty(RIVALS + 1, np.float32)
    for lesson, row in enumerate(lessons.item):
        context, in_visit = lessons.context[lesson], lessons.in_visit[lesson]
        weight, time = np.float64(lessons.weight[lesson]), lessons.time[lesson]
        if weight <= 0:
            continue
        if switches.sgd:
            if not is_born(trend, row):
                start_item(sequence, row)
            learn_step(sequence, row, context, np.float32(min(weight, 1.0)), rivals, odds)
        count_event(trend, row, weight, time / SECOND, in_visit == 0)
        if switches.covisitation:
            count_pairs(covisits, row, context, in_visit, weight, trend.clock[0])
        if switches.paths:
            add_step(paths, row, time, context[0], lessons.earlier_time[lesson])
