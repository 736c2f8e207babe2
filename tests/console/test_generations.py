"""The generations in Chromium, and the same words from `headrace status`."""

import re

import pytest
from playwright.sync_api import expect

from headrace.events.memory import to_events
from headrace.reports.generations import judgements
from headrace.reports.status import status, status_rows
from headrace.store.generations.manifest import Comparison, GateScores, Pair, Verdict
from headrace.store.store import Store
from headrace_batch.refit import Rejected, refit, rollback
from headrace_cli.demo.shop import simulate
from headrace_stream.api import serve_in_background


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


@pytest.mark.slow
@pytest.mark.usefixtures("brief_training")
def test_a_bad_refit_a_rollback_and_nine_idle_days_are_each_told(page, settings, monkeypatch):
    good = settings.model_copy(update={"api_port": 0, "remake_share": 0})
    bad = good.model_copy(update={"regularization": 1e9})
    with Store.open(good) as store, serve_in_background(good, status=status) as address:

        def told(*texts):
            page.reload()
            printed = " ".join(text for _, text in status_rows(status(store))).replace("`", "")
            for text in texts:
                expect(page.locator("#result")).to_contain_text(text)
                assert text in printed

        page.goto(f"{address}/#generations")
        told("No generation yet")
        store.histories.load(to_events(simulate(events=6000, users=300), good))
        refit(store, good)
        with pytest.raises(Rejected):
            refit(store, bad)
        told("The last refit was rejected", "Generation 1 is serving")
        refit(store, bad, force=True)
        told("Forced past the checks", "Generation 2 is serving", "run headrace rollback")
        (first, *_) = status(store).judgements[2]
        expect(page.get_by_role("row").nth(1)).to_contain_text(first.verdict.capitalize())
        rollback(store, good)
        told("Rolled back", "Generation 2 was dropped", "Generation 1 is serving")
        assert dict(status_rows(status(store)))["Last refit"].endswith("and was rolled back")
        expect(page.get_by_role("definition")).to_contain_text(
            ["from generation 2 to generation 1", "promoted by force", "made generation 1"]
        )

        later = store.seconds() + 9 * 86_400 + 60
        monkeypatch.setattr(Store, "seconds", lambda _: later)
        told("No refit for 9 days", "headrace refit --nightly")
