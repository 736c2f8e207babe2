"""Reasons are taken from the real scores."""

import pytest

from engine.shelves import NOW, Shop, listing
from headrace.data.histories import visit
from headrace.data.query import Query, Reasons


@pytest.mark.parametrize("user", ["0", "1", "stranger"])
def test_the_parts_add_up_to_the_score(user):
    shop = Shop()
    assert shop.engine.scorers["for-you"].ranker.weights.output.any()
    shop.put([listing(1000)])
    entries = shop.entries(user, k=40) + shop.entries(user, candidates=("1000",))
    histories = shop.store.read(["7", user])
    reasons = shop.engine.explain(histories, 1, [entry.item for entry in entries], NOW)
    sums = [sum(each.signals.values()) for each in reasons]
    assert sums == pytest.approx([entry.score for entry in entries], abs=1e-4)
    if user == "stranger":
        assert (reasons[0].signals.keys(), reasons[0].because) == ({"trend", "base"}, [])
    else:
        assert {"fold_in", "sgd", "covisitation", "trend"} <= reasons[0].signals.keys()
        assert reasons[-1].signals.keys() <= {"content", "base"}


def test_a_similar_items_parts_add_up_too():
    engine = Shop().engine
    best = engine.similar("2", Query(), NOW).entries(0)[0]
    (reasons,) = engine.explain(visit(["2"], NOW), 0, [best.item], NOW, Query(placement="similar"))
    assert sum(reasons.signals.values()) == pytest.approx(best.score, abs=1e-4)
    assert [item for item, _ in reasons.because] == ["2"]


def test_an_entry_is_put_down_to_the_users_item_of_its_own_aisle():
    reasons = Shop().engine.explain(visit(["4", "5", "6"], NOW), 0, ["0", "1", "2"], NOW)
    assert [each.because[0][0] for each in reasons] == ["4", "5", "6"]


def test_an_item_with_no_score_has_no_reasons():
    reasons = Shop().engine.explain(visit(["4"], NOW), 0, ["unknown", "4"], NOW)
    assert reasons == [Reasons({}, [])] * 2
