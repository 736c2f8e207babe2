"""Made-up ratings: user u loves the items of u's parity, and thinks little of the others."""

import numpy as np
import polars as pl

START = 1_700_000_000
USERS, ITEMS = 300, 60


def star_log(count=5000):
    random = np.random.default_rng(0)
    user, item = np.divmod(random.permutation(USERS * ITEMS)[:count], ITEMS)
    stars = np.where(user % 2 == item % 2, 4, 1) + random.integers(2, size=count)
    columns = {"user": user, "item": item, "value": stars, "timestamp": START + np.arange(count)}
    return pl.DataFrame(columns).with_columns(event=pl.lit("rating"))


def rated(*ratings, after=0, event="rating"):
    """Records of (user, item, value), a second apart and later than `star_log`."""
    first = START + 100_000 + after
    return [
        {"user": user, "item": item, "value": value, "event": event, "timestamp": first + second}
        for second, (user, item, value) in enumerate(ratings)
    ]
