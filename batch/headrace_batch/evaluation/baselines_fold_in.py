"""The textbook baseline: ALS at each refit, exact fold-in between, and popularity for the rest."""

from itertools import product

import numpy as np

from headrace.arrays import Floats
from headrace.model.als import ALS
from headrace.model.fold_in import eigenbasis, fold_in, fold_in_scratch
from headrace.model.replay import Replay
from headrace_batch.evaluation.baselines import Lister, mean_ndcg, trending
from headrace_batch.evaluation.cases import Cases
from headrace_batch.evaluation.protocol import Run, Track

ALPHAS, RIDGES = (3.0, 40.0), (20.0, 200.0)

_FACTORS, _ITERATIONS = 64, 10
_SCORES_AT_ONCE = 4_000_000


def best_fold_in(replay: Replay, cases: Cases, k: int, periods: list[slice], track: Track) -> Run:
    """Settings compete over all cases on the first refit; the winner gets the later refits."""
    popular = trending(replay, cases, k, np.inf)
    grid = track("Fold-in, choosing settings", list(product(ALPHAS, RIDGES)))
    runs = (fold_in_run(replay, cases, k, alpha, ridge) for alpha, ridge in grid)
    best = max(runs, key=lambda run: mean_ndcg(run.lists, cases))
    for period in track("Fold-in, refitting", periods[1:]):
        run = fold_in_run(replay, cases[period], k, **best.settings)
        best.lists[period], best.cold[period] = run.lists, run.cold
    best.lists[best.cold] = popular[best.cold]
    return best


def fold_in_run(replay: Replay, cases: Cases, k: int, alpha: float, regularization: float) -> Run:
    """Against factors fitted before the first case. A cold user's list is left empty."""
    matrix = replay.matrix_before(int(cases.instants[0]))
    matrix.data[:] = 1
    als = ALS(_FACTORS, alpha, regularization, iterations=_ITERATIONS).fit(matrix)
    factors, eigenvalues = eigenbasis(als.item_factors)
    diagonal = eigenvalues + np.float32(regularization)
    users, cold = np.zeros((len(cases), _FACTORS), np.float32), np.ones(len(cases), np.bool_)
    scratch, past = fold_in_scratch(_FACTORS), replay.past
    for case, (start, stop) in enumerate(zip(cases.starts, cases.stops, strict=True)):
        rows = past.row[start:stop]
        rows = np.unique(rows[(past.weight[start:stop] > 0) & (rows < len(factors))])
        if len(rows):
            boosts: Floats = np.full(len(rows), alpha, np.float32)
            fold_in(factors, diagonal, rows, boosts, len(rows), scratch, users[case])
            cold[case] = False

    lister, warm = Lister(replay, cases, k), np.flatnonzero(~cold)
    for block in np.array_split(warm, len(warm) * len(factors) // _SCORES_AT_ONCE + 1):
        for case, scores in zip(block.tolist(), users[block] @ factors.T, strict=True):
            lister.fill(case, scores)
    return Run(lister.lists, cold, {"alpha": alpha, "regularization": regularization})
