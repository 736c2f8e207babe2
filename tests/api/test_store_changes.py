"""The API beside a Redis that is flushed, goes back, or is taken by a later Headrace."""

import pytest
from structlog.testing import capture_logs

from headrace.store.backup import back_up
from headrace.store.restore import restore
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis
from headrace_stream.monitoring.monitor import Monitor

OURS = "/v1/users/visitor-1/recommendations?k=3"
EVERYTHING = "/v1/trending?k=50"


@pytest.fixture
def redis():
    with LocalRedis() as server:
        yield server


@pytest.fixture
def monitor(settings):
    return Monitor(settings)


@pytest.fixture
def shop(redis, start, monitor):
    return start(monitor, redis_url=redis.url).fill()


def reading(monitor, name):
    return next(value for own, _, value in monitor.readings() if own == name)


@pytest.mark.parametrize("refitted", [True, False])
def test_flush_leaves_the_model_and_says_so_until_the_store_is_back(
    shop, monitor, refitted, tmp_path
):
    with Store.open(shop.settings) as store:
        if refitted:
            refit(store, shop.settings)
            shop.until(lambda: shop.get(OURS)["generation"] == 1)
        shop.ok("PUT", "/v1/items/tea-3", {"hidden": True})
        shop.until(lambda: "tea-3" not in shop.items(EVERYTHING))
        shown = set(shop.items(EVERYTHING))
        shop.ok("PUT", "/v1/placements/home", {"pins": [{"item": "saw-5", "position": 1}]})
        back_up(store, tmp_path / "backup")
        assert reading(monitor, "store_lost") == 0

        store.server.call(("FLUSHALL",))
        shop.until(lambda: reading(monitor, "store_lost") == 1)
        assert "has lost its data" in shop.get("/readyz")["reason"]
        assert shop.get(OURS)["degraded"] and len(shop.items(OURS)) == 3
        assert set(shop.items(EVERYTHING)) == shown and len(shown) == 23
        assert shop.items(OURS + "&placement=home")[0] == "saw-5"

        restore(shop.settings, tmp_path / "backup")
        refit(store, shop.settings)
    shop.until(lambda: shop.get("/readyz") == {"status": "ok"})
    assert shop.get(OURS)["source"] == "personal" and "degraded" not in shop.get(OURS)
    assert shop.items(OURS + "&placement=home")[0] == "saw-5"


def test_rewind_with_no_kafka_is_counted_and_says_what_may_be_lost(redis, shop, monitor):
    with Store.open(shop.settings) as store:
        store.server.call(("SAVE",))
    shop.ok("DELETE", "/v1/users/visitor-1")
    shop.ok("PUT", "/v1/items/tea-3", {"hidden": True})
    shop.until(lambda: "tea-3" not in shop.items(EVERYTHING))
    erased_at = monitor.caught_up_at
    shop.until(lambda: monitor.caught_up_at > erased_at)
    assert reading(monitor, "rewinds_total") == 0
    with capture_logs() as logs:
        redis.kill()
        redis.start()
        shop.until(lambda: reading(monitor, "rewinds_total") == 1)
    (said,) = (line for line in logs if "went back" in line["event"])
    assert "erasures" in said["event"] and "2" < said["since"] < said["until"]


def test_store_of_a_newer_format_is_left_alone_and_lists_are_degraded(shop):
    with Store.open(shop.settings) as store:
        store.server.call(("SET", store.server.keys.format, '{"version":2,"buckets":1}'))
    shop.until(lambda: shop.get(OURS).get("degraded"))
    assert len(shop.items(OURS)) == 3
    assert shop.call("POST", "/v1/events", {"user": "a", "item": "b"})[0] == 503
