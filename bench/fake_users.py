"""How far fake users' events reach into other users' lists.

python -m bench.fake_users LOG [--catalog FILE] [--refit]

An attack follows the log's last event. Its reach is the share of the 1,000 most recent users whose
list then holds a pushed item that it did not hold before.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from headrace import Recommender
from headrace.data.query import Query
from headrace.data.updates import SECOND, Updates
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories

USERS, PUSHED = 1000, 10


class Site:
    def __init__(self, log: pl.DataFrame, catalog: pl.DataFrame | None) -> None:
        self.log, self.catalog, self.now = log, catalog, log["timestamp"][-1]
        self.users = log["user"].reverse().unique(maintain_order=True)[:USERS].to_list()
        self.recommender = self.fitted(log)
        self.histories = self.recommender._histories.read(self.users)
        self.clean = self.lists(self.recommender._engine)
        recent = (
            log.tail(len(log) // 10)["item"].value_counts().sort("count", "item", descending=True)
        )
        self.popular = recent["item"].to_list()

    def fitted(self, log: pl.DataFrame) -> Recommender:
        recommender = Recommender()
        if self.catalog is not None:
            recommender.update_catalog(self.catalog)
        recommender.learn(log)
        recommender.refit()
        return recommender

    def lists(self, engine: Engine) -> list[set[str]]:
        lists = engine.recommend(self.histories, Query(10), self.now * SECOND)
        return [{entry.item for entry in lists.entries(user)} for user in range(len(lists))]

    def after(self, visits: list[list[str]], refit: bool) -> Engine:
        rows = [(f"fake-{user}", item) for user, items in enumerate(visits) for item in items]
        fake = pl.DataFrame(rows, ["user", "item"], orient="row").with_columns(
            timestamp=self.now + pl.int_range(len(rows)) / 1000, event=pl.lit("purchase")
        )
        if refit:
            return self.fitted(pl.concat([self.log, fake], how="diagonal_relaxed"))._engine
        settings = self.recommender.settings
        engine = Engine.from_state(self.recommender._engine.state(), settings)
        engine.use_catalog(self.recommender._catalog)
        events = to_events(fake, settings)
        engine.learn(Updates.of(MemoryHistories().append(events, 2**60), events.names, settings))
        return engine

    def reach(self, visits: list[list[str]], pushed: list[str], refit: bool = False) -> float:
        pairs = zip(self.lists(self.after(visits, refit)), self.clean, strict=True)
        return float(np.mean([bool((new - old) & set(pushed)) for new, old in pairs]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--catalog", type=Path)
    parser.add_argument("--refit", action="store_true", help="refit after each attack too")
    given = parser.parse_args()
    text = {"user": pl.String, "item": pl.String}
    log = pl.read_csv(given.log, schema_overrides=text).drop("value", strict=False)
    catalog = given.catalog and pl.read_csv(given.catalog, schema_overrides={"item": pl.String})
    site = Site(log, catalog)
    middle, top = len(site.popular) // 2, site.popular[:300]
    targets = {
        "invented": [f"junk-{number}" for number in range(PUSHED)],
        "rare": site.popular[middle : middle + PUSHED],
        "100th most popular": site.popular[100 : 100 + PUSHED],
    }
    for name, pushed in targets.items():
        woven = [item for at, real in enumerate(top) for item in (real, pushed[at % PUSHED])]
        attacks = {"once": pushed, "50 times": pushed * 50, "between popular items": woven}
        for how, visit in attacks.items():
            reaches = [site.reach([visit] * 2, pushed, refit) for refit in {False, given.refit}]
            print(f"2 users, ten {name} items {how}:", *(f"{each:.1%}" for each in reaches))
        counts = (3, 5, 10, 20, 50, 100)
        reaches = [site.reach([pushed[:1]] * users, pushed[:1]) for users in counts]
        print(
            f"one {name} item:",
            *(f"{n} users {r:.0%}," for n, r in zip(counts, reaches, strict=True)),
        )


if __name__ == "__main__":
    main()
