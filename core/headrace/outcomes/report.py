"""Outcomes as they are reported, made from the stored counts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import TypeVar

import msgspec

from headrace.outcomes.amounts import Bin, Exchange, absurd_above, read_bins
from headrace.outcomes.attribution import Given, Row
from headrace.outcomes.credit import EVERYTHING
from headrace.outcomes.rates import DAY, Counts, Rates, by_row, date_of, rates
from headrace.outcomes.results import Counted, ExperimentReport, counted_by_list, result

GENERATIONS_REPORTED = 10
_STRAYS = "events:stray:0"
"""Where an earlier version counted the events that have a `list` and earn it nothing."""
_CREDITS = "clicks", "purchases", "others", "not_in_list"

Key = TypeVar("Key")


class SourceRates(Rates, frozen=True):
    source: str


class GenerationRates(SourceRates, frozen=True):
    generation: int | None


class PlacementRates(Rates, frozen=True):
    placement: str
    variant: str
    given: Given
    clicks_by_position: list[int]


class Day(msgspec.Struct, frozen=True):
    day: str
    placements: list[PlacementRates]


class Report(msgspec.Struct, frozen=True):
    sources: list[SourceRates]
    generations: list[GenerationRates]
    """Of the newest generations that served lists, the newest first."""
    experiments: list[ExperimentReport]
    placements: list[PlacementRates]
    """The sums of the days that were asked for."""
    list_ids_seen: bool
    """Whether any event has ever carried a list's id."""
    not_in_list: int
    """Events that named a list that did not have their item."""
    unknown_ids: int
    """Events whose `list` was no id."""
    currency: str
    """That of every `revenue`. Empty if the prices name none."""
    gaps: list[tuple[str, str]]
    """From a backup to its restore: the periods whose counts of lists were lost."""
    recountable_from: str | None
    """Earlier events were counted by an earlier version, or are past retention."""
    users_waiting: int
    """Those whose newest events are yet to be counted. It is 0 unless the workers are very busy."""


class DailyReport(Report, frozen=True):
    days: list[Day]
    """Oldest first, with every day that was asked for."""

    def summary(self) -> Report:
        return Report(*msgspec.structs.astuple(self)[:-1])


def report(
    totals: dict[str, Counts],
    days: Mapping[int, Iterable[tuple[Row, Counts]]],
    counted: Sequence[Counted],
    exchange: Exchange,
    gaps: Iterable[tuple[int, int]],
    since: int,
    waiting: int,
    now: float,
) -> DailyReport:
    """`gaps` and `since` are in Unix microseconds, and `now` in seconds."""
    exchange = _completed(exchange, totals, counted)
    by_day = {day: _summed(days[day]) for day in days}
    by_generation: dict[tuple[int, str], Counts] = {}
    buckets: dict[tuple[float, str], list[Counts]] = defaultdict(list)
    for row, counts in totals.items():
        kind, _, rest = row.partition(":")
        name, _, number = rest.partition(":")
        if kind == "source":
            by_generation[int(number), name] = counts
        elif counts["lists"]:
            buckets[float(name), kind].append(counts)
    by_generation = _served(by_generation)
    by_source = _summed((name, counts) for (_, name), counts in by_generation.items())
    newest = sorted({number for number, _ in by_generation}, reverse=True)[:GENERATIONS_REPORTED]
    by_list = (
        counted_by_list(share, exchange, buckets[share, "treated"], buckets[share, "control"])
        for share in sorted({share for share, _ in buckets})
    )
    strays = by_row(totals[EVERYTHING], totals[_STRAYS])[""]
    credited = (counts[name] for counts in totals.values() for name in _CREDITS)
    return DailyReport(
        [rates(SourceRates, by_source[source], exchange, source) for source in sorted(by_source)],
        [
            rates(GenerationRates, by_generation[number, source], exchange, source, number or None)
            for number in newest
            for source in sorted(by_source)
            if (number, source) in by_generation
        ],
        [*(result(each, exchange, now) for each in counted), *by_list],
        _placements(_summed(pair for rows in by_day.values() for pair in rows.items()), exchange),
        any(credited),
        int(strays["not_in_list"]),
        int(strays["unknown_ids"]),
        exchange.currency,
        [(_moment(start), _moment(end)) for start, end in gaps],
        _moment(since) if since else None,
        waiting,
        [Day(date_of(day * DAY), _placements(rows, exchange)) for day, rows in by_day.items()],
    )


def _served(rows: dict[tuple[int, str], Counts]) -> dict[tuple[int, str], Counts]:
    """Leaves out the generations and sources that are made up, or are yet to be counted.

    An earlier generation's lists may have no count, if Redis went back. What they earned stays.
    """
    counted = [key for key, counts in rows.items() if counts["lists"]]
    newest, sources = max(counted, default=(0,))[0], {source for _, source in counted}
    return {key: rows[key] for key in rows if key[0] <= newest and key[1] in sources}


def _completed(
    exchange: Exchange, totals: dict[str, Counts], counted: Sequence[Counted]
) -> Exchange:
    """Unless the site names its currency, it is the one with the most purchases and buyers."""
    purchases, uses = defaultdict[str, list[Bin]](list), Counter[str]()
    for currency, each in read_bins(totals[EVERYTHING], "revenue"):
        purchases[currency].append(each)
        uses[currency] += int(each.members)
    for counts in (row for each in counted for row in each.rows.values()):
        for currency, each in read_bins(counts, "spent"):
            uses[currency] += int(each.members)
    if not exchange.currency:
        exchange = Exchange(max(sorted(uses), key=uses.__getitem__, default=""), {})
    return exchange._replace(absurd={name: absurd_above(bins) for name, bins in purchases.items()})


def _summed(parts: Iterable[tuple[Key, Counts]]) -> dict[Key, Counts]:
    sums: dict[Key, Counts] = defaultdict(lambda: defaultdict(float))
    for key, counts in parts:
        for measure, amount in counts.items():
            sums[key][measure] += amount
    return sums


def _placements(rows: Mapping[Row, Counts], exchange: Exchange) -> list[PlacementRates]:
    def placement(row: Row) -> PlacementRates:
        last = max(map(int, filter(str.isdigit, rows[row])), default=0)
        clicks = [int(rows[row].get(str(position), 0)) for position in range(1, last + 1)]
        return rates(PlacementRates, rows[row], exchange, *row, clicks)

    return list(map(placement, sorted(rows)))


def _moment(microseconds: int) -> str:
    return datetime.fromtimestamp(microseconds // 1_000_000, UTC).isoformat()
