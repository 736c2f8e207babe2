"""A shop whose users each keep to one aisle, and whose titles name the aisle."""

import numpy as np
import polars as pl

from headrace import Listing, Settings
from headrace.data.catalog import Catalog
from headrace.data.query import Query
from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace.placements.definition import SitePlacement
from headrace.store.users.memory import MemoryHistories
from headrace.training.recipe import fit

AISLES = ("tea", "soap", "nails", "wool")
ITEMS, EVENTS, START = 400, 8000, 1_700_000_000
NOW = (START + EVENTS) * 10**6


def listing(item, **fields):
    """Item i stands in aisle i modulo 4, as user i shops there."""
    aisle = AISLES[item % 4]
    return Listing(str(item), **{"title": f"{aisle} no. {item}", "categories": (aisle,)} | fields)


def clicks():
    random = np.random.default_rng(0)
    user = random.integers(800, size=EVENTS)
    item = (random.random(EVENTS) ** 2 * ITEMS // 4).astype(int) * 4 + user % 4
    return pl.DataFrame({"user": user, "item": item, "timestamp": START + np.arange(EVENTS)})


class Shop:
    """Each is a new copy of one fitted engine."""

    _fitted = None

    def __init__(self, **settings):
        self.catalog = Catalog()
        self.catalog.update(map(listing, range(ITEMS)))
        if not Shop._fitted:
            store, small = MemoryHistories(), Settings(factors=8)
            store.append(to_events(clicks(), small), NOW)
            Shop._fitted = store, fit(*store.everything(), small, self.catalog).state()
        self.store, state = Shop._fitted
        self.engine = Engine.from_state(state, Settings(factors=8, **settings))
        self.engine.use_catalog(self.catalog)

    def put(self, listings, removed=()):
        self.catalog.update(listings, removed)
        self.engine.use_catalog(self.catalog)

    def entries(self, user="0", now=NOW, pins=(), boosts=(), **query):
        query.setdefault("rules", SitePlacement(pins=pins, boosts=boosts))
        return self.engine.recommend(self.store.read([user]), [Query(**query)], now).entries(0)

    def items(self, user="0", now=NOW, **query):
        return [int(entry.item) for entry in self.entries(user, now, **query)]

    def seen(self, user="0"):
        rows = self.engine.items.rows(self.store.read([user]).item)
        return {int(self.engine.names[row]) for row in rows}
