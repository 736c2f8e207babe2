"""How often an experiment that is looked at daily gives a false win, and finds a true one.

Users arrive over 60 days and come back at their own rates. Activity, the chance to buy and prices
are log-normal, and what a user spends has a Pareto tail. A tenth of the purchases are refunded
a week later, and one user's order has a barcode as its price. A win is "better" in any of clicks,
conversion and revenue on any day. "Fixed" is the usual 95% interval, looked at in the same way.
"""

import math
from collections import Counter

import numpy as np
from scipy.sparse import csr_array

from bench.harness.tables import header, row
from headrace.outcomes.amounts import BINS_A_DOUBLING, Bin, cap_of, capped
from headrace.outcomes.lift import lift
from headrace.outcomes.results import sums_of

DAYS = 60
REFUNDED, REFUND_DAYS, BARCODE = 0.1, 7, 4006381333931
SPLITS = 50
"""Of each simulated population."""
CASES = [
    *((share, 0, tail, True) for share in (0.5, 0.1, 0.02) for tail in (2.5, 1.2)),
    *((0.5, true_lift, 2.5, True) for true_lift in (0.1, 0.25, 0.5)),
    (0.5, 0.25, 2.5, False),
]
"""The control group's share, the true lift, the Pareto index of spending, and the absurd order."""


def add_options(parser):
    parser.add_argument("--users", type=int, default=20_000)
    parser.add_argument("--runs", type=int, default=500)


def shoppers(random, users, true_lift, tail, absurd):
    """By group and measure, each user's total up to each day."""
    arrived = np.arange(DAYS)[:, None] >= random.integers(-DAYS // 2, DAYS, users)
    rate = arrived * random.lognormal(-2.2, 1.1, users)
    buying = 0.02 * random.lognormal(-0.5, 1, users)
    spending = 1 + random.pareto(tail, users)

    def events(factor):
        clicks, purchases = random.poisson(rate * factor), random.poisson(rate * buying * factor)
        revenue = purchases * spending
        revenue[purchases > 0] *= random.lognormal(3, 0.7, np.count_nonzero(purchases))
        daily, refunded = (
            np.array([clicks, purchases, revenue]),
            random.random(rate.shape) < REFUNDED,
        )
        daily[1:, REFUND_DAYS:] -= (daily[1:] * refunded)[:, :-REFUND_DAYS]
        return daily.cumsum(axis=1).round(3)

    def measures(clicks, purchases, revenue):
        return {"clicks": clicks, "conversion": np.minimum(purchases, 1), "revenue": revenue}

    usual, day = events(1), random.integers(DAYS // 2)
    if absurd:
        usual[1:, day:, 0] += np.array([[1], [BARCODE]])
    return measures(*usual + events(true_lift) if true_lift else usual), measures(*usual)


def looks(members, totals):
    """By split and day, the group's bins, as a store has them."""
    day, user = np.nonzero(totals > 0)
    amounts = totals[day, user]
    _, place = np.unique(
        (BINS_A_DOUBLING * np.log2(1000 * amounts)).astype(int), return_inverse=True
    )
    width = place.max() + 1

    def summed(values):
        by_bin = csr_array((values, (day * width + place, user)), (DAYS * width, totals.shape[1]))
        return (by_bin @ members.T).T.reshape(SPLITS, DAYS, width).tolist()

    for split in zip(summed(np.ones(len(user))), summed(amounts), strict=True):
        days = (zip(*each, strict=True) for each in zip(*split, strict=True))
        yield [[Bin(total / n, n, total) for n, total in bins if n] for bins in days]


def wins_fixed(ours, theirs):
    if not (ours.total and theirs.total):
        return False
    error = math.sqrt(ours.squares / ours.total**2 + theirs.squares / theirs.total**2)
    return math.log(ours.total / ours.share * theirs.share / theirs.total) > 1.96 * error


def simulate(users, runs, control_share, true_lift, tail, absurd):
    """The share of runs in which each thing happened on some day."""
    random, seen = np.random.default_rng(0), Counter()
    for _ in range(runs // SPLITS):
        variant, control = shoppers(random, users, true_lift, tail, absurd)
        in_control = (random.random((SPLITS, users)) < control_share).astype(float)
        happened = [set() for _ in range(SPLITS)]
        for name in variant:
            ours = looks(1 - in_control, variant[name])
            theirs = looks(in_control, control[name])
            for notes, *days in zip(happened, ours, theirs, strict=True):
                for both in zip(*days, strict=True):
                    cap = cap_of(both[0] + both[1]) if name == "revenue" else math.inf
                    shares = 1 - control_share, control_share
                    pair = list(map(sums_of, shares, (capped(bins, cap) for bins in both)))
                    found = lift(*pair, comparisons=len(variant))
                    if found and found.verdict() == "better":
                        notes |= {"win", name}
                    if found and found.verdict() == "worse":
                        notes.add("loss")
                    if wins_fixed(*pair):
                        notes.add("fixed")
        seen.update(note for notes in happened for note in notes)
    return Counter({note: count / (runs // SPLITS * SPLITS) for note, count in seen.items()})


def run(given):
    notes = "win", "loss", "clicks", "conversion", "revenue", "fixed"
    header("control", "true lift", "Pareto index", "absurd order", *notes)
    for share, true_lift, tail, absurd in CASES:
        found = simulate(given.users, given.runs, share, true_lift, tail, absurd)
        case = f"{share:.0%}", f"{true_lift:+.0%}", tail, "yes" if absurd else "no"
        row(*case, *(f"{found[note]:.1%}" for note in notes))
