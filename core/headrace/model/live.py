"""The signals that learn from every event."""

from typing import NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints, Longs
from headrace.kernels import kernel
from headrace.model.covisits import Covisits, count_pairs, empty_covisits
from headrace.model.lessons import SECOND, VISIT_GAP
from headrace.model.sequence import RIVALS, Sequence, empty_sequence, learn_step, start_item
from headrace.model.trend import Trend, count_event, empty_trend, is_born


class Live(NamedTuple):
    trend: Trend
    covisits: Covisits
    sequence: Sequence


def empty_live(items: int) -> Live:
    """All zeros. An array either has a row per item or a fixed size."""
    return Live(empty_trend(items), empty_covisits(items), empty_sequence(items))


def copy_rows(source: Live, target: Live) -> Live:
    """Copies as many items as both have room for, and returns `target`."""
    for old_signal, new_signal in zip(source, target, strict=True):
        for old, new in zip(old_signal, new_signal, strict=True):
            new[: len(old)] = old[: len(new)]
    return target


@kernel
def learn(
    live: Live, rows: Ints, weights: Floats, times: Longs, contexts: Ints, pauses: Floats
) -> None:
    trend, covisits, sequence = live
    rivals, odds = np.empty(RIVALS + 1, np.int32), np.empty(RIVALS + 1, np.float32)
    for lesson in range(len(rows)):
        row, weight, context = rows[lesson], np.float64(weights[lesson]), contexts[lesson]
        if weight <= 0:
            continue
        if not is_born(trend, row):
            start_item(sequence, row)
        opens_visit = pauses[lesson, 0] > VISIT_GAP / SECOND
        count_event(trend, row, weight, times[lesson] / SECOND, opens_visit)
        count_pairs(covisits, row, context, weight, trend.clock[0])
        learn_step(sequence, row, context, min(weight, 1.0), rivals, odds)
