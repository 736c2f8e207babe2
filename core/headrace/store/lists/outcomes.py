"""Counts of the lists that were served, and of the events that they led to."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from headrace.arrays import Longs
from headrace.attribution import BUCKETS, Origin, label, origin
from headrace.data.event_types import standard_types
from headrace.event_types import StandardType
from headrace.lift import Lift, lift
from headrace.store.redis.connection import Server
from headrace.store.redis.session import script

if TYPE_CHECKING:
    from headrace.events.batch import Events
    from headrace.store.histories.snapshot import Snapshot

GENERATIONS_REPORTED = 10

Counts = Counter[str]


class Rates(msgspec.Struct, frozen=True):
    lists: int
    clicks: int
    purchases: int
    others: int
    clicks_per_list: float
    """Above 1 if lists get several clicks each."""
    purchases_per_list: float


class SourceRates(Rates, frozen=True):
    source: str


class GenerationRates(SourceRates, frozen=True):
    generation: int | None


class Experiment(msgspec.Struct, frozen=True):
    """The lists that were served to named users while the control group had one size."""

    control_share: float
    treated: Rates
    control: Rates
    click_lift: Lift | None
    purchase_lift: Lift | None


class Report(msgspec.Struct, frozen=True):
    sources: list[SourceRates]
    generations: list[GenerationRates]
    """Of the newest generations that served lists, the newest first."""
    experiments: list[Experiment]


def fields(origin: Origin) -> Iterator[str]:
    """The rows that a list counts in. A field is a row, a colon and a measure."""
    yield f"source:{origin.source}:{origin.generation or 0}"
    if arm := origin.assignment:
        yield f"{'control' if arm.control else 'treated'}:{arm.share}:{arm.bucket}"


def report(stored: Mapping[str, int]) -> Report:
    by_source: dict[str, Counts] = defaultdict(Counter)
    by_generation: dict[tuple[int, str], Counts] = defaultdict(Counter)
    by_arm: dict[tuple[float, str], dict[int, Counts]] = defaultdict(lambda: defaultdict(Counter))
    for field, count in stored.items():
        kind, name, number, measure = field.split(":")
        if f"{kind}:{name}:{number}:lists" not in stored:
            continue  # No such list was served, or it is yet to be counted.
        if kind == "source":
            by_source[name][measure] += count
            by_generation[int(number), name][measure] = count
        else:
            by_arm[float(name), kind][int(number)][measure] = count
    newest = sorted({number for number, _ in by_generation}, reverse=True)[:GENERATIONS_REPORTED]
    return Report(
        [SourceRates(*_rates(by_source[source]), source) for source in sorted(by_source)],
        [
            GenerationRates(*_rates(by_generation[number, source]), source, number or None)
            for number in newest
            for source in sorted(by_source)
            if (number, source) in by_generation
        ],
        [
            _experiment(share, by_arm[share, "treated"], by_arm[share, "control"])
            for share in sorted({share for share, _ in by_arm})
        ],
    )


def _rates(counts: Counts) -> tuple[int, int, int, int, float, float]:
    lists, clicks, purchases = counts["lists"], counts["clicks"], counts["purchases"]
    each = max(lists, 1)
    return lists, clicks, purchases, counts["others"], clicks / each, purchases / each


def _experiment(share: float, treated: dict[int, Counts], control: dict[int, Counts]) -> Experiment:
    def total(arm: dict[int, Counts]) -> Rates:
        return Rates(*_rates(sum(arm.values(), Counter())))

    def column(arm: dict[int, Counts], measure: str) -> Longs:
        return np.array([arm[bucket][measure] for bucket in range(BUCKETS)], np.int64)

    def lift_in(measure: str) -> Lift | None:
        return lift(*((column(arm, measure), column(arm, "lists")) for arm in (treated, control)))

    return Experiment(
        share, total(treated), total(control), lift_in("clicks"), lift_in("purchases")
    )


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
