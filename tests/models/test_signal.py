import numpy as np
from numpy.testing import assert_allclose

from headrace.models.item_scores import ItemScores, score_candidates, signal_scratch


def test_candidates_score_by_the_formula_and_unknown_items_say_nothing():
    random = np.random.default_rng(0)
    bias, targets, history, last, weights = (
        random.standard_normal((30, *width), np.float32) for width in [[], [48], [32], [16], [5]]
    )
    partners = random.integers(30, size=(30, 5), dtype=np.int32)
    signal = ItemScores(bias, targets, history, last, partners, weights)
    scratch, out = signal_scratch(signal), np.empty(32, np.float32)
    for liked in [3, 30, 8, 1], [99, 2], [], [7]:
        known = [item for item in liked if item < 30]
        newest = last[liked[0]] if liked and liked[0] < 30 else np.zeros(16)
        user = np.r_[history[known].sum(0) / np.sqrt(max(len(known), 1)), newest]
        votes = np.bincount(partners[known].ravel(), weights[known].ravel(), 30)
        candidates = np.arange(-1, 31, dtype=np.int32)
        score_candidates(signal, np.array(liked, np.int32), candidates, scratch, out)
        assert_allclose(out, np.r_[0, bias + targets @ user + votes, 0], atol=1e-4)
