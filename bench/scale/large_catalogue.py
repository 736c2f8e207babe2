"""Lists from a million items, by the exact scan and by the index.

The engine comes from a whole refit, at default settings, of a generated log in which every item
has events. `--keep` saves it, and loads it instead of fitting if the file is there. Recall is
measured on other queries than the refit's. Exits with 1 if the lists that would be served miss
2,000 a second or a recall@20 of 0.98.
"""

from pathlib import Path

import numpy as np

from bench.harness.measure import require, timed
from bench.harness.tables import header, row
from headrace import Settings
from headrace.arrays import name_key
from headrace.data.histories import Histories
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.kernels.jit import cores
from headrace.training import ann as indexing
from headrace.training.recipe import fit
from headrace.training.timeline import LocalTimeline

AISLE, AISLES_IN_DEPARTMENT = 5000, 5
EVENTS_PER_ITEM, EVENTS_PER_USER = 10, 20
START, SECOND, MONTH = 1_700_000_000, 10**6, 30 * 86_400
BATCH, ROUNDS, LEAST_RATE = 1000, 5, 2000


def generate(items, skew):
    """Each event's user and item, by user.

    Items stand in aisles, and aisles in departments. A user favours two aisles, strays into the
    rest of their departments, and sometimes anywhere. Popularity in an aisle is rank^-skew.
    """
    random, aisles, events = np.random.default_rng(0), items // AISLE, items * EVENTS_PER_ITEM
    users = events // EVENTS_PER_USER

    def draw(weights, count):
        return random.permutation(
            np.repeat(np.arange(len(weights)), random.multinomial(count, weights / weights.sum()))
        )

    crowds = random.lognormal(0, 0.5, aisles)
    favourites = draw(crowds, 2 * users).reshape(users, 2)
    user = np.sort(draw(random.lognormal(0, 1, users), events))
    aisle, whim = favourites[user, random.integers(2, size=events)], random.random(events)
    door = aisle - aisle % AISLES_IN_DEPARTMENT
    nearby = (door + random.integers(AISLES_IN_DEPARTMENT, size=events)) % aisles
    aisle = np.where(whim < 0.1, draw(crowds, events), np.where(whim < 0.4, nearby, aisle))
    item = aisle * AISLE + draw(np.arange(1.0, AISLE + 1) ** -skew, events)
    # Some of each aisle's events go round its items, so that none is left out.
    order = random.permutation(events)
    order = order[np.argsort(aisle[order].astype(np.uint16), kind="stable")]
    turn = np.arange(events) - np.searchsorted(aisle[order], aisle[order])
    item[order[turn < AISLE]] = (aisle[order] * AISLE + turn)[turn < AISLE]
    return user, item


def as_histories(user, item):
    """Each user's events are a minute apart, from some time in a month."""
    keys = np.array([name_key(str(number)) for number in range(item.max() + 1)], np.uint64)
    offsets = np.searchsorted(user, np.arange(user[-1] + 2))
    arsearches = np.random.default_rng(1).integers(START, START + MONTH, len(offsets))
    times = (arsearches[user] + 60 * (np.arange(len(user)) - offsets[user])) * SECOND
    kinds = np.full(len(user), name_key("click"), np.uint64)
    values, fresh = np.full(len(user), np.nan), np.zeros(len(user), np.bool_)
    names = {key: str(number) for number, key in enumerate(keys.tolist())}
    return Histories(offsets, keys[item], kinds, times, values, fresh), names


def batch_of(histories, random):
    """The histories of `BATCH` random events, each up to its event."""
    events = random.integers(len(histories.item), size=BATCH)
    starts = histories.offsets[np.searchsorted(histories.offsets, events, "right") - 1]
    rows = np.concatenate(list(map(np.arange, starts, events + 1)))
    columns = histories.item, histories.kind, histories.time, histories.value, histories.fresh
    return Histories(np.cumsum([0, *(events + 1 - starts)]), *(each[rows] for each in columns))


def fitted(histories, names, keep):
    if keep and keep.exists():
        return Engine.from_state(dict(np.load(keep)), Settings())
    engine, seconds = timed(fit, histories, names, Settings())
    print(f"refit: {seconds:.0f} s")
    if keep:
        np.savez(keep, **engine.state())
    return engine


def race(engine, searches, histories):
    """Each search's median lists a second. They take turns, on the same batches."""
    random, now = np.random.default_rng(2), int(histories.time.max())
    rates, lists = {name: [] for name in searches}, {}
    for _ in range(1 + ROUNDS):
        batch = batch_of(histories, random)
        for name, index in searches.items():
            engine.signals.factors.search_with(index)
            lists[name], seconds = timed(engine.recommend, batch, Query(20), now)
            rates[name].append(BATCH / seconds)
    header("search", "lists a second", "range", "share of the exact lists' items")
    for name, (_, *warm) in rates.items():
        shared = np.mean(list(map(np.isin, lists["exact"].rows, lists[name].rows)))
        row(
            name,
            f"{np.median(warm):,.0f}",
            f"{min(warm):,.0f} to {max(warm):,.0f}",
            f"{shared:.4f}",
        )
    return {name: np.median(each[1:]) for name, each in rates.items()}


def add_options(parser):
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--skew", type=float, default=0)
    parser.add_argument("--keep", type=Path)


def run(given):
    histories, names = as_histories(*generate(given.items, given.skew))
    engine = fitted(histories, names, given.keep)
    print(f"{engine.fitted_items:,} items, {len(histories.item):,} events, {cores()} cores")
    timeline = LocalTimeline(engine, histories, names)
    timeline.position = len(timeline)
    queries = indexing.recent_queries(timeline, np.random.default_rng(3))
    exact = [indexing.nearest(timeline, query) for query in queries]
    print(
        f"the exact scan reads {indexing.scan_depths(timeline, queries, exact).mean():,.0f} items"
    )

    index, seconds = timed(indexing.index_for, timeline)
    searches, recall = {"exact": None}, 1.0
    if index:
        searches["index"], recall = index, indexing.recall(timeline, index, queries, exact)
        print(
            f"index: {len(index):,} items, {index.probes} of {index.cells:,} cells, "
            f"{len(index.to_bytes()) / 1e6:.0f} MB, built and measured in {seconds:.1f} s\n"
            f"recall@20: {recall:.4f} ({index.recall:.4f} at the build)"
        )
    else:
        print(f"no index, decided in {seconds:.1f} s")
    rate = race(engine, searches, histories)["index" if index else "exact"]
    require(recall >= indexing.LEAST_RECALL, "the index misses too much")
    require(rate >= LEAST_RATE, f"it makes under {LEAST_RATE:,} lists a second")
