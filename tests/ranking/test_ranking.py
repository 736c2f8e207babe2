"""Selection, search and the ranker's kernels against a few lines of NumPy."""

import numpy as np
import pytest

from headrace.data.candidates import empty_candidates
from headrace.data.profile import HIDDEN
from headrace.kernels.simd import LANES
from headrace.kernels.topk import keep_best, select_best
from headrace.models.als.search import add_nearest, arrange
from headrace.ranking.ranker import UNITS, Ranker, Weights, clip, score, zero_weights
from headrace.training.examples import STEP, Examples, answer_ranks
from headrace.training.ranker import ENOUGH_EXAMPLES, add_slopes, fit_ranker

FEATURES, USER_FEATURES = list("abcdefghijklmnop"), list("uvw")
BLEND = Ranker.linear(dict.fromkeys(FEATURES, 0.0) | {"b": 0.1}, USER_FEATURES)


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
    candidates = empty_candidates(np.zeros(5000, np.uint8), 20)
    candidates.flags[best[:5]] = HIDDEN
    add_nearest(candidates, taste, user, 20)
    found = candidates.rows[: candidates.filled[0]]
    assert len(found) >= 20
    assert set(found) == set(best[5 : 5 + len(found)])


@pytest.mark.parametrize("extras", [0, 3])
def test_the_rankers_scores_and_slopes(extras):
    random = np.random.default_rng(0)

    def noise(*shape):
        return random.normal(0, 0.5, shape).astype(np.float32)

    ranker = Weights(
        *(noise(*part.shape) for part in zero_weights(32 + extras, len(USER_FEATURES)))
    )
    user, tiles = noise(len(USER_FEATURES)), noise(3, len(ranker.linear), LANES)
    units, scores, errors = noise(3, UNITS, LANES), noise(3 * LANES), noise(3 * LANES)
    score(ranker, user, tiles, noise(UNITS), units, scores)
    x, u = tiles.transpose(0, 2, 1).reshape(3 * LANES, -1), np.append(user, 1)
    active = np.maximum(x @ ranker.hidden + u @ ranker.by_user, 0)
    assert scores == pytest.approx(x @ ranker.linear + active @ ranker.output, abs=1e-4)

    slopes = Weights(*map(np.zeros_like, ranker))
    add_slopes(ranker, user, tiles, units, errors, slopes)
    back = np.outer(errors, ranker.output) * (active > 0)
    expected = (errors @ x, x.T @ back, np.outer(u, back.sum(0)), errors @ active)
    for found, slope in zip(slopes, expected, strict=True):
        assert found == pytest.approx(slope, abs=1e-4)


def examples_where_the_user_decides(count):
    """The answer has the highest first feature for some users, and the lowest for the others."""
    random = np.random.default_rng(count)
    tiles = random.normal(3, 2, (count, len(FEATURES), LANES)).astype(np.float32)
    users = random.integers(0, 2, (count, len(USER_FEATURES))).astype(np.float32)
    answers = np.where(users[:, 0], tiles[:, 0].argmax(1), tiles[:, 0].argmin(1)).astype(np.int32)
    starts, counts = np.arange(count), np.full(count, LANES, np.int32)
    return Examples(users, starts, counts, answers, answers * 0, (tiles / STEP).astype(np.int16))


def test_the_ranker_learns_what_no_blend_could():
    ranker = fit_ranker(examples_where_the_user_decides(3000), BLEND, seed=0)
    assert np.mean(answer_ranks(ranker.weights, examples_where_the_user_decides(500)) == 0) > 0.8


def test_features_are_clipped_to_the_range_that_the_ranker_was_trained_on():
    examples = examples_where_the_user_decides(500)
    examples.tiles[:, 1] = 0
    ranker = Ranker.load(fit_ranker(examples, BLEND, seed=0).state("r."), "r.")
    tiles = np.random.default_rng(0).normal(0, 50, (2, len(FEATURES), LANES)).astype(np.float32)
    seen, user = examples.tiles * STEP, np.array([-5, 0.5, 5], np.float32)
    expected = tiles.clip(seen.min((0, 2))[:, None], seen.max((0, 2))[:, None])
    expected[:, 1] = tiles[:, 1]  # It never varied, so it keeps its blend, which has no range.
    clip(ranker.bounds, user, tiles)
    np.testing.assert_equal(tiles, expected)
    assert user.tolist() == [0, 0.5, 1]


def test_too_few_examples_leave_the_fixed_blend():
    ranker = fit_ranker(examples_where_the_user_decides(ENOUGH_EXAMPLES - 1), BLEND, seed=0)
    assert ranker is BLEND


def test_weights_follow_their_features_names():
    ranker = fit_ranker(examples_where_the_user_decides(500), BLEND, seed=0)
    other = ranker.over(["new", *FEATURES[::-1]], USER_FEATURES[::-1])
    assert not other.weights.hidden[0].any()
    np.testing.assert_equal(other.over(FEATURES, USER_FEATURES), ranker)
