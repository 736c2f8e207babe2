"""How much more a variant's users did than the control group's, and whether that is chance.

The interval is a confidence sequence: it holds at every look at once. Its boundary is the normal
mixture of Robbins, as in Howard, Ramdas, McAuliffe and Sekhon, "Time-uniform, nonparametric,
nonasymptotic confidence sequences" (2021), with the variance estimated from users' totals.

That boundary is for sums of independent steps, whereas users come back. But their totals only
grow, which makes successive looks more alike than the boundary allows for, and so safer.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

RISK = 0.05
"""That any of an experiment's intervals ever misses."""
NEGLIGIBLE = 0.05
"""A lift that is surely smaller than this, either way, is no difference."""
_SCALE = 200
"""The boundary is at its tightest at about ten times this many users with an event each."""
_COUNT_ERROR = 0.0081
"""The standard error of a count of distinct users, which is a HyperLogLog's."""

Verdict = Literal["better", "worse", "no difference", "too early"]


class Sums(NamedTuple):
    """One measure in one group."""

    share: float
    events: float
    total: float
    squares: float
    """The sum of the squares of each user's total."""


class Lift(msgspec.Struct, frozen=True):
    """0.25 is a quarter more than in the control group."""

    estimate: float
    low: float
    high: float

    def verdict(self) -> Verdict:
        if self.low > 0 or self.high < 0:
            return "better" if self.low > 0 else "worse"
        return "no difference" if max(-self.low, self.high) < NEGLIGIBLE else "too early"

    def more_needed(self) -> float:
        """Until a verdict, as a multiple of the data so far, if the estimate stays where it is."""
        centre = math.log1p(self.estimate)
        enough = max(abs(centre), math.log1p(NEGLIGIBLE) - abs(centre))
        return max(((math.log1p(self.high) - centre) / enough) ** 2 - 1, 0)


def lift(variant: Sums, control: Sums, comparisons: int = 1) -> Lift | None:
    """`comparisons` share the risk. None while neither group has anything."""
    if (both := variant.total + control.total) <= 0:
        return None
    step = both / (variant.events + control.events)
    # A group with nothing is given one usual event, so that a ratio exists.
    ours, theirs = (
        group if group.total > 0 else Sums(group.share, 1, step, step**2)
        for group in (variant, control)
    )
    squares = ours.squares + theirs.squares
    # A small group that has yet to meet a big spender understates its own variance, and the
    # pooled one understates that of a small group that has met one.
    apart = ours.squares / ours.total**2 + theirs.squares / theirs.total**2
    pooled = squares / both**2 * (ours.share + theirs.share) ** 2 / (ours.share * theirs.share)
    margin = _boundary(squares / step**2, RISK / comparisons) * math.sqrt(max(apart, pooled))
    centre = math.log(ours.total / ours.share) - math.log(theirs.total / theirs.share)
    bounds = centre, centre - margin, centre + margin
    return Lift(*(math.expm1(min(max(bound, -30), 30)) for bound in bounds))


def is_uneven(users: Sequence[int], shares: Sequence[float]) -> bool:
    """Whether the groups' sizes are further from their shares than chance would ever take them."""
    everyone = sum(users)
    for count, share in zip(users, shares, strict=True) if everyone else ():
        spread = share * (1 - share)
        variance = everyone * spread + 2 * (_COUNT_ERROR * everyone * spread) ** 2
        limit = _boundary(everyone * spread, 0.001) * math.sqrt(variance) if spread else math.inf
        if abs(count - share * everyone) > limit:
            return True
    return False


def _boundary(variance: float, risk: float) -> float:
    """In standard deviations: what a sum of this variance has at most `risk` of ever passing."""
    return math.sqrt((1 + _SCALE / variance) * math.log((1 + variance / _SCALE) / risk**2))
