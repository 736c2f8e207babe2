"""Amounts in several currencies, kept in bins by size so that outliers can be found later."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

BINS_A_DOUBLING = 3


class Bin(NamedTuple):
    """Amounts of about the same size."""

    size: float
    members: float
    total: float


def bin_field(name: str, currency: str, amount: int) -> dict[str, int]:
    """The measures that count `amount` in its bin."""
    if amount <= 0:
        return {}
    field = f"{name}/{currency}/{int(BINS_A_DOUBLING * math.log2(amount))}"
    return {field: amount, f"count-{field}": 1}


def read_bins(counts: Mapping[str, float], name: str) -> Iterator[tuple[str, Bin]]:
    """Each with its currency."""
    for field, total in counts.items():
        if field.startswith(name + "/"):
            _, currency, place = field.split("/")
            members = counts.get(f"count-{field}", 0)
            low, high = (2 ** ((int(place) + step) / BINS_A_DOUBLING) for step in (0, 1))
            # Retention can leave a bin with a total that its members do not explain.
            yield currency, Bin(min(max(total / (members or 1), low), high), members, total)


def size_below(bins: Iterable[Bin], share: float) -> float:
    """The largest amount once this share of the largest is left out, and always at least one."""
    ordered = sorted(bins, reverse=True)
    passed, left_out = 0.0, max(share * sum(each.members for each in ordered), 1)
    for each in ordered:
        if (passed := passed + each.members) > left_out:
            return each.size
    return math.inf


def cap_of(bins: list[Bin]) -> float:
    """The most that one user counts for: the 99th percentile, or five times the median."""
    return max(size_below(bins, 0.01), 5 * size_below(bins, 0.5))


def absurd_above(bins: list[Bin]) -> float:
    """No real purchase is this much larger than nine in ten of a site's others."""
    return 200 * size_below(bins, 0.1)


def capped(bins: Iterable[Bin], cap: float) -> list[Bin]:
    return [
        Bin(cap, each.members, cap * each.members) if each.size > cap else each for each in bins
    ]


class Exchange(NamedTuple):
    currency: str
    """The one in which revenue is reported; empty for amounts that name none."""
    rates: Mapping[str, float]
    """What one unit of each other currency is worth in it."""
    absurd: Mapping[str, float] = {}
    """By currency, the size in thousandths above which a purchase is set apart."""

    def rate(self, currency: str) -> float:
        """0 for a currency that cannot be converted, and so is never added."""
        return 1 if currency == self.currency else self.rates.get(currency, 0)

    def converted(self, bins: Iterable[tuple[str, Bin]]) -> list[Bin]:
        """From thousandths of each currency to units of this one."""
        rated = ((self.rate(currency) / 1000, each) for currency, each in bins)
        return [Bin(b.size * rate, b.members, b.total * rate) for rate, b in rated if rate]
