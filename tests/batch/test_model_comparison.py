import numpy as np
import polars as pl
import pytest

from batch.logs import START, as_log, clicks_by_taste, stars_by_taste
from headrace import HeadraceError, Recommender, Settings
from headrace.models import MODELS
from headrace.training.cases import Cases
from headrace_batch.evaluation import wording
from headrace_batch.evaluation.evaluate import evaluate
from headrace_batch.evaluation.models import chosen_models, run_models
from headrace_batch.evaluation.protocol import silently
from headrace_batch.evaluation.ratings import rating_errors
from headrace_batch.evaluation.report import html_report

STARS = Settings(rating_scale=(1, 5))


def test_every_model_finds_tastes_in_stars_and_the_report_shows_it():
    found = evaluate(as_log(stars_by_taste(2000)), STARS, k=3, models=list(MODELS))
    assert list(found.models) == list(MODELS) and not found.skipped
    page, errors = html_report(found, "stars"), found.ratings
    for name, scores in found.models.items():
        assert scores.hit_rate.value > found.contenders["trending"].hit_rate.value, name
        assert f"{scores.ndcg.value:.4f}" in page and scores.fit_seconds > 0
    # Low ratings are predicted too. The noise is 0.5, and the ratings' spread 1.58.
    assert errors.cases > 1.7 * found.cases
    assert errors.rmse_as_fitted.pop("mean rating").value == pytest.approx(1.58, abs=0.1)
    assert errors.rmse.keys() == {"Headrace", "biased-mf", "svd++", "fm"}
    assert {"user-knn", "item-knn"} <= errors.rmse_as_fitted.keys()
    for error in *errors.rmse.values(), *errors.rmse_as_fitted.values():
        assert 0.45 < error.value < 0.8 and f"{error.value:.4f}" in page


def test_models_of_ratings_are_skipped_where_values_are_quantities():
    purchases = clicks_by_taste(600).with_columns(event=pl.lit("purchase"), value=2)
    found = evaluate(as_log(purchases), Settings(), models=["fm", "ease", "svd++"])
    assert (list(found.models), found.ratings) == (["ease"], None)
    (line,) = wording.skips(found)
    assert line.startswith("Skipped fm, svd++: ") and "rating_scale" in line


def test_no_models_list_changes_when_its_own_instant_and_the_future_do():
    def every_list(events):
        log = as_log(events)
        replay = log.replay(STARS)
        cases = Cases.at(replay, np.arange(cut - 40, cut + 1))
        halves = [slice(0, 20), slice(20, 41)]
        runs = run_models(log, replay, cases, 5, halves, list(MODELS), silently)
        return np.array([run.lists for _, run in runs])

    events, cut = stars_by_taste(1000).filter(pl.col("value") > 3), 400
    # Other cells, so that no earlier rating is replaced.
    future = events[cut:].with_columns(item=pl.col("item") ^ 1)
    np.testing.assert_array_equal(every_list(events), every_list(pl.concat([events[:cut], future])))


@pytest.mark.usefixtures("brief_training")
def test_headraces_rmse_is_that_of_the_shipped_engine():
    events = stars_by_taste(1000)
    log = as_log(events)
    refit = int(log.replay(STARS).times.searchsorted((START + 950) * 10**6))
    cut = int(log.replay(STARS).times[refit]) // 10**6 - START
    found = rating_errors(log, STARS, [refit], 1000, [], silently)

    recommender, errors = Recommender(STARS), []
    recommender.learn(events[:cut])
    recommender.refit()
    for event in events[cut:].to_dicts():
        errors.append(recommender.predict(event["user"], event["item"])[0] - event["value"])
        recommender.learn([event])
    assert found.rmse["Headrace"].value == pytest.approx(np.sqrt(np.mean(np.square(errors))), 1e-4)


@pytest.mark.parametrize("text", ["ease,svd", ""])
def test_an_unknown_model_is_refused_with_the_known_ones(text):
    with pytest.raises(HeadraceError, match=r"no model named '(svd)?'.*svd\+\+"):
        chosen_models(text)
