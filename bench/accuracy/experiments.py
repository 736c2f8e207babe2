"""How often an experiment that is looked at daily gives a false win, and finds a true one.

Users arrive over 60 days and come back at their own rates. Activity, the chance to buy and prices
are log-normal, and what a user spends has a Pareto tail. A win is "better" in any of clicks,
conversion and revenue on any day. "Fixed" is the usual 95% interval, looked at in the same way.
"""

import math
from collections import Counter

import numpy as np

from bench.harness.tables import header, row
from headrace.outcomes.lift import Sums, lift

DAYS = 60
SPLITS = 50
"""Of each simulated population."""
CASES = [
    *((share, 0, tail) for share in (0.5, 0.1, 0.02) for tail in (2.5, 1.2)),
    *((0.5, true_lift, 2.5) for true_lift in (0.1, 0.25, 0.5)),
]
"""The control group's share, the true lift, and the Pareto index of spending."""


def add_options(parser):
    parser.add_argument("--users", type=int, default=20_000)
    parser.add_argument("--runs", type=int, default=1000)


def shoppers(random, users, true_lift, tail):
    """By group and measure, each user's events and total up to each day."""
    arrived = np.arange(DAYS)[:, None] >= random.integers(-DAYS // 2, DAYS, users)
    rate = arrived * random.lognormal(-2.2, 1.1, users)
    buying = 0.02 * random.lognormal(-0.5, 1, users)
    spending = 1 + random.pareto(tail, users)

    def events(factor):
        clicks, purchases = random.poisson(rate * factor), random.poisson(rate * buying * factor)
        revenue = purchases * spending
        revenue[purchases > 0] *= random.lognormal(3, 0.7, np.count_nonzero(purchases))
        return np.cumsum([clicks, purchases, revenue], axis=1)

    def measures(clicks, purchases, revenue):
        bought = np.minimum(purchases, 1)
        return {
            "clicks": (clicks, clicks),
            "conversion": (bought, bought),
            "revenue": (purchases, revenue),
        }

    usual = events(1)
    return measures(*usual + events(true_lift) if true_lift else usual), measures(*usual)


def looks(share, members, events, totals):
    """By split, the group's sums on each day."""
    columns = np.stack([members @ each.T for each in (events, totals, totals**2)], axis=2)
    return [[Sums(share, *day) for day in split] for split in columns.tolist()]


def wins_fixed(ours, theirs):
    if not (ours.total and theirs.total):
        return False
    error = math.sqrt(ours.squares / ours.total**2 + theirs.squares / theirs.total**2)
    return math.log(ours.total / ours.share * theirs.share / theirs.total) > 1.96 * error


def simulate(users, runs, control_share, true_lift, tail):
    """The share of runs in which each thing happened on some day."""
    random, seen = np.random.default_rng(0), Counter()
    for _ in range(runs // SPLITS):
        variant, control = shoppers(random, users, true_lift, tail)
        in_control = (random.random((SPLITS, users)) < control_share).astype(float)
        happened = [set() for _ in range(SPLITS)]
        for name in variant:
            ours = looks(1 - control_share, 1 - in_control, *variant[name])
            theirs = looks(control_share, in_control, *control[name])
            for notes, *days in zip(happened, ours, theirs, strict=True):
                for pair in zip(*days, strict=True):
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
    header("control", "true lift", "Pareto index", *notes)
    for share, true_lift, tail in CASES:
        found = simulate(given.users, given.runs, share, true_lift, tail)
        row(f"{share:.0%}", f"{true_lift:+.0%}", tail, *(f"{found[note]:.1%}" for note in notes))
