"""The kNNs, BPR and EASE beside their peers: the time to fit, and whether they agree.

Every event is a like. Up to 5,000 users have their last new item held out, and NDCG@10 is for that
item among all that they lack. Logs under --ratings need a value column, and are for Pearson.
"""

import time
import warnings
from dataclasses import dataclass

import numpy as np
from implicit.bpr import BayesianPersonalizedRanking
from implicit.nearest_neighbours import CosineRecommender
from irspack import DenseSLIMRecommender
from scipy.sparse import csr_array, csr_matrix
from threadpoolctl import threadpool_limits

from bench.harness.logs import add_log, cells_of, name_of
from bench.harness.measure import best_of
from bench.harness.tables import header, row
from headrace import BPR, EASE, ItemKNN, UserKNN
from headrace.kernels.jit import cores

CASES, K, MOST_RUNS = 5000, 10, 7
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
        users, last, targets, bias = model.fitted
        return self.gains(lambda u: targets @ np.r_[users[u], last[model.newest[u]]] + bias)


def read(path):
    rows, columns = cells_of(path, "first").select("row", "column").to_numpy().T
    counts = np.bincount(rows)
    users = np.random.default_rng(0).permutation(np.flatnonzero(counts > 1))[:CASES]
    held = np.argsort(rows, kind="stable")[np.cumsum(counts)[users] - 1]
    kept = np.delete(np.arange(len(rows)), held)
    times = csr_array((kept + 1.0, (rows[kept], columns[kept])), (len(counts), columns.max() + 1))
    return Log(name_of(path), times.sign().astype("f4"), times, users, columns[held])


def timed_fit(fit):
    """The best of as many runs as a second allows."""
    found = best_of(fit, MOST_RUNS, seconds=1)
    time.sleep(0.1)  # A peer's idle threads spin for a while.
    return found


def race(name, model, peer, ours, theirs, verdict):
    ours()  # Loads the kernels.
    (mine, seconds), (others, peer_seconds) = timed_fit(ours), timed_fit(theirs)
    speed = "{:.1f}x ({:.1f}x)".format(*peer_seconds / seconds)
    times = f"{seconds[0] * 1000:,.0f}", f"{peer_seconds[0] * 1000:,.0f}"
    row(name, model, peer, *times, speed, verdict(mine, others))


def busiest(matrix, axis, most):
    """The matrix with at most so many rows (axis 0) or columns, and words that say so."""
    if matrix.shape[axis] <= most:
        return matrix, ""
    kept = np.sort(np.argsort(-matrix.count_nonzero(1 - axis), kind="stable")[:most])
    return matrix[:, kept] if axis else matrix[kept], f", {most:,} busiest"


def all_neighbours(model, matrix):
    model.fit(matrix)
    return model.table if isinstance(model, ItemKNN) else model._space.table(model.neighbours)


def same_neighbours(ours, row_of_peer):
    """A list is the same if it has the peer's similarities, and its names but for a tied last."""
    same, (count, k) = [], ours.indices.shape
    for at in range(0, count, count // 1000 + 1):
        theirs = row_of_peer(at)
        theirs[at] = 0
        best, mine = np.sort(theirs.clip(0))[::-1][:k], ours.similarities[at]
        clear = mine > best[-1] + 1e-5
        named = np.allclose(theirs[ours.indices[at, clear]], mine[clear], atol=1e-5)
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

    rows, columns, values = cells_of(path, "last").select("row", "column", "value")
    matrix = csr_array((values.to_numpy(), (rows.to_numpy(), columns.to_numpy())))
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
        name_of(path),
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


def add_options(parser):
    add_log(parser, "logs", nargs="*")
    add_log(parser, "--ratings", nargs="+", default=[])


def run(given):
    warnings.filterwarnings("ignore", module="implicit")
    kinds = (ItemKNN, 1), (UserKNN, 0)
    header("log", "model", "peer", "ms", "peer, ms", "as fast (in processor time)", "result")
    for log in map(read, given.logs):
        for kind, axis in kinds:
            cosine(log, kind, axis)
        bpr(thinned(log), equal_work=False)
        bpr(log, equal_work=True)
        ease(log)
    for path in given.ratings:
        for kind, axis in kinds:
            pearson(path, kind, axis)
