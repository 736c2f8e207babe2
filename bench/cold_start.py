"""How well items with no events are ranked: `python bench/cold_start.py EVENTS ITEMS`.

A tenth of the items are withheld: the model never sees their events. Each user who met any gets
those items ranked from the rest of their history. See docs/benchmarks.md.
"""

import argparse
import re
from collections import Counter

import numpy as np
import polars as pl
import scipy.sparse as sp

from headrace import Listing, Settings
from headrace.arrays import name_key
from headrace.data.catalog import Catalog
from headrace.data.query import Query
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories
from headrace.training.recipe import fit

K = 20
SCORED, FOR_TUNING = 0, 1


def read_listings(path):
    """Tags are left out, since users wrote them after the events."""
    return [
        Listing(
            row["item"],
            row["title"] or "",
            tuple(row["genres"].split("|")) if row.get("genres") else (),
            {"price": float(row["price"])} if row.get("price") else {},
        )
        for row in pl.read_csv(path, infer_schema=False).iter_rows(named=True)
    ]


def tf_idf(listings):
    """Rows of length 1, over title words, categories and the half-octave of the price."""
    documents = [
        Counter(
            re.findall(r"\w+", each.title.lower())
            + [f"in {category}" for category in each.categories]
            + [f"price {round(2 * np.arcsinh(price))}" for price in each.attributes.values()]
        )
        for each in listings
    ]
    columns = {}
    cells = [
        (row, columns.setdefault(term, len(columns)), count)
        for row, document in enumerate(documents)
        for term, count in document.items()
    ]
    rows, terms, counts = np.array(cells).T
    values = counts * (1 + np.log((1 + len(listings)) / (1 + np.bincount(terms))))[terms]
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    return sp.csr_array((values, (rows, terms)), (len(listings), len(columns)))


class Split:
    """An item's tenth is the hash of its id, modulo 10."""

    def __init__(self, events_path, items_path, tenth):
        self.settings, self.listings = Settings(), read_listings(items_path)
        self.place = {each.item: place for place, each in enumerate(self.listings)}
        events = pl.read_csv(events_path, schema_overrides={"user": pl.String, "item": pl.String})
        liked = pl.col("event") == "purchase" if "event" in events.columns else pl.lit(True)
        events = events.filter(liked, pl.col("item").is_in(list(self.place)))
        items = events["item"].unique().sort()
        self.cold = [item for item in items if name_key(item) % 10 == tenth]
        if tenth != SCORED:
            events = events.filter(pl.col("item").is_in([i for i in items if name_key(i) % 10]))
        is_cold = pl.col("item").is_in(self.cold)
        warm, self.now = events.filter(~is_cold), events["timestamp"].max() * 10**6
        self.answers, self.met = self._by_user(events.filter(is_cold)), self._by_user(warm)
        self.users = sorted(self.answers.keys() & self.met.keys())
        self.store = MemoryHistories()
        self.store.append(to_events(warm, self.settings), self.now)

    @staticmethod
    def _by_user(events):
        return dict(events.group_by("user").agg(pl.col("item").unique()).iter_rows())

    def fitted(self):
        """The withheld items join the catalogue only after the refit."""
        catalog, cold = Catalog(), set(self.cold)
        catalog.update(each for each in self.listings if each.item not in cold)
        engine = fit(*self.store.everything(), self.settings, catalog)
        catalog.update(each for each in self.listings if each.item in cold)
        engine.use_catalog(catalog)
        return engine

    def lists(self, engine, query):
        found = engine.recommend(self.store.read(self.users), [query] * len(self.users), self.now)
        return [[entry.item for entry in found.entries(user)] for user in range(len(found))]

    def neighbour_lists(self, neighbours):
        """By the summed cosine of a withheld item's nearest neighbours among the user's items."""
        vectors, lists = tf_idf(self.listings), []
        cosines = (vectors @ vectors[[self.place[item] for item in self.cold]].T).toarray()
        for user in self.users:
            own = np.sort(cosines[[self.place[item] for item in self.met[user]]], axis=0)
            scores = own[-neighbours:].sum(0)
            lists.append([self.cold[at] for at in np.argsort(-scores, kind="stable")[:K]])
        return lists

    def recalls(self, lists):
        answers = [set(self.answers[user]) for user in self.users]
        return np.array([len(a & set(b)) / len(a) for a, b in zip(answers, lists, strict=True)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events")
    parser.add_argument("items")
    parser.add_argument("--tuning", action="store_true", help="withhold another tenth")
    arguments = parser.parse_args()
    split = Split(arguments.events, arguments.items, FOR_TUNING if arguments.tuning else SCORED)
    engine, cold = split.fitted(), set(split.cold)
    ours = split.recalls(split.lists(engine, Query(K, candidates=tuple(split.cold))))
    chance = K / len(cold)
    print(f"{len(cold)} withheld items, {len(split.users)} users; recall@{K}")
    print(f"random order  {chance:.4f}")
    print(f"Headrace      {ours.mean():.4f}  ({ours.mean() / chance:.2f}x random)")
    for neighbours in (1, 5, 20, len(split.listings)):
        theirs = split.recalls(split.neighbour_lists(neighbours))
        lead, margin = (ours - theirs).mean(), 1.96 * (ours - theirs).std() / len(ours) ** 0.5
        print(f"TF-IDF, {neighbours} nearest  {theirs.mean():.4f}  lead {lead:+.4f} ± {margin:.4f}")
    plain = [item in cold for each in split.lists(engine, Query(K)) for item in each]
    sample = engine.names[: engine.fitted_items : 10]
    like = (engine.similar(item, Query(K), split.now).entries(0) for item in sample)
    similar = [entry.item in cold for entries in like for entry in entries]
    print(f"withheld items fill {np.mean(plain):.2%} of lists, {np.mean(similar):.2%} of similar")


if __name__ == "__main__":
    main()
