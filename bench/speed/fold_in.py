"""From a history to its top 20 unseen items, with no servers."""

import time
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from bench.harness.measure import alternate, require
from bench.speed.als import log_matrix, our_als
from bench.speed.peer_worker import implicit_als, use_best_threads
from bench.speed.results import Result
from bench.speed.stage import DEFAULTS, numbered
from headrace.data.query import Query
from headrace.settings import Settings
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.store import Store

K, USERS, SINGLES = DEFAULTS.list_size, 1000, 200


def compare(stage, repeats):
    """The users are those of evenly spaced events among the last tenth."""
    matrix, (names, user) = log_matrix(stage), numbered(stage.events["user"])
    chosen = user[np.linspace(len(stage.old), len(user) - 1, USERS).astype(int)]
    als = our_als(DEFAULTS.factors, DEFAULTS.iterations).fit(matrix)
    peer = implicit_als(DEFAULTS.factors, 0)
    peer.item_factors = als.item_factors

    def theirs(rows):
        return peer.recommend(np.arange(rows.shape[0]), rows, K, recalculate_user=True)

    top, (_, scores) = als.recommend(matrix[chosen], K), theirs(matrix[chosen])
    agree = np.allclose(top.scores, scores.clip(0), rtol=1e-2, atol=1e-4)
    require(agree, "the two fold-ins give different lists")

    stage.redis.restore()
    with Store.open(Settings(redis_url=stage.redis.url)) as store:
        live, now = LiveEngine(store, DEFAULTS, checkpoints=False), stage.old["timestamp"].max()
        live.close()
        for label, groups in (
            ("one user", chosen[:: USERS // SINGLES, None]),
            (f"{USERS:,} users", [chosen] * 3),
        ):
            rows = [matrix[group] for group in groups]
            pasts = [store.histories.read([names[u] for u in group]).histories for group in groups]
            blas = use_best_threads(peer, lambda blas, rows=rows: _timer(theirs, rows, blas)())
            ours, peers, whole = alternate(
                repeats,
                _timer(lambda some: als.recommend(some, K), rows),
                _timer(theirs, rows, blas),
                _timer(lambda past: live.engine.recommend(past, Query(K), now * 1000), pasts),
            )
            note = f"the whole engine's list, with every signal, takes {median(whole):.3g} ms."
            yield Result(f"Fold-in and top-{K}, {label}", "ms", ours, 5, "`implicit`", peers, note)


def _timer(call, inputs, blas_threads=1):
    def milliseconds():
        with threadpool_limits(blas_threads, "blas"):
            call(inputs[0])
            start = time.perf_counter()
            for given in inputs:
                call(given)
            return 1000 * (time.perf_counter() - start) / len(inputs)

    return milliseconds
