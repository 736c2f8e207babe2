"""Each live signal's kernel against a few lines of NumPy."""

import numpy as np
import pytest

from headrace.data import counts as trends
from headrace.data.items import UNKNOWN, Items
from headrace.signals import covisitation as pairs
from headrace.signals import sgd
from headrace.signals.shared.sums import empty_sums


def test_items_keep_their_rows_as_the_table_grows():
    keys = np.random.default_rng(0).integers(1, 2**64, 5000, np.uint64)
    items = Items()
    for part in np.array_split(keys, 40):
        items.add(np.concatenate([part, part, keys[:1]]), {key: str(key) for key in part.tolist()})
    assert items.rows(keys).tolist() == list(range(5000))
    assert items.names == [str(key) for key in keys.tolist()]
    assert (items.rows(keys + np.uint64(1)) == UNKNOWN).all()


def test_trend_counts_the_people_and_lists_the_top_items():
    random = np.random.default_rng(0)
    rows, weights = random.integers(0, 600, 5000), random.uniform(0.1, 3, 5000)
    opens = random.random(5000) < 0.4
    trend, first = trends.empty_counts(600), random.random(5000) < 0.9
    for row, weight, opens_visit, is_first in zip(rows, weights, opens, first, strict=True):
        trends.count_event(trend, row, weight, 0.0, bool(opens_visit), bool(is_first))

    people = weights.clip(max=1) * first
    assert trend.people.tolist() == np.bincount(rows, first).tolist()

    later = weights.sum() - weights.cumsum()
    for scale, half_life in enumerate(trends.HALF_LIVES):
        counted = people * (opens | (scale < trends.FIRST_OPENER))
        expected = np.bincount(rows, counted * 2 ** (-later / half_life))
        found = [2 ** trends.log_count(trend, row, scale) for row in np.unique(rows)]
        assert found == pytest.approx(expected[np.unique(rows)], rel=1e-6, abs=1e-12)
        if scale in trends.TOP_SCALES:
            top_items = trend.top_items[trends.TOP_SCALES.index(scale)]
            best = np.argsort(-expected)[: min(np.count_nonzero(expected), trends.TOP_ITEMS)]
            assert top_items[: len(best)].tolist() == best.tolist()


def test_covisits_count_decayed_pairs_in_both_directions():
    random = np.random.default_rng(0)
    items, covisits = 30, pairs.empty_covisits(30)
    expected = np.zeros((pairs.COUNTS, items, items))
    for _ in range(500):
        row, *context = random.choice(items, pairs.STEPS + 1, replace=False)
        expected *= 2 ** (-100 / np.array(pairs.HALF_LIVES))[:, None, None]
        clock = covisits.rows[:, pairs.DECAYED_AT].max() + 100
        pairs.count_pairs(covisits, row, np.array(context, np.int32), 3, 2.0, clock)
        shares = 2 / np.arange(1, pairs.STEPS + 1)
        shares[3:] *= pairs.ACROSS_VISITS
        for both_ways in (pairs.FAST, pairs.SLOW):
            expected[both_ways, context, row] += shares
            expected[both_ways, row, context] += shares / 2
        expected[pairs.NEXT, context[0], row] += shares[0]
        expected[pairs.BACK, row, context] += shares

    found = np.zeros_like(expected)
    for row, count in np.ndindex(items, pairs.COUNTS):
        stored = covisits.counts[row, count] * pairs.decay_since(covisits, row, count, clock)
        np.add.at(found[count, row], covisits.partners[row], stored)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6)

    liked, weights = np.array([4, 9, 2], np.int32), np.array([1, 2, 1], np.float32)
    around = empty_sums(items, items)
    pairs.add_partners(around, covisits, liked, weights, clock)
    for lane, (name, (count, decay)) in enumerate(pairs.FEATURES.items()):
        shares = expected[count] / (expected[count].sum(1, keepdims=True) + pairs.PRIOR)
        reading = (weights * [not name.startswith("earlier"), decay, decay**2]) @ shares[liked]
        np.testing.assert_allclose(
            around.values[around.places, lane], reading, rtol=1e-3, atol=1e-6
        )


def test_a_full_row_drops_its_weakest_partner():
    covisits, context = pairs.empty_covisits(100), np.full(pairs.STEPS, -1, np.int32)
    context[0] = 0
    for partner in range(1, pairs.PARTNERS + 2):
        pairs.count_pairs(covisits, partner, context, 1, 0.5 if partner == 7 else 1.0, 1.0)
    assert set(covisits.partners[0]) == set(range(1, pairs.PARTNERS + 2)) - {7}


def test_an_sgd_step_is_adagrad_on_the_sampled_softmax():
    random = np.random.default_rng(0)
    sequence = sgd.empty_embeddings(5000)
    sequence.vectors[:] = random.normal(0, 0.3, sequence.vectors.shape)
    sequence.pool[:], sequence.counters[0] = np.arange(100, 100 + sgd.POOL), sgd.POOL
    before, context = sequence.vectors.copy(), np.array([1, 2, 3], np.int32)
    negatives, odds = np.zeros(sgd.NEGATIVES + 1, np.int32), np.zeros(sgd.NEGATIVES + 1, np.float32)
    sgd.learn_step(sequence, 0, context, np.float32(1), negatives, odds)
    assert negatives[0] == 0 and len(set(negatives)) == len(negatives)

    def stepped(old, slopes, shrinks):
        rates = sgd.RATE / np.sqrt((slopes**2).sum(1) + sgd.FIRST_SQUARE)
        return old + rates[:, None] * (slopes - sgd.RIDGE * shrinks[:, None] * old)

    for head, decay in enumerate(sgd.DECAYS):
        shares = decay ** np.arange(3) / np.linalg.norm(decay ** np.arange(3))
        earlier, nexts = before[context, sgd.AS_CONTEXT, head], before[negatives, sgd.AS_NEXT, head]
        target, odds = np.eye(len(negatives))[0], np.exp(nexts @ (shares @ earlier))
        errors = target - odds / odds.sum()
        expected = stepped(nexts, np.outer(errors, shares @ earlier), target)
        assert sequence.vectors[negatives, sgd.AS_NEXT, head] == pytest.approx(expected, abs=1e-5)
        expected = stepped(earlier, np.outer(shares, errors @ nexts), shares**2)
        assert sequence.vectors[context, sgd.AS_CONTEXT, head] == pytest.approx(expected, abs=1e-5)
