"""Fifteen iterations of ALS, on one objective and to one loss."""

from functools import cache, partial

import numpy as np
from irspack import IALSRecommender
from threadpoolctl import threadpool_limits

from bench.harness.measure import alternate, require, timed
from bench.speed.peer_worker import implicit_als
from bench.speed.results import Result
from bench.speed.stage import DEFAULTS, numbered, ones_at
from headrace.kernels.jit import cores
from headrace.models.als import ALS
from headrace.models.als.cg import STEPS

ITERATIONS, TOLERANCE = 15, 1.005
PEER_DEFAULT_STEPS = 3
TARGETS = {"irspack": 2, "implicit": 4}


@cache
def log_matrix(stage):
    return ones_at(numbered(stage.events["user"])[1], numbered(stage.events["item"])[1])


@cache
def dense_matrix(stage):
    """Shaped like a film-rating log: 145 events a user, a long tail of items, 50 tastes."""
    events, random = stage.options.dense_events, np.random.default_rng(0)
    users, items = max(events // 145, 50), max(events // 750, 500)
    activity = random.lognormal(0, 1, users)
    lengths = random.multinomial(events * 3 // 2, activity / activity.sum())
    user = np.repeat(np.arange(users, dtype=np.int32), lengths)
    item = (items * random.random(len(user), np.float32) ** 3).astype(np.int32)
    tastes = random.integers(50, size=(users, 4), dtype=np.int32)
    own = item // 50 * 50 + tastes[user, random.integers(4, size=len(user), dtype=np.int8)]
    item = np.where(random.random(len(user), np.float32) < 0.6, own, item) % items
    matrix = ones_at(user, item, (users, items))
    # Repeats were merged, so more were drawn than are wanted.
    matrix.data[random.permutation(matrix.nnz)[events:]] = 0
    matrix.eliminate_zeros()
    return matrix


def our_als(factors, iterations=ITERATIONS):
    return ALS(factors, DEFAULTS.alpha, DEFAULTS.regularization, iterations=iterations)


def fit_headrace(matrix, factors, steps):
    als = our_als(factors).fit(matrix)
    return als.user_factors, als.item_factors


def fit_implicit(matrix, factors, steps):
    model = implicit_als(factors, ITERATIONS)
    model.cg_steps = steps
    model.fit(matrix, show_progress=False)
    return model.user_factors, model.item_factors


def fit_irspack(matrix, factors, steps):
    model = IALSRecommender(
        matrix * DEFAULTS.alpha,
        n_components=factors,
        alpha0=1,
        reg=DEFAULTS.regularization,
        nu=0,
        loss_type="ORIGINAL",
        max_cg_steps=steps,
        n_threads=cores(),
        train_epochs=ITERATIONS,
    )
    model.start_learning()
    for _ in range(ITERATIONS):  # `learn` would draw a progress bar.
        model.run_epoch()
    return model.get_user_embedding(), model.get_item_embedding()


class Solver:
    """Calling it gives the seconds of one fit. The first fit's loss is Headrace's `ALS.loss`."""

    def __init__(self, fit, matrix, factors, steps):
        self._fit, self.steps = partial(fit, matrix, factors, steps), steps
        judge = our_als(factors)
        (judge.user_factors, judge.item_factors), self.first = self._timed()
        self.loss = judge.loss(matrix)

    def __call__(self):
        return self._timed()[1]

    def _timed(self):
        with threadpool_limits(1, "blas"):
            return timed(self._fit)


def fastest(fit, matrix, factors, loss, fewest):
    """The peer with the fewest conjugate-gradient steps that reach the loss, or its default."""
    for steps in range(fewest, PEER_DEFAULT_STEPS + 1):
        solver = Solver(fit, matrix, factors, steps)
        if solver.loss <= loss * TOLERANCE:
            break
    return solver


def compare(data, factors, stage, repeats):
    matrix = {"log": log_matrix, "dense": dense_matrix}[data](stage)
    our_als(factors, 2).fit(matrix[:100])
    ours, fewest = Solver(fit_headrace, matrix, factors, STEPS), stage.options.fewest_steps
    peers = {
        name: fastest(fit, matrix, factors, ours.loss, fewest)
        for name, fit in {"implicit": fit_implicit, "irspack": fit_irspack}.items()
    }
    best = min(peer.loss for peer in peers.values())
    require(ours.loss <= best * TOLERANCE, f"Headrace's loss is {ours.loss / best - 1:.2%} higher")
    sides = [ours, *peers.values()]
    later = alternate(repeats - 1, *sides[::-1])[::-1]
    seconds, *others = ([side.first, *own] for side, own in zip(sides, later, strict=True))
    for (name, peer), theirs in zip(peers.items(), others, strict=True):
        note = f"with {peer.steps} CG steps its loss is {peer.loss / ours.loss - 1:+.2%} from ours."
        label = f"ALS, {'the log' if data == 'log' else 'dense rows'}, k = {factors}, `{name}`"
        yield Result(label, "s", seconds, TARGETS[name], f"`{name}`", theirs, note)
