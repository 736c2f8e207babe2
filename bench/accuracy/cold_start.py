"""How well items with no events are ranked, beside TF-IDF neighbours.

A tenth of the items are withheld: the model never sees their events. Each user who met any gets
those items ranked from the rest of their history.
"""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse as sp

from bench.harness.logs import add_log, frame_of
from bench.harness.tables import header, row
from headrace import Listing, Settings
from headrace.arrays import name_key
from headrace.data.catalog import Catalog
from headrace.data.query import Query
from headrace.events.memory import to_events
from headrace.store.users.memory import MemoryHistories
from headrace.training.recipe import fit

K = 20


def read_listings(path):
    """Tags are left out, since users wrote them after the events."""
    return [
        Listing(
            record["item"],
            record["title"] or "",
            tuple(record["genres"].split("|")) if record.get("genres") else (),
            {"price": float(record["price"])} if record.get("price") else {},
        )
        for record in pl.read_csv(path, infer_schema=False).iter_rows(named=True)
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
        (place, columns.setdefault(term, len(columns)), count)
        for place, document in enumerate(documents)
        for term, count in document.items()
    ]
    rows, terms, counts = np.array(cells).T
    values = counts * (1 + np.log((1 + len(listings)) / (1 + np.bincount(terms))))[terms]
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    return sp.csr_array((values, (rows, terms)), (len(listings), len(columns)))


class Split:
    """An item is withheld if the hash of its id is a multiple of 10."""

    def __init__(self, events_path, items_path):
        self.settings, self.listings = Settings(), read_listings(items_path)
        self.place = {each.item: place for place, each in enumerate(self.listings)}
        liked = [kind for kind, weight in self.settings.weights.items() if weight > 0]
        events = frame_of(events_path).filter(
            pl.col("event").is_in(liked), pl.col("item").is_in(list(self.place))
        )
        items = events["item"].unique().sort()
        self.cold = [item for item in items if name_key(item) % 10 == 0]
        is_cold = pl.col("item").is_in(self.cold)
        warm, self.now = events.filter(~is_cold), events["timestamp"].max() * 1000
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
        found = engine.recommend(self.store.read(self.users), query, self.now)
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


def add_options(parser):
    add_log(parser)
    parser.add_argument("items", type=Path, help="CSV with item and title, and genres or price")


def run(given):
    split = Split(given.log, given.items)
    engine, cold = split.fitted(), set(split.cold)
    ours = split.recalls(split.lists(engine, Query(K, candidates=tuple(split.cold))))
    print(f"{len(cold)} withheld items, {len(split.users)} users")
    header("order", f"recall@{K}", "Headrace's lead")
    row("random", f"{min(K / len(cold), 1):.4f}", "")
    row("Headrace", f"{ours.mean():.4f}", "")
    for neighbours in (1, 5, 20, len(split.listings)):
        theirs = split.recalls(split.neighbour_lists(neighbours))
        lead, margin = (ours - theirs).mean(), 1.96 * (ours - theirs).std() / len(ours) ** 0.5
        row(f"TF-IDF, {neighbours} nearest", f"{theirs.mean():.4f}", f"{lead:+.4f} ± {margin:.4f}")
