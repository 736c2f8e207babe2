"""Hit rate by the protocol of the papers on next-item prediction, beside a published Transformer.

A file has a line for each user: their id and then their items, oldest first, with spaces between.
It may be gzipped. The papers' files are in `data/` of github.com/aHuiWang/CIKM2020-S3Rec.

A user's last item is to be predicted from all the others. Their last two are not learned, because
the papers keep the last but one for tuning.
"""

import gzip
from pathlib import Path

import numpy as np
import polars as pl

from bench.harness.tables import header, row
from headrace import Recommender

PUBLISHED = {"beauty": 0.0736, "sports": 0.0426, "toys": 0.0805, "lastfm": 0.0523}
"""BSARec's hit rate at 5 (Shin, Choi, Wi and Park, AAAI 2024), by the start of a file's name."""
K, UNLEARNED = 5, 2
LAST_TIME, GAP = 1_700_000_000, 600


def read_sequences(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        return [words[1:] for words in map(str.split, lines) if len(words) > 1]


def events_of(sequences):
    """The files have no times, so events are a `GAP` apart, and all users stop within one."""
    early = np.random.default_rng(0).integers(GAP, size=len(sequences))
    users = pl.DataFrame({"item": sequences, "stop": LAST_TIME + early}).with_row_index("user")
    left = pl.int_range(pl.len(), 0, -1).over("user")
    events = users.explode("item").with_columns(timestamp=pl.col("stop") - GAP * left)
    return events.filter(left > UNLEARNED).drop("stop").sort("timestamp")


def hit_rate(sequences):
    recommender = Recommender()
    recommender.learn(events_of(sequences))
    recommender.refit()
    lists = (recommender.recommend_after(items[:-1], K) for items in sequences)
    listed = ([entry.item for entry in entries] for entries in lists)
    return np.mean([items[-1] in top for items, top in zip(sequences, listed, strict=True)])


def add_options(parser):
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")


def run(given):
    header("log", "users", "Headrace", "BSARec", "ratio")
    for path in given.files:
        sequences, name = read_sequences(path), path.name.split(".")[0]
        found, published = hit_rate(sequences), PUBLISHED.get(name.lower().split("_")[0])
        beside = (published, f"{found / published:.2f}") if published else ("", "")
        row(name, f"{len(sequences):,}", f"{found:.4f}", *beside)
