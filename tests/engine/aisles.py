"""A log on which pruning by norm does poorly: all items are about equally popular."""

import numpy as np
import polars as pl

START = 1_700_000_000
ITEMS, AISLES, EVENTS = 6000, 16, 40_000


def even_clicks():
    """User u keeps to the items that equal u modulo `AISLES`."""
    random = np.random.default_rng(0)
    user = random.integers(EVENTS // 10, size=EVENTS)
    item = random.integers(ITEMS // AISLES, size=EVENTS) * AISLES + user % AISLES
    return pl.DataFrame({"user": user, "item": item, "timestamp": START + np.arange(EVENTS)})
