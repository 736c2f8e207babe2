"""What some lists have earned, from the stored counts."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec

from headrace.outcomes.amounts import Exchange, read_bins

DAY = 86_400

Counts = defaultdict[str, float]


class Rates(msgspec.Struct, frozen=True):
    """Lists, and the events that were credited to them."""

    lists: int
    clicks: int
    purchases: int
    others: int
    clicks_per_list: float
    """Above 1 if lists get several clicks each."""
    purchases_per_list: float
    revenue: float
    """Less refunds, in the report's currency. It leaves out what has no rate of exchange."""
    revenue_by_currency: dict[str, float]
    refunded: float
    set_apart: int
    set_apart_revenue: float
    """Purchases of an absurd size, which `revenue` leaves out."""
    in_gap: int
    """Clicks and purchases whose lists a restore lost. The means per list leave them out."""


Labelled = TypeVar("Labelled", bound=Rates)


def by_row(*stored: Mapping[str, str | float]) -> dict[str, Counts]:
    """Sums counts that are stored by `ROW:MEASURE`."""
    rows: dict[str, Counts] = defaultdict(lambda: defaultdict(float))
    for each in stored:
        for field, amount in each.items():
            row, _, measure = field.rpartition(":")
            rows[row][measure] += float(amount)
    return rows


def rates(kind: type[Labelled], counts: Counts, exchange: Exchange, *labels: Any) -> Labelled:
    """`labels` are the fields that `kind` adds to `Rates`."""
    names = "lists", "clicks", "purchases", "others", "gap_clicks", "gap_purchases"
    lists, clicks, purchases, others, gap_clicks, gap_purchases = (int(counts[n]) for n in names)
    rate, earned = exchange.rate, defaultdict[str, float](float)
    earned[""] = counts["thousandths"]  # As an earlier version counted revenue.
    apart = apart_revenue = 0.0
    for currency, each in read_bins(counts, "revenue"):
        if each.size > exchange.absurd.get(currency, each.size):
            apart, apart_revenue = apart + each.members, apart_revenue + each.total * rate(currency)
        else:
            earned[currency] += each.total
    refunds = (field for field in counts if field.startswith("refunded/"))
    refunded = sum(counts[field] * rate(field.removeprefix("refunded/")) for field in refunds)
    return kind(
        *(lists, clicks, purchases, others),
        (clicks - gap_clicks) / max(lists, 1),
        (purchases - gap_purchases) / max(lists, 1),
        round(sum(total * rate(currency) for currency, total in earned.items())) / 1000,
        {currency: total / 1000 for currency, total in sorted(earned.items()) if total},
        round(refunded) / 1000,
        int(apart),
        round(apart_revenue) / 1000,
        gap_clicks + gap_purchases,
        *labels,
    )


def date_of(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()
