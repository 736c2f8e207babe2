"""Models of ratings beside scikit-surprise's, defaults against defaults.

A random fifth of each log is the test. A catalogue is the file of the log's name in `items/`
beside it. Its genres and the decade in its titles are the features, and tags are left out.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
import surprise
from scipy.sparse import coo_array, csr_array

from bench.harness.logs import add_log, catalog_of, cells_of, name_of
from bench.harness.measure import best_of, require
from bench.harness.tables import header, row
from headrace.models.ratings import BiasedMF
from headrace.models.ratings.variants import FactorizationMachine, SVDpp

RARE = 5
TEST_SHARE = 0.2


@dataclass
class Split:
    name: str
    train: csr_array
    test: coo_array
    features: csr_array | None

    def rmse(self, predicted, chosen=slice(None)):
        return float(np.sqrt(np.mean((predicted - self.test.data)[chosen] ** 2)))


def read(path):
    cells = cells_of(path, "last")
    rows, columns, values = (cells[name].to_numpy() for name in ("row", "column", "value"))
    require(not np.isnan(values).any(), f"some events of {path.name} have no value")
    held, shape = (
        np.random.default_rng(0).random(len(cells)) < TEST_SHARE,
        (rows.max() + 1, columns.max() + 1),
    )
    train, test = (
        coo_array((values[part], (rows[part], columns[part])), shape) for part in (~held, held)
    )
    catalog = catalog_of(path)
    features = features_of(catalog, cells["item"].unique().sort()) if catalog else None
    return Split(name_of(path), train.tocsr(), test, features)


def features_of(path, items):
    decade = pl.col("title").str.extract(r"\((\d{3})\d\)\s*$")
    words = pl.concat_str("genres", decade, separator="|", ignore_nulls=True).str.split("|")
    places = pl.DataFrame({"item": items}).with_row_index("row")
    pairs = pl.read_csv(path, infer_schema=False).join(places, "item")
    pairs = pairs.select("row", word=words).explode("word").drop_nulls().unique()
    columns = np.unique(pairs["word"].to_numpy(), return_inverse=True)[1]
    entries = np.ones(len(pairs)), (pairs["row"].to_numpy(), columns)
    return csr_array(entries, (len(items), columns.max() + 1))


def ours(model, split):
    model, seconds = best_of(lambda: model.fit(split.train, features=split.features), 7)
    return model.predict(split.test.row, split.test.col), seconds


def peer(model, split, runs):
    cells = split.train.tocoo()
    order = np.random.default_rng(0).permutation(cells.nnz)
    parts = (part[order].tolist() for part in (cells.row, cells.col, cells.data))
    reader = surprise.Reader(rating_scale=(cells.data.min(), cells.data.max()))
    ratings = [(*cell, None) for cell in zip(*parts, strict=True)]
    train = surprise.Dataset(reader).construct_trainset(ratings)
    model, seconds = best_of(lambda: model.fit(train), runs)
    pairs = zip(split.test.row.tolist(), split.test.col.tolist(), strict=True)
    return np.array([model.predict(*pair).est for pair in pairs]), seconds


def compare(split, slow_peer):
    """Prints each model's RMSE, overall and on rare items, and its fit's time."""
    rare = np.bincount(split.train.indices, minlength=split.train.shape[1])[split.test.col] < RARE

    def show(name, predicted, seconds, against=None):
        rmse, cells = split.rmse(predicted), ["", ""]
        if against is not None:
            cells[0] = f"{rmse / split.rmse(against[0]) - 1:+.1%}"
            cells[1] = "{:.1f}x ({:.1f}x)".format(*against[1] / seconds)
        took = f"{seconds[0] * 1000:,.0f}"
        on_rare = f"{split.rmse(predicted, rare):.4f}" if rare.any() else ""
        figures = f"{rmse:.4f}", cells[0], on_rare, took, cells[1]
        row(split.name, name, *figures)
        return predicted, seconds

    svd = show("surprise SVD", *peer(surprise.SVD(random_state=0), split, 3))
    show("BiasedMF", *ours(BiasedMF(), split), svd)
    show("BiasedMF, SGD", *ours(BiasedMF(solver="sgd"), split), svd)
    slow = None
    if slow_peer:
        slow = show("surprise SVD++", *peer(surprise.SVDpp(random_state=0), split, 1))
    show("SVD++", *ours(SVDpp(), split), slow)
    if split.features is not None:
        show("FM", *ours(FactorizationMachine(), split))


def add_options(parser):
    add_log(parser, "logs", nargs="+")
    parser.add_argument("--slow-peer", action="store_true", help="its SVD++: minutes for a log")


def run(given):
    errors = "RMSE", "against the peer", f"RMSE, items under {RARE} ratings"
    header("log", "model", *errors, "fit, ms", "as fast as the peer (in processor time)")
    for log in given.logs:
        compare(read(log), given.slow_peer)
