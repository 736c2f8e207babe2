"""The models of likes and the kNNs beside their peers, as tables for docs/benchmarks.md.

python -m bench.challengers LOG... [--ratings LOG...]   # CSV with user and item, sorted by time

Every event is a like. Up to 5,000 users have their last new item held out, and NDCG@10 is for that
item among all that they lack. Logs under --ratings need a value column too, and are for Pearson.
"""

import argparse
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from implicit.bpr import BayesianPersonalizedRanking
from implicit.nearest_neighbours import CosineRecommender
from irspack import DenseSLIMRecommender
from scipy.sparse import csr_array, csr_matrix
from tests.models.numpy_fpmc import reference_epoch
from threadpoolctl import threadpool_limits

from headrace import BPR, EASE, FPMC, ItemKNN, UserKNN
from headrace.data.profile import DEPTH
from headrace.kernels.jit import cores
from headrace.models.item_scores import score_all

CASES, K = 5000, 10
# implicit would take minutes over more users, and scikit-surprise holds five tables of all pairs.
MOST_FOR_IMPLICIT, MOST_FOR_SURPRISE = 30_000, 10_000
MOST_LIKES_FOR_BPR, MOST_STEPS = 200_000, 25_000_000


@dataclass
class Log:
    name: str
    likes: csr_array
    times: csr_array
    users: np.ndarray
    answers: np.ndarray

    def history(self, user):
        """Newest first."""
        span = slice(*self.times.indptr[user : user + 2])
        return self.times.indices[span][np.argsort(-self.times.data[span])]

    def gains(self, scores_of):
        """Each case's NDCG. A tie counts against the model."""
        ranks = []
        with threadpool_limits(1, "blas"):
            for user, answer in zip(self.users, self.answers, strict=True):
                scores = scores_of(user)
                scores[self.history(user)] = -np.inf
                ranks.append(np.count_nonzero(scores >= scores[answer]))
        return (np.array(ranks) <= K) / np.log2(np.array(ranks) + 1)

    def gains_of(self, model):
        if not isinstance(model, BPR):
            return self.gains(model._score_row)
        users, last, targets, bias = model.fitted
        return self.gains(lambda u: targets @ np.r_[users[u], last[model.newest[u]]] + bias)


def cells_in(path, keep):
    events = pl.read_csv(path, infer_schema=False)
    events = events.unique(["user", "item"], keep=keep, maintain_order=True)
    places = events.select(pl.col("user", "item").rank("dense") - 1).to_numpy().astype(np.int32)
    return events, *places.T


def read(path):
    _, rows, columns = cells_in(path, "first")
    counts = np.bincount(rows)
    users = np.random.default_rng(0).permutation(np.flatnonzero(counts > 1))[:CASES]
    held = np.argsort(rows, kind="stable")[np.cumsum(counts)[users] - 1]
    kept = np.delete(np.arange(len(rows)), held)
    times = csr_array((kept + 1.0, (rows[kept], columns[kept])), (len(counts), columns.max() + 1))
    return Log(path.name.split(".")[0], times.sign().astype("f4"), times, users, columns[held])


def timed(work, warm=True):
    """The result, and the best wall and processor seconds of as many runs as a second allows."""
    seconds = []
    while len(seconds) < 1 + warm or (len(seconds) < 7 and np.sum(seconds, 0)[0] < 1):
        wall, processor = time.perf_counter(), time.process_time()
        result = work()
        seconds.append((time.perf_counter() - wall, time.process_time() - processor))
    time.sleep(0.1)  # A peer's idle threads spin for a while.
    return result, np.min(seconds, 0)


def show(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells):
    print()
    show(*cells)
    print("|---" * len(cells) + "|")


def race(name, model, peer, ours, theirs, verdict):
    (mine, seconds), (others, peer_seconds) = timed(ours), timed(theirs, warm=False)
    speed = "{:.1f}x ({:.1f}x)".format(*peer_seconds / seconds)
    times = f"{seconds[0] * 1000:,.0f}", f"{peer_seconds[0] * 1000:,.0f}"
    show(name, model, peer, *times, speed, verdict(mine, others))


def busiest(matrix, axis, most):
    """The matrix with at most so many rows (axis 0) or columns, and words that say so."""
    if matrix.shape[axis] <= most:
        return matrix, ""
    kept = np.sort(np.argsort(-matrix.count_nonzero(1 - axis), kind="stable")[:most])
    return matrix[:, kept] if axis else matrix[kept], f", {most:,} busiest"


def all_neighbours(model, matrix):
    model.fit(matrix)
    return model.table if isinstance(model, ItemKNN) else model.nearest(range(matrix.shape[0]))


def same_neighbours(ours, row_of_peer):
    """A list is the same if it has the peer's similarities, and its names but for a tied last."""
    same, (count, k) = [], ours.indices.shape
    for row in range(0, count, count // 1000 + 1):
        theirs = row_of_peer(row)
        theirs[row] = 0
        best, mine = np.sort(theirs.clip(0))[::-1][:k], ours.similarities[row]
        clear = mine > best[-1] + 1e-5
        named = np.allclose(theirs[ours.indices[row, clear]], mine[clear], atol=1e-5)
        same.append(named and np.allclose(np.sort(mine)[::-1], best, atol=1e-5))
    return f"the same neighbours for {sum(same)} of {len(same)}"


def cosine(log, kind, axis):
    matrix, note = (log.likes, "") if axis else busiest(log.likes, 0, MOST_FOR_IMPLICIT)
    model, given = kind(shrinkage=0), csr_matrix(matrix if axis else matrix.T, dtype=float)

    def theirs():
        # It counts a vector among its own neighbours.
        peer = CosineRecommender(model.neighbours + 1, cores())
        peer.fit(given, show_progress=False)
        return peer.similarity

    def verdict(ours, table):
        return same_neighbours(ours, lambda row: table[row].toarray()[0])

    title = f"{kind.__name__}, cosine{note}"
    race(log.name, title, "implicit", lambda: all_neighbours(model, matrix), theirs, verdict)


def pearson(path, kind, axis):
    import surprise

    events, rows, columns = cells_in(path, "last")
    matrix = csr_array((events["value"].cast(float).to_numpy(), (rows, columns)))
    matrix, note = busiest(matrix, axis, MOST_FOR_SURPRISE)
    cells, model = matrix.tocoo(), kind(40, "pearson", shrinkage=100)
    held = np.random.default_rng(0).random(cells.nnz) < 0.05
    train = csr_array((cells.data[~held], (cells.row[~held], cells.col[~held])), cells.shape)
    by_user, by_item = lists_of(train), lists_of(train.T.tocsr())
    scale = cells.data.min(), cells.data.max()
    names = [{index: index for index in range(size)} for size in train.shape]
    given = surprise.Trainset(by_user, by_item, *train.shape, train.nnz, scale, *names)
    options = {"name": "pearson_baseline", "user_based": not axis}

    def verdict(ours, peer):
        asked = cells.row[held], cells.col[held]
        theirs = [peer.predict(*pair).est for pair in np.stack(asked, 1).tolist()]
        errors = np.array([model.predict(*asked).clip(*scale), theirs]) - cells.data[held]
        rmse = "RMSE {:.4f} against {:.4f}".format(*np.sqrt(np.mean(errors**2, 1)))
        return f"{same_neighbours(ours, lambda row: peer.sim[row].copy())}; {rmse}"

    race(
        path.name.split(".")[0],
        f"{kind.__name__}, Pearson{note}",
        "scikit-surprise",
        lambda: all_neighbours(model, train),
        lambda: surprise.KNNBaseline(sim_options=options, verbose=False).fit(given),
        verdict,
    )


def lists_of(matrix):
    pairs = list(zip(matrix.indices.tolist(), matrix.data.tolist(), strict=True))
    return {row: pairs[slice(*matrix.indptr[row : row + 2])] for row in range(matrix.shape[0])}


def versus(mine, others):
    margin = 1.96 * np.std(mine - others) / np.sqrt(len(mine))
    return f"NDCG {mine.mean():.4f} against {others.mean():.4f} (difference ±{margin:.4f})"


def thinned(log):
    """The cases' users and every nth other, so that implicit's 100 epochs take seconds."""
    if (step := log.likes.nnz // MOST_LIKES_FOR_BPR) < 2:
        return log
    kept = np.union1d(log.users, np.arange(0, log.likes.shape[0], step))
    name, users = f"{log.name}, {len(kept):,} users", np.searchsorted(kept, log.users)
    return Log(name, log.likes[kept], log.times[kept], users, log.answers)


def bpr(log, equal_work):
    model, given = BPR(max_steps=MOST_STEPS), csr_matrix(log.likes)
    epochs = min(model.epochs, model.max_steps // given.nnz)
    settings = {"factors": model.factors, "iterations": epochs} if equal_work else {}

    def theirs():
        with threadpool_limits(1, "blas"):
            peer = BayesianPersonalizedRanking(num_threads=cores(), random_state=0, **settings)
            peer.fit(given, show_progress=False)
        return peer

    def verdict(ours, peer):
        others = log.gains(lambda user: peer.item_factors @ peer.user_factors[user])
        return versus(log.gains_of(ours), others)

    title = "implicit, our factors and epochs" if equal_work else "implicit"
    race(log.name, "BPR", title, lambda: model.fit(log.likes), theirs, verdict)


def fpmc(log):
    def fit(epochs=1):
        return FPMC(epochs=epochs).fit(log.likes, times=log.times)

    def theirs():
        with patch("headrace.models.bpr.climb", reference_epoch):
            return fit()

    def verdict(ours, peer):
        gap = np.abs(ours.fitted.targets - peer.fitted.targets).max()
        whole = versus(log.gains_of(fit(FPMC.epochs)), log.gains_of(BPR().fit(log.likes)))
        return f"factors differ by at most {gap:.0e}; all epochs, beside BPR: {whole}"

    race(log.name, "FPMC, one epoch", "NumPy", fit, theirs, verdict)


def ease(log):
    model = EASE()
    matrix, note = busiest(log.likes, 1, model.max_items)
    users, given = log.users[:200], csr_matrix(matrix)

    def verdict(ours, peer):
        theirs = np.asarray(peer.get_score(users))
        gap = np.abs(ours.predict(users[:, None], np.arange(matrix.shape[1])) - theirs).max()
        return f"scores differ by at most {gap / np.abs(theirs).max():.0e} of the largest"

    def theirs():
        return DenseSLIMRecommender(given, model.regularization).learn()

    race(log.name, f"EASE{note}", "irspack", lambda: model.fit(matrix), theirs, verdict)


def alone(log, model):
    signal, seconds = timed(lambda: model.fit(log.likes, times=log.times).signal(), warm=False)
    few = replace(log, users=log.users[:2000], answers=log.answers[:2000])
    kept = few.gains(lambda user: score_all(signal, log.history(user)[:DEPTH]))
    figures = f"{few.gains_of(model).mean():.4f}", f"{kept.mean():.4f}", f"{seconds[0] * 1000:,.0f}"
    show(log.name, type(model).__name__, *figures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path)
    parser.add_argument("--ratings", nargs="+", type=Path, default=[])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="implicit")
    logs, kinds = [read(path) for path in arguments.logs], [(ItemKNN, 1), (UserKNN, 0)]
    heading("log", "model", "peer", "ms", "peer, ms", "as fast (in processor time)", "result")
    for log in logs:
        for kind, axis in kinds:
            cosine(log, kind, axis)
        bpr(thinned(log), equal_work=False)
        bpr(log, equal_work=True)
        fpmc(thinned(log))
        ease(log)
    for path in arguments.ratings:
        for kind, axis in kinds:
            pearson(path, kind, axis)
    heading("log", "model", "NDCG, 2,000 cases", "NDCG of its signal", "fit and signal, ms")
    for log in logs:
        for model in UserKNN(), ItemKNN(), BPR(), FPMC(), EASE():
            alone(log, model)


if __name__ == "__main__":
    main()
