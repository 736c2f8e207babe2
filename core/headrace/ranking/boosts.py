"""What a placement's boosts add to each item's score, and which items they bring along."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.conditions.condition import parse
from headrace.data.catalog import quantity
from headrace.data.counts import SLOWEST, ItemCounts
from headrace.data.histories import SECOND
from headrace.placements.definition import Boost, Pin
from headrace.ranking.filters import Bound, CatalogIndex

LEADERS = 512
_LEADERS_SECONDS = 60

Timed = TypeVar("Timed", Boost, Pin)
Bounds = tuple[tuple[Bound, float], ...]


def in_force(rules: Sequence[Timed], now: int) -> list[Timed]:
    return [
        rule
        for rule in rules
        if (rule.start is None or (quantity(rule.start) or 0) <= now / SECOND)
        and (rule.end is None or now / SECOND < (quantity(rule.end) or 0))
    ]


class Boosts:
    def __init__(self, catalog: CatalogIndex) -> None:
        self._catalog = catalog
        self.log_factors = lru_cache(16)(self._log_factors)
        self._leaders: dict[Bound, Ints] = {}
        self._period = 0

    def bind(self, boosts: Sequence[Boost], now: int, cart: tuple[int, ...]) -> Bounds:
        bind = self._catalog.bind
        return tuple(
            (bind(parse(each.where), now, cart), each.by) for each in in_force(boosts, now)
        )

    def leaders(self, bound: Bound, counts: ItemCounts, now: int) -> Ints:
        """The most popular items that meet the condition, best first."""
        if (period := now // SECOND // _LEADERS_SECONDS) != self._period or len(
            self._leaders
        ) > 999:
            self._period, self._leaders = period, {}
        if (rows := self._leaders.get(bound)) is None:
            rows = np.flatnonzero(self._catalog.matching(bound)).astype(np.int32)
            if len(rows) > LEADERS:
                rows = rows[np.argpartition(-counts.items[rows, SLOWEST], LEADERS)[:LEADERS]]
            rows = self._leaders[bound] = rows[np.argsort(-counts.items[rows, SLOWEST])]
        return rows

    def _log_factors(self, bounds: Bounds) -> Floats:
        parts = [self._catalog.matching(bound) * np.float32(math.log(by)) for bound, by in bounds]
        return sum(parts[1:], parts[0])
