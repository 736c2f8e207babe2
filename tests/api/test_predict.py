import json
import os
import subprocess
import sys

import polars as pl
import pytest

from batch.logs import START, stars_by_taste
from headrace import HeadraceError, Recommender, Settings
from headrace.settings.loading import as_environment
from headrace.store.serving.answers import fresh_ratings
from headrace.store.store import Store
from headrace_batch.importing import import_file
from headrace_batch.refit import refit
from headrace_stream.monitoring.monitor import Monitor
from headrace_stream.worker.from_file import run_file

READ, WRITE = "read-key-0123456789", "write-key-0123456789"
ITEMS = ["2", "3", "unheard-of"]
SCALE = {"rating_scale": (1, 5)}


def test_ratings_go_through_the_whole_loop_and_every_interface_agrees(start, settings, tmp_path):
    def served(items=ITEMS, key=READ):
        answer = api.ok("POST", "/v1/predict", {"user": "new", "items": items}, key=key)
        assert [each["item"] for each in answer["items"]] == items
        return [each["rating"] for each in answer["items"]]

    def rate(stars, second):
        """Only the refit was told the scale."""
        events = pl.DataFrame({"item": ["10", "11", "12", "13"], "value": stars * 2})
        events = events.with_columns(user=pl.lit("new"), timestamp=START + second)
        events.write_csv(tmp_path / "new.csv")
        run_file(tmp_path / "new.csv", settings)
        library.learn(events)
        with Store.open(settings) as store:
            ratings = [each.rating for each in fresh_ratings(store, settings, "new", ITEMS).items]
        api.until(lambda: served() == ratings)
        # The store and memory number the users differently, so the two fits differ a little.
        assert library.predict("new", ITEMS) == pytest.approx(ratings, abs=0.25)
        return ratings

    stars, library = stars_by_taste(2000), Recommender(Settings(**SCALE))
    stars.rename({"user": "userId", "item": "movieId", "value": "rating"}).write_csv(
        tmp_path / "ratings.csv"
    )
    library.learn(stars)
    library.refit()
    with Store.open(settings) as store:
        import_file(store, tmp_path / "ratings.csv", settings)
        assert refit(store, settings.model_copy(update=SCALE)).ratings == 2000
    monitor = Monitor(settings)
    api = start(monitor, api_read_key=READ, api_write_key=WRITE)
    assert served() == pytest.approx([3, 3, 3], abs=0.4)

    even, odd, _ = rate([5, 1], 10_000)
    assert 1 <= odd < 2.5 and 3.5 < even <= 5
    # Kept beside the earlier ones, these would cancel them.
    even, odd, _ = ratings = rate([1, 5], 10_001)
    assert 1 <= even < 2.5 and 3.5 < odd <= 5

    command = [sys.executable, "-m", "headrace_cli", "predict", "new", *ITEMS, "--json"]
    printed = subprocess.check_output(command, env=os.environ | as_environment(settings))
    assert json.loads(printed) == {
        "items": [
            {"item": item, "rating": each} for item, each in zip(ITEMS, ratings, strict=True)
        ],
        "generation": 1,
    }

    api.ok("PUT", "/v1/items/2", {"hidden": True}, key=WRITE)
    api.until(lambda: served()[0] == ratings[2])
    assert served(key=WRITE) == ratings
    counted = {labels for name, labels, _ in monitor.readings() if name == "api_requests_total"}
    assert ("POST /v1/predict", "200") in counted


def test_without_a_model_of_ratings_the_mend_is_named(shop):
    code, answer = shop.call("POST", "/v1/predict", {"user": "visitor-1", "items": ["tea-1"]})
    assert code == 409 and "set `rating_scale`" in answer["error"]["message"]
    with pytest.raises(HeadraceError, match="no model of ratings"):
        Recommender().predict("ann", "tea")
