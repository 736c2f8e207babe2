"""How much better than the control group the other users' lists did."""

import math

import msgspec
import numpy as np

from headrace.arrays import Longs

FEWEST_BUCKETS = 10
"""An arm whose events come from fewer buckets of users says too little of its own spread."""


class Lift(msgspec.Struct, frozen=True):
    """0.25 is a quarter more events a list than in the control group."""

    estimate: float
    low: float
    high: float
    """The 95% interval."""


def lift(treated: tuple[Longs, Longs], control: tuple[Longs, Longs]) -> Lift | None:
    """Each arm is its events and its lists, by bucket of users. None if there are too few.

    One user's lists are alike, so the interval treats buckets as the independent units: a
    jackknife of each arm's log rate, and Student's t with Welch's degrees of freedom.
    """
    arms = treated, control
    if any(np.count_nonzero(events * lists) < FEWEST_BUCKETS for events, lists in arms):
        return None
    from scipy.special import stdtrit  # Here, so that `status` waits for scipy only if it must.

    rates, variances, freedoms = np.array([_log_rate(*arm) for arm in arms]).T
    centre, variance, margin = rates[0] - rates[1], variances.sum(), 0.0
    if variance:
        freedom = variance**2 / (variances**2 / freedoms).sum()
        margin = stdtrit(freedom, 0.975) * math.sqrt(variance)
    return Lift(*map(math.expm1, (centre, centre - margin, centre + margin)))


def _log_rate(events: Longs, lists: Longs) -> tuple[float, float, int]:
    """Its value, its variance and the variance's degrees of freedom."""
    used = events + lists > 0
    all_events, all_lists, freedom = events.sum(), lists.sum(), int(used.sum()) - 1
    without_each = np.log((all_events - events[used]) / (all_lists - lists[used]))
    return math.log(all_events / all_lists), freedom * float(without_each.var()), freedom
