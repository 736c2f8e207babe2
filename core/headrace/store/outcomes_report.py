"""The fields of the outcomes hash, and the report that they add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from headrace.arrays import Longs
from headrace.attribution import BUCKETS, Origin
from headrace.lift import Lift, lift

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
