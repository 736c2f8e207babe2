"""The generations in Chromium. What goes wrong with them is tested with the overview."""

import re

import pytest
from playwright.sync_api import expect

from headrace.reports.generations import judgements
from headrace.store.generations.manifest import Comparison, GateScores, Pair, Verdict


def test_the_served_generation_is_marked(page, address):
    page.goto(f"{address}/#generations")
    expect(page.get_by_role("row", name=re.compile(r"^1 ?serving"))).to_contain_text("3,003")
    expect(page.get_by_role("group", name="Model")).to_contain_text("fineGeneration 1")


@pytest.mark.parametrize(
    ("low", "high", "word"),
    [(0.001, 0.02, "better"), (-0.01, 0.03, "no clear difference"), (-0.02, -0.001, "worse")],
)
def test_the_verdict_is_from_the_same_events_and_not_from_the_own_score(low, high, word):
    current = Comparison(600, 0.3 + (low + high) / 2, 0.3, low, high)
    scores = GateScores(900, 0.9, current, excess_loss=0, longest_norm=Pair(1, 1))
    (found,) = judgements(Verdict(scores, (), ()))
    assert (found.verdict, found.events) == (word, 600)
    assert found.change == pytest.approx((low + high) / 2 / 0.3)
