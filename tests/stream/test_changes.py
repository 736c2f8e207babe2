"""Changes to a site, where they meet a rewind, a restore, a race, a limit or a full Redis."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import urllib3
from aiokafka import AIOKafkaProducer

from headrace import Recommender
from headrace.data.catalog import Listing
from headrace.errors import HeadraceError
from headrace.events.edits import to_edit
from headrace.settings import Settings
from headrace.store.backup import back_up
from headrace.store.restore import restore
from headrace.store.store import Store
from headrace_cli.servers import LocalRedis
from headrace_stream.api import serve_in_background
from headrace_stream.changes.items import Change, Mode, change_items
from headrace_stream.changes.journal import Journal
from headrace_stream.kafka import journal_topic
from stream.test_journal import change, forget, go_back, link, snapshot
from stream.worker.test_catalog_topic import send as send_items

YEAR_2035 = 2_051_222_400
LONG = {f"text-{at}": "x" * 20_000 for at in range(28)}


def without_kafka(site):
    told = site.settings
    return Settings(redis_url=told.redis_url, key_prefix=told.key_prefix)


@contextmanager
def api_of(settings):
    own = {"api_port": 0, "api_timeout_seconds": 30, "metrics_port": 0}
    with serve_in_background(settings.model_copy(update=own)) as url:
        pool = urllib3.PoolManager(maxsize=2, timeout=60, retries=False)

        def call(method, path, body=None):
            answer = pool.request(method, url + path, json=body)
            return answer.status, answer.json()

        yield call


def listed(call):
    return [entry["item"] for entry in call("GET", "/v1/trending?k=50")[1]["items"]]


def test_a_recall_outlasts_a_restart_from_a_snapshot_while_its_stock_is_patched(site):
    with LocalRedis() as redis:
        site.configure(redis_url=redis.url)
        with site.worker(), site.store() as store, api_of(without_kafka(site)) as call:
            call("POST", "/v1/items", [{"item": f"tea-{at}"} for at in range(8)])
            site.click(site.crowd(20))
            site.until(lambda: "tea-1" in listed(call))
            store.server.call(("SAVE",))
            assert call("PATCH", "/v1/items/tea-1", {"hidden": True})[0] == 200
            site.until(lambda: "tea-1" not in listed(call))
            redis.kill()
            redis.start()

            def is_patched():
                assert "tea-1" not in listed(call)
                return call("PATCH", "/v1/items/tea-1", {"stock": 3})[0] == 200

            site.until(is_patched)
            wanted = [Listing("tea-1", attributes={"stock": 3}, hidden=True)]
            assert store.catalog.get(["tea-1"]) == wanted
            store.server.call(("FLUSHALL",))
            site.until(lambda: store.catalog.get(["tea-1"]) == wanted)


def test_a_change_that_redis_goes_back_under_is_refused_and_leaves_the_journal_alone(site):
    with site.store() as store, Journal(store, site.settings) as journal:
        change(site, store, {"item": "tea"})
        saved = snapshot(store)
        change(site, store, {"item": "tea", "hidden": True})
        read = store.catalog.read
        store.catalog.read = lambda items: go_back(store, saved) or read(items)
        patch = [Change("tea", to_edit({"item": "tea", "stock": 1}))]
        with pytest.raises(HeadraceError, match="went back"):
            change_items(journal, patch, Mode.PATCH)
        store.catalog.read = read
        change_items(journal, patch, Mode.PATCH)
        assert store.catalog.get(["tea"]) == [Listing("tea", attributes={"stock": 1}, hidden=True)]


def test_an_erasure_that_a_restart_undoes_before_it_is_journalled_is_refused(site):
    site.click([("ann", "tea"), ("phone", "mug"), ("bo", "tea")])
    with LocalRedis() as redis:
        site.configure(redis_url=redis.url)
        with site.worker():
            site.settle()
        with site.store() as store:
            link(site, store, "phone", "ann")
            store.server.call(("SAVE",))
            erase = store.histories.forget
            store.histories.forget = lambda *given: (erase(*given), redis.kill(), redis.start())[0]
            with pytest.raises(HeadraceError, match="run the command again"):
                forget(store, site.settings, "ann")
            store.histories.forget = erase
            assert forget(store, site.settings, "ann").events == 2


def test_after_a_restore_a_change_catches_up_or_is_refused(site):
    site.click([("ann", "tea"), ("phone", "mug"), ("bo", "tea")])
    with site.store() as store:
        with site.worker():
            site.settle()
        back_up(store, file := site.directory / "backup")
        link(site, store, "phone", "ann")
        change(site, store, {"item": "tea", "hidden": True})
        go_back(store, {})
        restore(site.settings, file)

        stock = [Change("tea", to_edit({"item": "tea", "stock": 1}))]
        elsewhere = site.settings.model_copy(update={"kafka_group": "other"})
        for settings in without_kafka(site), elsewhere:
            with pytest.raises(HeadraceError, match="start a worker first"):
                forget(store, settings, "ann")
            with Journal(store, settings) as journal, pytest.raises(HeadraceError, match="worker"):
                change_items(journal, stock, Mode.MERGE)
        with Journal(store, site.settings) as journal:
            change_items(journal, stock, Mode.MERGE)
        assert [user for user, *_ in site.exported()] == ["bo"]
        assert store.catalog.get(["tea"])[0].hidden

        go_back(store, {})
        restore(site.settings, file, positions=False)
        assert forget(store, without_kafka(site), "bo").events == 1


def test_a_catch_up_that_a_restore_overtakes_is_done_again(site, monkeypatch):
    site.click([("ann", "tea"), ("bo", "tea")])
    with site.store() as store, Journal(store, site.settings) as journal:
        with site.worker():
            site.settle()
        back_up(store, file := site.directory / "backup")
        forget(store, site.settings, "ann")
        go_back(store, {})
        send = journal._send
        with monkeypatch.context() as patch, pytest.raises(HeadraceError, match="went back"):
            patch.setattr(journal, "_send", lambda more: (restore(site.settings, file), send(more)))
            journal.catch_up()
        journal.catch_up()
    assert [user for user, *_ in site.exported()] == ["bo"]


def test_a_worker_starts_on_a_lost_redis_whose_journal_has_its_placement(site):
    with site.store() as store:
        with api_of(site.settings) as call:
            assert call("PUT", "/v1/placements/home", {})[0] == 200
        go_back(store, {})
        site.configure(list_placement="home")
        site.click(site.crowd(4))
        with site.worker():
            site.settle()
    site.audit()


def test_an_item_stays_deleted_whichever_of_a_patch_and_a_delete_comes_first(settings):
    with api_of(settings) as call, ThreadPoolExecutor(2) as pool:
        for race in range(30):
            path = f"/v1/items/item-{race}"
            call("PUT", path, {"hidden": race % 2})
            racers = [("PATCH", path, {"stock": 1}), ("DELETE", path, None)]
            list(pool.map(lambda racer: call(*racer), racers))
            assert call("GET", path)[0] == 404


def test_an_item_too_large_for_the_journal_is_refused_and_a_stored_one_stops_no_worker(site):
    more = {f"more-{name}": text for name, text in LONG.items()}
    with site.store() as store:
        store.catalog.write([Listing("old", attributes=LONG | more, available_from=YEAR_2035)])
        with site.worker(), api_of(site.settings) as call:
            assert call("PUT", "/v1/items/new", LONG)[0] == 200
            status, answer = call("PATCH", "/v1/items", [{"item": "old"}, {"item": "new", **more}])
            assert status == 400 and "'old' would take" in answer["error"]["message"]
            assert "'new' would take" in answer["error"]["others"][0]["message"]
            assert call("PATCH", "/v1/items/old", {"hidden": True})[0] == 200
            assert [len(each.attributes) for each in store.catalog.get(["old", "new"])] == [56, 28]
            go_back(store, {})
            wanted = Listing("old", hidden=True, available_from=YEAR_2035)
            site.until(lambda: store.catalog.get(["old"]) == [wanted])


def test_a_journal_whose_last_offset_holds_no_record_is_read(site):
    async def abort_a_transaction():
        options = {"bootstrap_servers": site.kafka.bootstrap, "transactional_id": site.topic}
        async with AIOKafkaProducer(**options) as producer:
            await producer.begin_transaction()
            await producer.send_and_wait(site.settings.journal_topic, b"x", b"item/x")
            await producer.abort_transaction()

    with site.store() as store, Journal(store, site.settings) as journal:
        change(site, store, {"item": "tea", "hidden": True})
        asyncio.run(abort_a_transaction())
        go_back(store, {})
        for _ in range(2):
            journal.catch_up()
        assert store.catalog.get(["tea", "x"]) == [Listing("tea", hidden=True), None]


def test_the_journal_is_created_on_a_broker_that_refuses_the_compaction_lag(site, monkeypatch):
    monkeypatch.setattr(journal_topic, "_COMPACT_HOURLY", {"a.setting.that.brokers.refuse": "1"})
    with site.store() as store:
        change(site, store, {"item": "tea"})
    assert len(site.records(site.settings.journal_topic, partitions=1)) == 1


def test_an_api_with_no_kafka_setting_sends_events_to_the_workers_kafka(site):
    with api_of(without_kafka(site)) as call, site.worker(), site.store() as store:
        assert call("POST", "/v1/events", site.event("ann", "tea"))[0] in (200, 202)
        site.settle()
        go_back(store, {})
        site.until(lambda: site.exported() == site.clicks)


def test_hiding_and_an_embargo_end_only_when_a_write_says_so(settings):
    with api_of(settings) as call, Store.open(settings) as store:
        items = "recalled", "embargoed", "plain"
        call("POST", "/v1/events", [{"user": u, "item": i} for u in "abcd" for i in items])
        call("PUT", "/v1/items/recalled", {"hidden": True})
        call("PUT", "/v1/items/embargoed", {"available_from": "2035-01-01"})

        def is_listed(wanted):
            call("PUT", "/v1/placements/any", {})  # It makes this process catch up.
            return set(listed(call)) == wanted

        prices = [{"item": item, "price": 5} for item in items]
        call("POST", "/v1/items", prices)
        assert is_listed({"plain"})
        for item in items:
            call("DELETE", f"/v1/items/{item}")
            assert call("GET", f"/v1/items/{item}")[0] == 404
            assert call("PATCH", f"/v1/items/{item}", {"hidden": False})[0] == 404
        assert is_listed({"plain"}) and store.catalog.size() == 0
        call("POST", "/v1/items", prices)
        assert is_listed({"plain"}) and store.catalog.size() == 3
        call("PUT", "/v1/items/recalled", {"hidden": False})
        call("PUT", "/v1/items/embargoed", {"available_from": None})
        assert is_listed(set(items))


def test_a_recommender_also_keeps_a_hiding_until_it_is_told():
    recommender = Recommender()
    recommender.learn([{"user": "ann", "item": "tea"}, {"user": "bo", "item": "mug"}])
    recommender.update_catalog({"item": "mug", "hidden": True})
    recommender.update_catalog(removed=["mug"])
    assert not recommender.recommend("ann")
    recommender.update_catalog({"item": "mug", "title": "Mug"})
    assert not recommender.recommend("ann")
    recommender.update_catalog({"item": "mug", "hidden": False})
    assert [entry.item for entry in recommender.recommend("ann")] == ["mug"]


@pytest.mark.parametrize("mode", [Mode.MERGE, Mode.REPLACE])
def test_an_empty_cell_clears_a_field_but_does_not_unhide(settings, mode):
    def after(**fields):
        change_items(journal, [Change("a", to_edit({"item": "a", **fields}))], mode)
        return store.catalog.get(["a"])[0]

    with Store.open(settings) as store, Journal(store, settings) as journal:
        after(hidden="yes", title="A", colour="red")
        kept = {"colour": "red"} if mode is Mode.MERGE else {}
        assert after(size="M").attributes == {"size": "M"} | kept
        assert after(hidden="", size="", colour=None, title="") == Listing("a", hidden=True)
        assert not after(hidden="false").hidden


def test_a_hiding_from_the_topic_survives_its_compaction_and_the_loss_of_redis(site):
    site.configure(kafka_catalog_topic=(topic := site.topic + "-items"))
    site.kafka.create_topic(topic, partitions=1)
    send_items(site, (b"tea", {"hidden": False}), (b"tea", {"hidden": True}), (b"tea", {"a": "b"}))
    wanted = [Listing("tea", attributes={"a": "b"}, hidden=True)]
    with site.store() as store:
        with site.worker():
            site.until(lambda: store.catalog.get(["tea"]) == wanted)
        go_back(store, {})
        with Journal(store, site.settings) as journal:
            first = Change("tea", to_edit({"item": "tea", "hidden": False}), (10**12, 0))
            assert change_items(journal, [first], Mode.REPLACE).items == 0
        assert store.catalog.get(["tea"]) == wanted


def test_a_recall_works_on_a_full_redis_and_while_kafka_is_away(site):
    with LocalRedis() as redis:
        site.configure(redis_url=redis.url)
        with site.store() as store, api_of(site.settings) as call:
            call("POST", "/v1/items", [{"item": "tea"}, {"item": "mug"}])
            store.server.call(("CONFIG", "SET", "maxmemory", 1))
            assert call("PATCH", "/v1/items/tea", {"stock": 1})[0] == 503
            assert call("PATCH", "/v1/items/tea", {"hidden": True})[0] == 200
            store.server.call(("CONFIG", "SET", "maxmemory", 0))

            with kafka_away(site) as away, Journal(store, away) as journal:
                for fields in {"stock": 1}, {"hidden": True}:
                    edit = to_edit({"item": "mug", **fields})
                    with pytest.raises(HeadraceError, match="Kafka at"):
                        change_items(journal, [Change("mug", edit)], Mode.PATCH)
            wanted = [Listing(item, hidden=True) for item in ("tea", "mug")]
            assert store.catalog.get(["tea", "mug"]) == wanted


@contextmanager
def kafka_away(site):
    """Settings whose Kafka is a port of our own, on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        yield site.settings.model_copy(update={"kafka_bootstrap": address})
