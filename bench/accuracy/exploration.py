"""What exploration costs and gains, in a closed loop.

After a start on the old items, users click only what their lists show. Each item has a topic,
which the catalogue tells, and an appeal, which only clicks do.
"""

import numpy as np
import polars as pl

from bench.harness.tables import header, row
from headrace import Listing, Settings
from headrace.data.catalog import Catalog
from headrace.data.histories import SECOND
from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories
from headrace.training.recipe import fit

SHARES = 0, 0.02, 0.05, 0.1, 0.2
USERS, VISITORS, TOPICS, K = 2000, 300, 10, 10
OLD_ITEMS, NEW_A_ROUND, ROUNDS, ROUNDS_A_REFIT = 1000, 20, 24, 12
START = 1_700_000_000


class Shop:
    def __init__(self, settings, seed):
        self.random, self.settings = np.random.default_rng(seed), settings
        items = OLD_ITEMS + NEW_A_ROUND * ROUNDS
        self.topic, self.appeal = (
            self.random.integers(TOPICS, size=items),
            self.random.beta(1, 6, items),
        )
        self.liked = self.random.integers(TOPICS, size=USERS)
        self.store, self.catalog, self.now = MemoryHistories(), Catalog(), START * SECOND
        self.add_items(OLD_ITEMS)
        self.click(np.arange(USERS).repeat(60), self.random.integers(OLD_ITEMS, size=USERS * 60))

    def add_items(self, count):
        new = range(len(self.catalog), len(self.catalog) + count)
        self.catalog.update(Listing(str(n), categories=(str(self.topic[n]),)) for n in new)

    def click(self, users, items):
        """Stores the clicks on what was shown, and returns their updates."""
        chance = self.appeal[items] * np.where(self.topic[items] == self.liked[users], 1, 0.1)
        clicked = self.random.permutation(np.flatnonzero(self.random.random(len(items)) < chance))
        times = self.now // SECOND + np.arange(len(clicked))
        self.now += (len(clicked) + 3600) * SECOND
        frame = pl.DataFrame({"user": users[clicked], "item": items[clicked], "timestamp": times})
        events = to_events(frame, self.settings)
        return Updates.of(self.store.append(events, self.now), events.names, self.settings)

    def refit(self):
        self.engine = fit(*self.store.everything(), self.settings, self.catalog)

    def visit(self):
        """Some users are shown their lists. Gives those, and what their clicks taught."""
        self.engine.use_catalog(self.catalog)
        users = self.random.choice(USERS, VISITORS, replace=False)
        histories = self.store.read(list(map(str, users)))
        lists = self.engine.recommend(histories, Query(K, explore=True), self.now)
        updates = self.click(users.repeat(K), np.array(lists.names, int)[lists.rows].ravel())
        self.engine.learn(updates)
        return lists, updates

    def run(self):
        """Clicks a list, and the shares of all items and of the new ones that were shown."""
        clicks, shown = 0, np.zeros(len(self.topic), bool)
        for round_ in range(ROUNDS):
            if round_ % ROUNDS_A_REFIT == 0:
                self.refit()
            self.add_items(NEW_A_ROUND)
            lists, updates = self.visit()
            shown[np.array(lists.names, int)[lists.rows]] = True
            clicks += len(updates.columns.item)
        return clicks / (ROUNDS * VISITORS), shown.mean(), shown[OLD_ITEMS:].mean()


def add_options(parser):
    parser.add_argument("--seeds", type=int, default=5)


def run(given):
    header("`explore_share`", "clicks a list", "against none", "items shown", "new items shown")
    runs = {
        share: np.array(
            [Shop(Settings(explore_share=share), seed).run() for seed in range(given.seeds)]
        )
        for share in SHARES
    }
    for share, results in runs.items():
        clicks, shown, new = results.mean(0)
        changes = results[:, 0] / runs[0][:, 0] - 1
        change = f"{changes.mean():+.1%} ± {changes.std(ddof=1) / len(changes) ** 0.5:.1%}"
        row(share, f"{clicks:.3f}", change, f"{shown:.0%}", f"{new:.0%}")
