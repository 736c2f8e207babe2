"""Counts of the lists that were served, and of the events that they led to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from headrace.attribution import label, origin
from headrace.events.standard_types import StandardType
from headrace.model.event_types import standard_types
from headrace.store.outcomes_report import Report, fields, report
from headrace.store.server import Server, script

if TYPE_CHECKING:
    from headrace.events.batch import Events
    from headrace.store.histories import Snapshot

OPEN_FIELDS = 10_000
"""An event can arrive before its list is counted, so a hash below this size takes it on trust."""

_MEASURES = {
    StandardType.CLICK: "clicks",
    StandardType.VIEW: "clicks",
    StandardType.PURCHASE: "purchases",
}

# ARGV: the size up to which any field may be made, then a row, a measure and an amount each.
_COUNT = """#!lua
local open = tonumber(ARGV[1])
for i = 2, #ARGV, 3 do
  local row, measure = ARGV[i], ARGV[i + 1]
  if measure == 'lists' or redis.call('HEXISTS', KEYS[1], row .. ':lists') == 1
      or redis.call('HLEN', KEYS[1]) < open then
    redis.call('HINCRBY', KEYS[1], row .. ':' .. measure, ARGV[i + 2])
  end
end
"""


class Outcomes:
    def __init__(self, server: Server) -> None:
        self._server = server

    def served(self, list_ids: Iterable[str]) -> None:
        self._count(Counter((label(list_id), "lists") for list_id in list_ids))

    def credit(self, events: "Events", snapshot: "Snapshot") -> None:
        """Counts the events that the append behind `snapshot` stored and that name a list."""
        kinds = standard_types(events.kind).tolist()
        self._count(
            Counter(
                (label(events.served[row]), _MEASURES.get(kinds[row], "others"))
                for row in _newly_stored(events, snapshot)
                if row in events.served
            )
        )

    def report(self) -> Report:
        """Writes nothing."""
        counts = self._server.call(("HGETALL", self._server.keys.outcomes))
        pairs = zip(counts[::2], counts[1::2], strict=True)
        return report({field.decode(): int(count) for field, count in pairs})

    def _count(self, by_label: Mapping[tuple[str | None, str], int]) -> None:
        amounts: Counter[tuple[str, str]] = Counter()
        for (found, measure), amount in by_label.items():
            for row in fields(origin(found)) if found else ():
                amounts[row, measure] += amount
        if amounts:
            arguments = (part for field, amount in amounts.items() for part in (*field, amount))
            self._server.call(script(_COUNT, [self._server.keys.outcomes], OPEN_FIELDS, *arguments))


def _newly_stored(events: "Events", snapshot: "Snapshot") -> Iterator[int]:
    """The rows of `events` that match a fresh event of the snapshot, one row for each."""
    histories = snapshot.histories
    fresh = np.flatnonzero(histories.fresh)
    if len(fresh) == len(events):
        yield from events.served
        return
    owner = histories.offsets.searchsorted(fresh, "right") - 1
    stored = owner, histories.item[fresh], histories.kind[fresh], histories.time[fresh]
    unmatched = Counter(zip(*(column.tolist() for column in stored), strict=True))
    # A history's times are never later than the stamp of their block.
    time = np.minimum(events.time, snapshot.revisions[events.user])
    given = events.user, events.item, events.kind, time
    for row, event in enumerate(zip(*(column.tolist() for column in given), strict=True)):
        if unmatched.get(event):
            unmatched[event] -= 1
            yield row
