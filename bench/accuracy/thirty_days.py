"""Coverage over 30 days in which users click only what they are shown.

The shop is that of `exploration`, and the figures come from the monitoring's own survey.
"""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.accuracy.exploration import NEW_A_ROUND, ROUNDS, START, K, Shop
from bench.harness.tables import header, row
from headrace import Settings
from headrace.data.histories import SECOND
from headrace.store.samples import DriftReference, Window
from headrace_stream.monitoring.coverage import survey
from headrace_stream.monitoring.item_stats import ItemStats

DAYS, ROUNDS_A_DAY, DAYS_A_REFIT = 30, 4, 3
NEW_A_DAY = NEW_A_ROUND * ROUNDS // DAYS
VARIANTS = {
    "the defaults": {},
    "seen items allowed": {"repeats": True},
    "no exploration": {"explore_share": 0},
    "neither": {"explore_share": 0, "repeats": True},
}


def live(settings, seed):
    """Each day's figures. The window is that day's lists."""
    shop, reference = Shop(settings, seed), DriftReference()
    for day in range(DAYS):
        if day % DAYS_A_REFIT == 0:
            shop.refit()
        shop.add_items(NEW_A_DAY)
        listed, clicked = [], []
        for round_ in range(ROUNDS_A_DAY):
            shop.now = int(START + 86_400 * (1 + day + round_ / ROUNDS_A_DAY)) * SECOND
            lists, updates = shop.visit()
            listed.append(shop.engine.items.keys[lists.rows.ravel()])
            clicked.append(updates.columns.item)
        listed, clicked = np.concatenate(listed), np.concatenate(clicked)
        size, item_stats = len(listed) // K, ItemStats.of(shop.engine, shop.now)
        for hour in range(0, 24, 6):  # One survey stands for six hours at most.
            window, now = Window(size, 0, listed, clicked), 86_400 * day + 3600 * hour
            figures, reference = survey(window, size, item_stats, reference, now)
        yield {
            "share of the catalogue listed": figures["listed_items"] / figures["listable_items"],
            "coverage_drift": figures["coverage_drift"],
            "catalog_coverage_ratio": figures["catalog_coverage_ratio"],
            "coverage_gini": figures["coverage_gini"],
            "clicks a list": len(clicked) / size,
        }


def draw(runs, path):
    page = Figure((9, 3.4), layout="constrained")
    names = "share of the catalogue listed", "coverage_drift"
    for axes, name in zip(page.subplots(1, 2), names, strict=True):
        for variant, seeds in runs.items():
            values = np.array([[day[name] for day in days] for days in seeds])
            axes.plot(range(1, DAYS + 1), values.mean(0), label=variant)
            axes.fill_between(range(1, DAYS + 1), values.min(0), values.max(0), alpha=0.2)
        axes.set(xlabel="day", title=name)
        axes.spines[["top", "right"]].set_visible(False)
    page.axes[0].set_ylim(0)
    page.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(runs))
    with rc_context({"svg.hashsalt": "headrace", "svg.fonttype": "none"}):
        page.savefig(path, metadata={"Date": None})


def add_options(parser):
    parser.add_argument("picture", nargs="?", type=Path, help="where to draw it, as SVG")
    parser.add_argument("--seeds", type=int, default=2)


def run(given):
    runs = {
        variant: [list(live(Settings(**changes), seed)) for seed in range(given.seeds)]
        for variant, changes in VARIANTS.items()
    }
    names = list(runs["neither"][0][0])
    header(f"day 1 → day {DAYS}", *names, "lowest drift")
    for variant, seeds in runs.items():
        means = np.array([[list(day.values()) for day in days] for days in seeds]).mean(0)
        cells = [f"{first:.2f} → {last:.2f}" for first, last in means[[0, -1]].T]
        lowest = means[:, names.index("coverage_drift")].min()
        row(variant, *cells, f"{lowest:.2f}")
    if given.picture:
        draw(runs, given.picture)
