"""Models of ratings beside their peers, defaults against defaults, for docs/benchmarks.md.

python bench/ratings.py LOG...              # CSV with user, item and value columns
python bench/ratings.py --slow-peer LOG...  # with scikit-surprise's SVD++, a minute or two a log

A random fifth of each log is the test. A catalogue is the file of the log's name under items/,
beside it; its genres and the decade in its titles are the features, and tags are left out.
"""

import argparse
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import surprise
from scipy.sparse import coo_array, csr_array

from headrace.models.ratings import BiasedMF
from headrace.models.ratings.items import HIGH, LOW, MEAN, SPREAD
from headrace.models.ratings.variants import FactorizationMachine, SVDpp

RARE = 5
FOLDS = 10


@dataclass
class Split:
    name: str
    train: csr_array
    test: coo_array
    features: csr_array | None

    def rmse(self, predicted, chosen=slice(None)):
        return float(np.sqrt(np.mean((predicted - self.test.data)[chosen] ** 2)))

    def validation(self):
        """A split of the training part alone: what the defaults were chosen on."""
        train, test = parted(self.train.tocoo(), 0.15, 1)
        return replace(self, train=train, test=test)


def parted(cells, share, seed):
    held = np.random.default_rng(seed).random(cells.nnz) < share
    train, test = (
        coo_array((cells.data[part], (cells.row[part], cells.col[part])), cells.shape)
        for part in (~held, held)
    )
    return train.tocsr(), test


def read(path):
    log = pl.read_csv(path, infer_schema=False)
    log = log.unique(["user", "item"], keep="last", maintain_order=True)
    rows = np.unique(log["user"].to_numpy(), return_inverse=True)[1]
    items, columns = np.unique(log["item"].to_numpy(), return_inverse=True)
    cells = coo_array((log["value"].cast(float).to_numpy(), (rows, columns)))
    catalogue = path.parent / "items" / path.name
    features = features_of(catalogue, items) if catalogue.exists() else None
    return Split(path.name.split(".")[0], *parted(cells, 0.2, 0), features)


def features_of(path, items):
    decade = pl.col("title").str.extract(r"\((\d{3})\d\)\s*$")
    words = pl.concat_str("genres", decade, separator="|", ignore_nulls=True).str.split("|")
    places = pl.DataFrame({"item": items.tolist()}).with_row_index("row")
    pairs = pl.read_csv(path, infer_schema=False).join(places, "item")
    pairs = pairs.select("row", word=words).explode("word").drop_nulls().unique()
    columns = np.unique(pairs["word"].to_numpy(), return_inverse=True)[1]
    entries = np.ones(len(pairs)), (pairs["row"].to_numpy(), columns)
    return csr_array(entries, (len(items), columns.max() + 1))


def timed(fit, runs):
    """The fitted model, and the best of several runs' wall and processor seconds."""
    seconds = []
    for _ in range(runs):
        wall, processor = time.perf_counter(), time.process_time()
        model = fit()
        seconds.append((time.perf_counter() - wall, time.process_time() - processor))
    return model, np.min(seconds, 0)


def ours(model, split):
    model, seconds = timed(lambda: model.fit(split.train, features=split.features), 7)
    return model.predict(split.test.row, split.test.col), seconds


def peer(model, split, runs):
    cells = split.train.tocoo()
    order = np.random.default_rng(0).permutation(cells.nnz)
    parts = (part[order].tolist() for part in (cells.row, cells.col, cells.data))
    reader = surprise.Reader(rating_scale=(cells.data.min(), cells.data.max()))
    ratings = [(*cell, None) for cell in zip(*parts, strict=True)]
    train = surprise.Dataset(reader).construct_trainset(ratings)
    model, seconds = timed(lambda: model.fit(train), runs)
    pairs = zip(split.test.row.tolist(), split.test.col.tolist(), strict=True)
    return np.array([model.predict(*pair).est for pair in pairs]), seconds


def full_machine(split, like, sweeps=10):
    """Every pairwise term of Rendle's machine, by coordinate descent under `like`'s ridges."""
    scale, (bias, base, each) = like.rated.scale, like.rated.ridges
    (users, items), train = split.train.shape, split.train.tocoo()
    having = split.features[train.col].tocsc()
    # Inputs that never meet in one rating are solved together: (ratings, their inputs).
    groups = [(slice(None), train.row), (slice(None), users + train.col)]
    for feature, cells in enumerate(np.split(having.indices, having.indptr[1:-1])):
        groups.append((cells, np.full(len(cells), users + items + feature)))
    size = users + items + having.shape[1]
    ridge = base + each * np.bincount(np.r_[train.row, users + train.col], minlength=size)
    ridge[users + items :] *= like.feature_regularization
    bias = np.where(np.arange(size) < users + items, bias, bias * like.feature_regularization)
    w, v = np.zeros(size), np.random.default_rng(0).normal(0, 0.03, (like.factors, size))

    def sums(values, cells):
        described = values[users : users + items] + split.features @ values[users + items :]
        return values[cells.row] + described[cells.col]

    def predicted(cells):
        return sums(w, cells) + sum(sums(f, cells) ** 2 - sums(f * f, cells) for f in v) / 2

    error = (train.data - scale[MEAN]) / scale[SPREAD] - predicted(train)
    for _ in range(sweeps):
        for values in w, *v:
            total = sums(values, train)
            for cells, inputs in groups:
                if not len(inputs):
                    continue
                slope = np.ones(len(inputs)) if values is w else total[cells] - values[inputs]
                weights = bias if values is w else ridge
                span = slice(inputs.min(), inputs.max() + 1)
                places = inputs - span.start
                pull = np.bincount(places, slope * error[cells]) - weights[span] * values[span]
                step = pull / (np.bincount(places, slope * slope) + weights[span])
                values[span] += step
                error[cells] -= slope * step[places]
                total[cells] += step[places]
    return (scale[MEAN] + scale[SPREAD] * predicted(split.test)).clip(scale[LOW], scale[HIGH])


def folded_in(split):
    """Each user's predictions by fold-in, against items that were fitted without them."""
    predicted, train, test = np.zeros(split.test.nnz), split.train, split.test
    order = np.argsort(test.row, kind="stable")
    asked = np.split(order, np.searchsorted(test.row[order], np.arange(1, train.shape[0])))
    folds = np.arange(train.shape[0]) % FOLDS
    for fold in range(FOLDS):
        rated = BiasedMF().fit(train[folds != fold]).signal()
        for row in np.flatnonzero(folds == fold):
            span = slice(*train.indptr[row : row + 2])
            user = rated.fold_in(train.indices[span], train.data[span])
            ratings = rated.rate(user, rated.vectors[test.col[asked[row]]])
            predicted[asked[row]] = ratings.clip(rated.scale[LOW], rated.scale[HIGH])
    return predicted


def compare(split, slow_peer):
    """Prints each model's RMSE, overall and on rare items, and its fit's time."""
    rare = np.bincount(split.train.indices, minlength=split.train.shape[1])[split.test.col] < RARE

    def show(name, predicted, seconds, against=None):
        rmse, cells = split.rmse(predicted), ["", ""]
        if against is not None:
            cells[0] = f"{rmse / split.rmse(against[0]) - 1:+.1%}"
        if against is not None and seconds is not None:
            cells[1] = "{:.1f}x ({:.1f}x)".format(*against[1] / seconds)
        took = "" if seconds is None else f"{seconds[0] * 1000:,.0f}"
        on_rare = f"{split.rmse(predicted, rare):.4f}" if rare.any() else ""
        figures = f"{rmse:.4f}", cells[0], on_rare, took, cells[1]
        print("|", " | ".join([split.name, name, *figures]), "|", flush=True)
        return predicted, seconds

    svd = show("surprise SVD", *peer(surprise.SVD(random_state=0), split, 3))
    fitted = show("BiasedMF", *ours(BiasedMF(), split), svd)
    show("BiasedMF, SGD", *ours(BiasedMF(solver="sgd"), split), svd)
    show("BiasedMF, folded in (against its fit)", folded_in(split), None, fitted)
    slow = None
    if slow_peer:
        slow = show("surprise SVD++", *peer(surprise.SVDpp(random_state=0), split, 1))
    show("SVD++", *ours(SVDpp(), split), slow)
    if split.features is not None:
        machine = FactorizationMachine()
        result = ours(machine, split)
        reference = show("NumPy FM", *timed(lambda: full_machine(split, machine), 1))
        show("FM", *result, reference)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path)
    parser.add_argument("--slow-peer", action="store_true")
    parser.add_argument("--validation", action="store_true", help="leave the test part unseen")
    arguments = parser.parse_args()
    print(
        f"| log | model | RMSE | against the peer | RMSE, items under {RARE} ratings "
        f"| fit, ms | as fast as the peer (in processor time) |\n{'|---' * 7}|"
    )
    for split in map(read, arguments.logs):
        compare(split.validation() if arguments.validation else split, arguments.slow_peer)


if __name__ == "__main__":
    main()
