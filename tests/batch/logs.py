"""Made-up logs for the batch jobs."""

import numpy as np
import polars as pl

from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.users.memory import MemoryHistories
from headrace_batch.evaluation.protocol import Log

START = 1_700_000_000
ITEMS = 200


def as_log(events):
    histories = MemoryHistories()
    histories.append(to_events(events, Settings()), 2 * START * 10**6)
    return Log(*histories.everything())


def random_clicks(count, days=1):
    """Baskets of two items, so that events share their times."""
    random, baskets = np.random.default_rng(0), count // 2
    return pl.DataFrame(
        {
            "user": random.integers(count // 8, size=baskets).repeat(2),
            "item": random.integers(ITEMS, size=count),
            "timestamp": START + np.linspace(0, days * 86_400, baskets).astype(int).repeat(2),
        }
    )


def clicks_by_taste(count):
    """Each user keeps to one of ten groups of items."""
    item = pl.col("item") // 10 * 10 + pl.col("user") % 10
    return random_clicks(count).with_columns(item=item)


def orders_by_habit(orders):
    """An order holds an even item and the next one, from its user's six pairs, and one other.

    Its lines are 20 minutes apart, so only its id joins them. No two events share a time.
    """
    random, order = np.random.default_rng(0), np.arange(orders).repeat(3)
    user = random.integers(orders // 10, size=orders)
    even = 2 * random.integers(ITEMS // 2, size=(orders, 6))[user, random.integers(6, size=orders)]
    item = np.column_stack([even, even + 1, random.integers(ITEMS, size=orders)]).ravel()
    time = START + 4000 * order + np.tile([0, 1200, 2400], orders)
    columns = {"user": user[order], "item": item, "timestamp": time, "order": order}
    return pl.DataFrame(columns | {"price": 1.0 + item % 7, "event": "purchase"})


def stars_by_taste(count):
    """One rating a second. A user gives 4 or 5 stars to items of their own parity, else 1 or 2."""
    random = np.random.default_rng(0)
    user, item = np.divmod(random.permutation(2 * count)[:count], 40)
    value = np.where(user % 2 == item % 2, 4, 1) + random.integers(2, size=count)
    time = START + np.arange(count)
    return pl.DataFrame({"user": user, "item": item, "value": value, "timestamp": time})
