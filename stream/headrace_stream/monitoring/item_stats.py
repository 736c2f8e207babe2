"""What monitoring reads of an engine."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from headrace.arrays import Bools, Bytes, Doubles, Floats
from headrace.data.counts import (
    FIRST_CLOCK,
    HALF_LIVES,
    LAST_TIME,
    SLOWEST,
    TOP_SCALES,
    ItemCounts,
)
from headrace.data.items import Items
from headrace.data.profile import FILTERED
from headrace.engine import Engine
from headrace.settings.model import ModelSettings
from headrace_stream.monitoring.series import Reading

ACTIVE_SECONDS = 7 * 24 * 3600
HEAD_SHARE = 0.8
PERCENTILES = (10, 50, 90, 99, 100)
_SPEED = HALF_LIVES.index(3e4)
SURGE_FACTOR, SURGE_PEOPLE = 10, 20
"""A surge is so many people beyond so many times an item's usual number."""
_LATELY, _OLD = HALF_LIVES.index(3e3), 30_000


class ItemStats(NamedTuple):
    """Views, taken by the engine's own thread, that another may read while it goes on learning."""

    items: Items
    size: int
    trend: ItemCounts
    flags: Bytes | None
    norms: Floats

    @classmethod
    def of(cls, engine: Engine, now: int) -> Self:
        flags = engine.catalog.on_show(now).flags if engine.catalog.listings else None
        counts, norms = engine.signals.counts, engine.signals.factors.fitted.norms
        return cls(engine.items, len(engine.items), counts, flags, norms)

    def listable(self) -> Bools:
        """By row: it has had an event or is in the catalogue, and is not hidden or expired."""
        met: Bools = self.trend.items[: self.size, FIRST_CLOCK] > 0
        if self.flags is None:
            return met
        flags = self.flags[: self.size]
        eligible: Bools = (met | (flags > 0)) & (flags & FILTERED == 0)
        return eligible

    def recent(self) -> Bools:
        """By row: it had an event in the week up to the newest event of all."""
        rows, since = self.trend.items[: self.size], self.trend.clock[1] - ACTIVE_SECONDS
        recent: Bools = (rows[:, FIRST_CLOCK] > 0) & (rows[:, LAST_TIME] >= since)
        return recent

    def surge(self) -> tuple[str, float]:
        """The old item that the most people have lately met beyond its usual rate, and how many.

        A new item may rise as fast as it likes.
        """
        trend, lately = self.trend, TOP_SCALES.index(_LATELY)
        rows = trend.top_items[lately, : trend.top_lengths[lately]]
        ages = trend.clock[0] - trend.items[rows, FIRST_CLOCK]
        is_old = ages > min(_OLD, max(trend.clock[0] / 2, HALF_LIVES[_LATELY]))
        if not is_old.any():
            return "", 0
        rows, ages, half_lives = rows[is_old], ages[is_old], np.take(HALF_LIVES, [_LATELY, SLOWEST])
        counts = np.exp2(trend.items[rows][:, [_LATELY, SLOWEST]] - trend.clock[0] / half_lives)
        # What a steady rate would have left in each count over the item's life.
        steady = half_lives * (1 - np.exp2(-ages[:, None] / half_lives))
        usual = np.diff(counts)[:, 0].clip(0) * steady[:, 0] / np.diff(steady)[:, 0]
        beyond = counts[:, 0] - SURGE_FACTOR * usual
        return self.items.names[rows[beyond.argmax()]], max(float(beyond.max()), 0)

    def head(self) -> Bools:
        """By row: one of the most popular items, which draw `HEAD_SHARE` of recent events."""
        rows = self.trend.items[: self.size]
        levels = rows[:, _SPEED] - self.trend.clock[0] / HALF_LIVES[_SPEED]
        counts: Doubles = np.exp2(levels, where=rows[:, FIRST_CLOCK] > 0, out=np.zeros(self.size))
        if not counts.any():
            return np.zeros(self.size, np.bool_)
        falling = np.sort(counts)[::-1]
        drawn = falling.cumsum()
        head: Bools = counts >= falling[drawn.searchsorted(HEAD_SHARE * drawn[-1])]
        return head


def factor_readings(norms: Floats, settings: ModelSettings) -> Iterator[Reading]:
    """An item y adds alpha y y' to fold-in's system, and the ridge adds regularization I."""
    if len(norms):
        for percentile, norm in zip(PERCENTILES, np.percentile(norms, PERCENTILES), strict=True):
            yield Reading("item_factor_norm", (str(percentile),), float(norm))
        outweighed = settings.alpha * norms**2 < settings.regularization
        yield Reading("regularized_items_ratio", (), float(outweighed.mean()))
