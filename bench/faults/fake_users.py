"""How far fake users' events reach into other users' lists.

They follow the log's last event. Their reach is the share of the 1,000 most recent users whose
list then holds a pushed item that it did not hold before.
"""

from pathlib import Path

import numpy as np
import polars as pl

from bench.harness.logs import add_log, frame_of
from bench.harness.tables import header, row
from headrace import Settings
from headrace.data.catalog import Catalog
from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.engine import Engine
from headrace.events.catalogs.files import read_listings
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories
from headrace.training.recipe import fit

USERS, PUSHED = 1000, 10
CROWDS = 3, 10, 50
ARRIVAL, DAY_IN_MS = 2**60, 86_400_000


class Site:
    def __init__(self, log, catalog):
        self.log, self.catalog, self.settings = log, catalog, Settings()
        self.now, stored = log["timestamp"][-1], self._stored(log)
        self.engine = fit(*stored.everything(), self.settings, catalog)
        users = log["user"].reverse().unique(maintain_order=True)[:USERS]
        self.histories = stored.read(users.to_list())
        self.clean = self._lists(self.engine)
        counts = log.tail(len(log) // 10)["item"].value_counts()
        self.popular = counts.sort("count", "item", descending=True)["item"].to_list()

    def reach(self, visits, pushed, refit=False, past=False):
        pairs = zip(self._lists(self._after(visits, refit, past)), self.clean, strict=True)
        return f"{np.mean([bool((new - old) & set(pushed)) for new, old in pairs]):.1%}"

    def _stored(self, log):
        histories = MemoryHistories()
        histories.append(to_events(log, self.settings), ARRIVAL)
        return histories

    def _lists(self, engine):
        lists = engine.recommend(self.histories, Query(10), self.now * 1000)
        return [{entry.item for entry in lists.entries(user)} for user in range(len(lists))]

    def _after(self, visits, refit, past):
        """With `past`, each fake user met three popular items a day before."""
        rows = [(f"fake-{user}", item) for user, items in enumerate(visits) for item in items]
        fake = pl.DataFrame(rows, ["user", "item"], orient="row").with_columns(
            timestamp=self.now + pl.int_range(len(rows)), event=pl.lit("purchase")
        )
        if past:
            earlier = fake.with_columns(pl.col("timestamp") - DAY_IN_MS)
            parts = [earlier.with_columns(item=pl.lit(item)) for item in self.popular[:3]]
            fake = pl.concat([*parts, fake])
        if refit:
            stored = self._stored(pl.concat([self.log, fake]))
            return fit(*stored.everything(), self.settings, self.catalog)
        engine = Engine.from_state(self.engine.state(), self.settings)
        engine.use_catalog(self.catalog)
        events = to_events(fake, self.settings)
        histories = MemoryHistories().append(events, ARRIVAL)
        engine.learn(Updates.of(histories, events.names, self.settings))
        return engine


def add_options(parser):
    add_log(parser)
    parser.add_argument("--catalog", type=Path)
    parser.add_argument("--refit", action="store_true", help="refit after the fake users too")


def run(given):
    catalog = Catalog()
    if given.catalog:
        catalog.update(edit.onto(None) for edit in read_listings(given.catalog, Settings())[0])
    site = Site(frame_of(given.log).drop("value"), catalog)
    middle, top = len(site.popular) // 2, site.popular[:300]
    targets = {
        "invented": [f"junk-{number}" for number in range(PUSHED)],
        "rare": site.popular[middle : middle + PUSHED],
    }
    if len(site.popular) >= 100 + PUSHED:
        targets["100th most popular"] = site.popular[100 : 100 + PUSHED]

    header("two users push ten items", "reach", "after a refit")
    for name, pushed in targets.items():
        woven = [item for at, real in enumerate(top) for item in (real, pushed[at % len(pushed)])]
        visits = {"once": pushed, "50 times": pushed * 50, "between popular items": woven}
        for how, visit in visits.items():
            refitted = site.reach([visit] * 2, pushed, refit=True) if given.refit else ""
            row(f"{name}, {how}", site.reach([visit] * 2, pushed), refitted)
    header("one item", *(f"{users} users" for users in CROWDS))
    ways = {"": {}, ", with a past": {"past": True}}
    if given.refit:
        ways[", after a refit"] = {"refit": True}
    for name, (item, *_) in targets.items():
        for how, way in ways.items():
            row(name + how, *(site.reach([[item]] * users, [item], **way) for users in CROWDS))
