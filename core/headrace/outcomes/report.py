"""Outcomes as they are reported, made from the stored counts."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

import msgspec

from headrace.outcomes.attribution import Given, Row
from headrace.outcomes.experiments import Experiment
from headrace.outcomes.lift import Lift, Sums, Verdict, is_uneven, lift

DAY = 86_400
GENERATIONS_REPORTED = 10
POSITIONS = 50
"""Clicks further down a list count at this position."""
MEASURES = "revenue", "conversion", "clicks"
"""The first that has any events gives a variant's verdict."""
_FEWEST_BUCKETS = 10
_FEWEST_STRAYS, _MOST_STRAY_SHARE = 20, 0.1

STRAYS = "events:stray:0"
"""The row of the events that have a `list` and earn it nothing."""
_CREDITS = "clicks", "purchases", "others"

Counts = defaultdict[str, float]
Key = TypeVar("Key")


class Started(msgspec.Struct, frozen=True):
    experiment: Experiment
    time: int
    """Of its first list, in Unix seconds."""


class Counted(NamedTuple):
    started: Started
    running: bool
    counts: dict[str, float]
    """By `ARM:NAME`, and `last`, the time of its newest list."""
    served: list[int]
    """By arm, the users who got a list."""
    users: int
    """Those who got a list or sent an event."""


class Rates(msgspec.Struct, frozen=True):
    """Lists, and the events that named one of them and an item of it."""

    lists: int
    clicks: int
    purchases: int
    others: int
    clicks_per_list: float
    """Above 1 if lists get several clicks each."""
    purchases_per_list: float
    revenue: float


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


class Measure(msgspec.Struct, frozen=True):
    per_user: float
    lift: Lift | None = None
    verdict: Verdict | None = None
    more_data: float | None = None
    """While it is too early: a guess at how much more is needed, where 1 is as much again."""
    more_days: int | None = None
    """The same at the rate so far, once the experiment is a day old."""


class GroupResult(msgspec.Struct, frozen=True):
    placement: str
    share: float
    users_served: int
    credited: Rates
    revenue: Measure
    conversion: Measure
    clicks: Measure
    judged_by: str
    verdict: Verdict | None
    """None for the control group."""


class ExperimentReport(msgspec.Struct, frozen=True):
    placement: str
    control_share: float
    treated: Rates
    control: Rates
    click_lift: Lift | None
    purchase_lift: Lift | None
    """With `treated` and `click_lift`, a summary of the first variant."""
    groups: list[GroupResult] = []
    """The control group first. Empty for one that was counted by list and not by user."""
    running: bool = False
    first_day: str | None = None
    last_day: str | None = None
    days: float = 0
    users: int = 0
    warnings: list[str] = []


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


class DailyReport(Report, frozen=True):
    days: list[Day]
    """Oldest first, with every day that was asked for."""

    def summary(self) -> Report:
        return Report(*msgspec.structs.astuple(self)[:-1])


def by_row(stored: Mapping[str, str | float]) -> dict[str, Counts]:
    rows: dict[str, Counts] = defaultdict(lambda: defaultdict(float))
    for field, amount in stored.items():
        row, _, measure = field.rpartition(":")
        rows[row][measure] = float(amount)
    return rows


def report(
    totals: dict[str, Counts], days: Mapping[int, dict[Row, Counts]], counted: Iterable[Counted]
) -> DailyReport:
    by_generation: dict[tuple[int, str], Counts] = {}
    buckets: dict[tuple[float, str], list[Counts]] = defaultdict(list)
    for row, counts in totals.items():
        if counts["lists"]:  # Or else no such list was served, or it is yet to be counted.
            kind, name, number = row.split(":")
            if kind == "source":
                by_generation[int(number), name] = counts
            else:
                buckets[float(name), kind].append(counts)
    by_source = _summed((name, counts) for (_, name), counts in by_generation.items())
    newest = sorted({number for number, _ in by_generation}, reverse=True)[:GENERATIONS_REPORTED]
    by_list = (
        _counted_by_list(share, buckets[share, "treated"], buckets[share, "control"])
        for share in sorted({share for share, _ in buckets})
    )
    strays = totals[STRAYS]
    credited = (counts[name] for counts in totals.values() for name in (*_CREDITS, "not_in_list"))
    return DailyReport(
        [SourceRates(*_rates(by_source[source]), source) for source in sorted(by_source)],
        [
            GenerationRates(*_rates(by_generation[number, source]), source, number or None)
            for number in newest
            for source in sorted(by_source)
            if (number, source) in by_generation
        ],
        [*map(_experiment, counted), *by_list],
        _placements(_summed(pair for rows in days.values() for pair in rows.items())),
        any(credited),
        int(strays["not_in_list"]),
        int(strays["unknown_ids"]),
        [Day(_date(day * DAY), _placements(rows)) for day, rows in days.items()],
    )


def _summed(parts: Iterable[tuple[Key, Counts]]) -> dict[Key, Counts]:
    sums: dict[Key, Counts] = defaultdict(lambda: defaultdict(float))
    for key, counts in parts:
        for measure, amount in counts.items():
            sums[key][measure] += amount
    return sums


def _rates(counts: Counts) -> tuple[int, int, int, int, float, float, float]:
    lists, clicks, purchases, others = (int(counts[name]) for name in ("lists", *_CREDITS))
    each, revenue = max(lists, 1), counts["thousandths"] / 1000
    return lists, clicks, purchases, others, clicks / each, purchases / each, revenue


def _placements(rows: Mapping[Row, Counts]) -> list[PlacementRates]:
    def positions(counts: Counts) -> list[int]:
        last = max(map(int, filter(str.isdigit, counts)), default=0)
        return [int(counts.get(str(position), 0)) for position in range(1, last + 1)]

    return [PlacementRates(*_rates(rows[row]), *row, positions(rows[row])) for row in sorted(rows)]


def _experiment(counted: Counted) -> ExperimentReport:
    experiment, first, last = (
        counted.started.experiment,
        counted.started.time,
        counted.counts["last"],
    )
    rows, days, arms = by_row(counted.counts), (last - first) / DAY, experiment.arms

    def sums(arm: int, name: str) -> Sums:
        counts = rows[f"{arm}:{name}"]
        return Sums(arms[arm].share, counts["events"], counts["total"], counts["squares"])

    def measure(arm: int, name: str) -> Measure:
        per_user = sums(arm, name).total / (arms[arm].share * max(counted.users, 1))
        if not arm:
            return Measure(per_user)
        found = lift(sums(arm, name), sums(0, name), len(MEASURES) * (len(arms) - 1))
        if not found or found.verdict() != "too early":
            return Measure(per_user, found, found.verdict() if found else "too early")
        more = max(round(found.more_needed(), 1), 0.1)
        return Measure(
            per_user, found, "too early", more, math.ceil(more * days) if days >= 1 else None
        )

    judged_by = next(
        (name for name in MEASURES if any(sums(arm, name).total for arm in range(len(arms)))),
        MEASURES[-1],
    )
    groups = []
    for arm, variant in enumerate(arms):
        revenue, conversion, clicks = (measure(arm, name) for name in MEASURES)
        who = variant.placement, variant.share, counted.served[arm], Rates(*_rates(rows[str(arm)]))
        verdict = measure(arm, judged_by).verdict
        groups.append(GroupResult(*who, revenue, conversion, clicks, judged_by, verdict))
    control, treated = groups[:2]
    return ExperimentReport(
        experiment.placement,
        control.share,
        treated.credited,
        control.credited,
        treated.clicks.lift,
        treated.conversion.lift,
        groups,
        counted.running,
        _date(first),
        _date(last),
        round(days, 2),
        counted.users,
        list(_warnings(groups, int(rows[""]["crossed"]))),
    )


def _warnings(groups: list[GroupResult], crossed: int) -> Iterator[str]:
    served = [group.users_served for group in groups]
    if is_uneven(served, [group.share for group in groups]):
        found = ", ".join(
            f"{group.placement} has {group.users_served / sum(served):.1%} of the users, "
            f"not {group.share:.1%}"
            for group in groups
        )
        yield f"The split is not the one that was set: {found}. Look for requests that fail."
    rates = [group.credited for group in groups]
    credited = sum(each.clicks + each.purchases + each.others for each in rates)
    if crossed >= max(_FEWEST_STRAYS, _MOST_STRAY_SHARE * credited):
        yield (
            f"{crossed:,} of {credited:,} events named a list of another group than their user's, "
            "which hides a difference. Ask for lists under the id that events have, and cache none."
        )


def _counted_by_list(share: float, *groups: list[Counts]) -> ExperimentReport:
    """From a store's older counts, where each group is some buckets of users."""
    treated, control = (_summed((0, bucket) for bucket in group)[0] for group in groups)

    def sums(group: list[Counts], total: Counts, name: str) -> Sums:
        rate = total[name] / total["lists"]
        squares = sum((bucket[name] - rate * bucket["lists"]) ** 2 for bucket in group)
        return Sums(total["lists"], total[name], total[name], max(squares, total[name]))

    def lift_in(name: str) -> Lift | None:
        if any(sum(each[name] > 0 for each in group) < _FEWEST_BUCKETS for group in groups):
            return None
        return lift(sums(groups[0], treated, name), sums(groups[1], control, name))

    rates = Rates(*_rates(treated)), Rates(*_rates(control))
    return ExperimentReport("for-you", share, *rates, lift_in("clicks"), lift_in("purchases"))


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()
