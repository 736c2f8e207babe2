"""The base of the signals whose list is the same for everyone, such as the best sellers."""

from typing import Any, NamedTuple

import numpy as np

from headrace.arrays import Floats, Ints
from headrace.data.candidates import Candidates, add_first
from headrace.kernels.jit import no_alloc
from headrace.signals.shared.base import Output, Signal, User, UserBatch, put


class ChartInputs(NamedTuple):
    order: Ints
    """The rows that are in the chart, best first."""
    scores: Floats
    """By row."""
    length: int

    @no_alloc
    def retrieve(self, user: User, candidates: Candidates, wanted: bool) -> None:
        add_first(candidates, self.order, self.length * wanted)

    @no_alloc
    def write(self, user: User, rows: Ints, out: Output) -> None:
        for place, row in enumerate(rows):
            put(out, place, 0, self.scores[row])


class Chart(Signal):
    """Its items are sorted again only when what they are sorted by may have changed."""

    personal = False
    _sorted: tuple[Any, ChartInputs] = (
        None,
        ChartInputs(np.zeros(0, np.int32), np.zeros(0, np.float32), 0),
    )

    def sort(self, batch: UserBatch) -> tuple[Ints, Floats]:
        raise NotImplementedError

    def version(self, batch: UserBatch) -> Any:
        raise NotImplementedError

    def inputs(self, scratch: None, batch: UserBatch) -> ChartInputs:
        known, chart = self._sorted
        if batch.placement in self.blends:
            version = len(batch.counts.items), self.version(batch)
            if version != known:
                self._sorted = version, (chart := ChartInputs(*self.sort(batch), 0))
        return chart._replace(length=batch.k)
