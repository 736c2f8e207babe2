"""Made-up logs for evaluation and tuning."""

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


def stars_by_taste(count):
    """One rating a second. A user gives 4 or 5 stars to items of their own parity, else 1 or 2."""
    random = np.random.default_rng(0)
    user, item = np.divmod(random.permutation(2 * count)[:count], 40)
    value = np.where(user % 2 == item % 2, 4, 1) + random.integers(2, size=count)
    time = START + np.arange(count)
    return pl.DataFrame({"user": user, "item": item, "value": value, "timestamp": time})
