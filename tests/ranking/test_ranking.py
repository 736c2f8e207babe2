"""Selection, search and the ranker's kernels against a few lines of NumPy."""

import numpy as np
import pytest

from headrace.data.profile import HIDDEN
from headrace.kernels.simd import LANES
from headrace.kernels.topk import select_best
from headrace.ranking.features import ITEM_FEATURES, USER_FEATURES
from headrace.ranking.ranker import UNITS, Ranker, fixed_blend, score
from headrace.ranking.ranking import keep_best
from headrace.ranking.workspace import empty_workspace
from headrace.signals.candidates import admit_nearest
from headrace.signals.factors import arrange
from headrace.training.examples import STEP, Examples, answer_ranks
from headrace.training.ranker import ENOUGH_EXAMPLES, add_slopes, fit_ranker


@pytest.mark.parametrize("levels", [3, 10**6])
@pytest.mark.parametrize("length", [0, 5, 64, 1001])
def test_the_best_positive_scores_are_selected(length, levels):
    scores = np.random.default_rng(0).integers(-levels, levels, length + LANES).astype(np.float32)
    chosen = np.zeros(64, np.int32)
    chosen = chosen[: select_best(scores, length, 40, chosen)]
    assert min(40, (scores > 0).sum()) <= len(set(chosen)) == len(chosen) <= 45
    assert sorted(scores[chosen]) == sorted(scores[scores > 0])[::-1][: len(chosen)][::-1]


@pytest.mark.parametrize("count", [0, 3, 200])
def test_the_top_is_kept_in_order(count):
    scores, rows = np.random.default_rng(0).normal(size=256), np.arange(256, dtype=np.int32) + 5
    best_rows, best_scores = np.zeros(10, np.int32), np.zeros(10, np.float32)
    kept = keep_best(rows, scores.astype(np.float32), count, best_rows, best_scores)
    assert best_rows[:kept].tolist() == rows[np.argsort(-scores[:count])[:10]].tolist()


def test_pruning_by_norm_finds_the_exact_top_of_the_unseen_items():
    random = np.random.default_rng(0)
    factors = (random.normal(size=(5000, 32)) * random.lognormal(size=(5000, 1))).astype(np.float32)
    taste, user = arrange(factors, np.ones(32)), random.normal(size=32).astype(np.float32)
    best = np.argsort(-factors @ user)
    candidates = empty_workspace(5000, 32, 10).candidates
    candidates.marks[best[:5]] = HIDDEN
    admit_nearest(candidates, taste, user, np.linalg.norm(user), 20)
    found = candidates.rows[: candidates.filled[0]]
    assert len(found) >= 20
    assert set(found) == set(best[5 : 5 + len(found)])


@pytest.mark.parametrize("extras", [0, 3])
def test_the_rankers_scores_and_slopes(extras):
    random = np.random.default_rng(0)

    def noise(*shape):
        return random.normal(0, 0.5, shape).astype(np.float32)

    ranker = Ranker(*(noise(*part.shape) for part in fixed_blend(extras=extras)))
    user, tiles = noise(len(USER_FEATURES)), noise(3, len(ranker.linear), LANES)
    units, scores, errors = noise(3, UNITS, LANES), noise(3 * LANES), noise(3 * LANES)
    score(ranker, user, tiles, noise(UNITS), units, scores)
    x, u = tiles.transpose(0, 2, 1).reshape(3 * LANES, -1), np.append(user, 1)
    active = np.maximum(x @ ranker.hidden + u @ ranker.by_user, 0)
    assert scores == pytest.approx(x @ ranker.linear + active @ ranker.output, abs=1e-4)

    slopes = Ranker(*map(np.zeros_like, ranker))
    add_slopes(ranker, user, tiles, units, errors, slopes)
    back = np.outer(errors, ranker.output) * (active > 0)
    expected = (errors @ x, x.T @ back, np.outer(u, back.sum(0)), errors @ active)
    for found, slope in zip(slopes, expected, strict=True):
        assert found == pytest.approx(slope, abs=1e-4)


def examples_where_the_user_decides(count):
    """The answer has the highest first feature for some users, and the lowest for the others."""
    random = np.random.default_rng(count)
    tiles = random.normal(3, 2, (count, len(ITEM_FEATURES), LANES)).astype(np.float32)
    users = random.integers(0, 2, (count, len(USER_FEATURES))).astype(np.float32)
    answers = np.where(users[:, 0], tiles[:, 0].argmax(1), tiles[:, 0].argmin(1)).astype(np.int32)
    starts, counts = np.arange(count), np.full(count, LANES, np.int32)
    return Examples(
        starts, users, starts, counts, answers, answers < 0, (tiles / STEP).astype(np.int16)
    )


def test_the_ranker_learns_what_no_blend_could():
    ranker = fit_ranker(examples_where_the_user_decides(3000), seed=0)
    assert np.mean(answer_ranks(ranker, examples_where_the_user_decides(500)) == 0) > 0.8


def test_too_few_examples_leave_the_fixed_blend():
    ranker = fit_ranker(examples_where_the_user_decides(ENOUGH_EXAMPLES - 1), seed=0)
    assert all((part == blend).all() for part, blend in zip(ranker, fixed_blend(), strict=True))
