"""Writes that are no events, when Redis loses them."""

import json
import subprocess
import sys

import pytest
import urllib3
from aiokafka.admin import NewTopic
from aiokafka.errors import TopicAuthorizationFailedError

from headrace.data.catalog import Listing
from headrace.errors import HeadraceError
from headrace.events.edits import to_edit
from headrace.placements.definition import SitePlacement
from headrace.settings import Settings
from headrace.store.backup import back_up
from headrace.store.journal import listings
from headrace.store.redis.session import scan_keys
from headrace.store.restore import restore
from headrace.store.store import Store
from headrace_batch.importing import import_file
from headrace_stream.api import serve_in_background
from headrace_stream.changes import erase
from headrace_stream.changes import site as site_changes
from headrace_stream.changes.erase import purge
from headrace_stream.changes.items import Change, Mode, change_items
from headrace_stream.changes.journal import Journal
from headrace_stream.jobs.produce import produce_file
from headrace_stream.kafka import membership
from headrace_stream.kafka.topics import Topics
from headrace_stream.worker.from_file import FileWorker, run_file
from store.batches import batch
from stream.jobs.test_operations import last_on_topic, records
from stream.worker.test_catalog_topic import send as send_items


def snapshot(store):
    with store.server.session() as session:
        keys = [key for page in scan_keys(session, *store.server.keys.stems) for key in page]
        return {key: session.call(("DUMP", key)) for key in keys}


def go_back(store, saved):
    """At one stroke."""
    removals = [("DEL", key) for key in snapshot(store)]
    returns = [("RESTORE", key, 0, dump, "REPLACE") for key, dump in saved.items() if dump]
    store.server.pipeline(("MULTI",), *removals, *returns, ("EXEC",))


def command(site, *arguments):
    """Told of Redis, and nothing of Kafka."""
    url, prefix = site.settings.redis_url.get_secret_value(), site.settings.key_prefix
    told = "--redis-url", url, "--set", f"key_prefix={prefix}"
    done = subprocess.run(
        [sys.executable, "-m", "headrace_cli", *arguments, *told], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def link(site, store, alias, user):
    with Journal(store, site.settings) as journal:
        site_changes.link(journal, alias, user)


def forget(store, settings, user):
    with Journal(store, settings) as journal:
        return erase.forget(journal, user)


def change(site, store, *changes):
    """Each is a record, or the id of an item to remove."""
    changes = [
        Change(each, None) if isinstance(each, str) else Change(each["item"], to_edit(each))
        for each in changes
    ]
    with Journal(store, site.settings) as journal:
        assert not change_items(journal, changes, Mode.REPLACE).refused


def journal_records(site):
    return site.records(site.settings.journal_topic, partitions=1)


def listed(store):
    lists = filter(None, (each for page in store.lists.users() for each in store.lists.read(page)))
    return {entry["item"] for payload in lists for entry in json.loads(payload)["items"]}


def test_erasures_purges_aliases_and_the_catalogue_survive_a_rewind_and_a_flush(site):
    site.configure(kafka_list_topic=f"{site.topic}-lists")
    site.click(site.crowd(12))
    kept = list(site.clicks)
    site.click([("ann", "tea-1"), ("ann-phone", "tea-2"), ("bot", "tea-1"), ("bot", "saw-1")])
    site.click([(f"visitor-{user}", "junk") for user in range(6)])
    site.send(records({"user": "ann", "item": "mug", "timestamp": "never"}))
    (items := site.directory / "items.csv").write_text("item,hidden\ntea-3,true\n")

    with site.worker(), site.store() as store:
        site.settle(len(site.clicks) + 1)
        link(site, store, "ann-phone", "ann")
        change(site, store, {"item": "gone"})
        saved = snapshot(store)
        link(site, store, "visitor-1", "visitor-3")
        change(site, store, "gone")
        command(site, "catalog", items)
        assert site.settings.kafka_list_topic in command(site, "forget", "ann")
        assert last_on_topic(site)["ann"] is last_on_topic(site)["ann-phone"] is None
        assert purge(store, site.settings, items=["junk"]) == (6, 6)
        assert purge(store, site.settings, users=["bot"]) == (2, 1)
        site.click([("visitor-7", "junk")])  # Later than the purge, so it stays.
        site.settle(len(site.clicks) + 1)

        def state():
            return (
                site.exported(),
                store.aliases.everything(),
                [listing for page in store.catalog.scan() for listing in page],
                store.lists.read(["ann", "ann-phone", "bot"]),
                store.dead_letters.read(),
            )

        hidden = [Listing("tea-3", hidden=True)]
        wanted = (
            sorted([*kept, site.clicks[-1]]),
            {"visitor-1": "visitor-3"},
            hidden,
            [None] * 3,
            [],
        )
        assert state() == wanted
        for older in saved, {}:
            go_back(store, older)
            site.until(lambda: state() == wanted)
    assert last_on_topic(site)["ann"] is None
    compacted = {record.key: record.value or b"" for record in journal_records(site)}
    assert not any(b"ann" in key + value or b"bot" in value for key, value in compacted.items())


def test_an_older_backup_on_a_cluster_is_mended_and_so_is_a_bucket_that_goes_back(site, cluster):
    site.click([("ann", "tea"), ("phone", "mug"), ("bo", "tea")])
    with site.worker(), site.store() as store:
        site.settle()
        link(site, store, "phone", "ann")
        back_up(store, site.directory / "backup")
        forget(store, site.settings, "ann")
        change(site, store, {"item": "tea", "hidden": True})
    site.configure(redis_url=cluster.url)
    restore(site.settings, site.directory / "backup")
    with site.store() as store:
        keys = store.server.keys
        old = {key: dump for key, dump in snapshot(store).items() if b"{meta}" in key}
        for _ in range(2):
            with Journal(store, site.settings) as journal:
                journal.catch_up()
            assert [user for user, *_ in site.exported()] == ["bo"]
            assert not store.aliases.count() and store.catalog.get(["tea"])[0].hidden
            store.server.call(("DEL", keys.catalog, keys.catalog_stamps))
            store.server.pipeline(*(("RESTORE", k, 0, v, "REPLACE") for k, v in old.items()))


def test_what_was_written_before_the_first_worker_is_put_in_the_journal(site, settings):
    site.click([("ann", "tea"), ("bo", "tea"), ("bo", "junk")])
    with site.store() as store:
        store.catalog.write([Listing("tea", "Tea")])
        placements = store.placements.replace(store.placements.read(), {"home": SitePlacement()})
        store.aliases.link("phone", "bo")
        forget(store, settings, "ann")
        purge(store, settings, items=["junk"])
        with site.worker():
            site.settle()
        go_back(store, {})
        with site.worker():
            site.until(site.exported)
        assert site.exported() == [site.clicks[1]]
        assert store.aliases.everything() == {"phone": "bo"}
        assert store.catalog.get(["tea"]) == [Listing("tea", "Tea")]
        assert store.placements.read() == placements


def test_a_forget_event_withdraws_its_aliases_from_the_journal(site):
    site.configure(forget_event="erase")
    site.click([("ann", "tea"), ("phone", "mug"), ("bo", "tea")], partition=0)
    with site.store() as store:
        with site.worker():
            site.settle()
            link(site, store, "phone", "ann")
            site.send(records({"user": "ann", "event": "erase"}), partition=0)
            site.settle(4)
        compacted = {record.key: record.value or b"" for record in journal_records(site)}
        assert not any(b"phone" in value for value in compacted.values())
        go_back(store, {})
        with site.worker():
            site.until(site.exported)
        assert site.exported() == [site.clicks[2]] and not store.aliases.count()


def test_of_two_changes_to_an_item_the_later_wins_in_whatever_order_they_are_read(site):
    site.configure(kafka_catalog_topic=site.topic + "-items")
    site.kafka.create_topic(site.topic + "-items", partitions=1)
    with site.store() as store:
        change(site, store, {"item": "mug", "title": "Old"})
        send_items(site, (b"tea", {"hidden": False}), (b"mug", {"title": "New"}))
        change(site, store, {"item": "tea", "title": "Old"})
        first = listings.entries(store.catalog.read(["tea"]))
        change(site, store, {"item": "tea", "hidden": True})
        with Journal(store, site.settings) as journal, journal.changing():
            journal._send(first)  # As a slow writer does, after a faster one.
        with Journal(store, site.settings) as journal:
            journal.catch_up()
        go_back(store, {})
        with site.worker():
            site.until(lambda: store.catalog.get(["mug"]) == [Listing("mug", "New")])
        assert store.catalog.get(["tea"]) == [Listing("tea", hidden=True)]


def test_a_journal_that_cannot_be_created_or_that_deletes_is_refused_with_the_mend(
    site, monkeypatch
):
    async def refuse(*_):
        raise HeadraceError(str(TopicAuthorizationFailedError()))

    name = site.settings.journal_topic
    with monkeypatch.context() as patch:
        patch.setattr(Topics, "_create", refuse)
        with pytest.raises(HeadraceError, match=f"--create --topic {name} .*=compact"):
            site.worker().__enter__()
    site.admin("create_topics", [NewTopic(name, 1, 1)])
    with pytest.raises(HeadraceError, match=r"--add-config cleanup\.policy=compact"):
        site.worker().__enter__()


def test_a_second_store_in_one_group_is_refused_and_the_first_keeps_every_event(site, monkeypatch):
    monkeypatch.setattr(membership, "GRACE_SECONDS", 0)
    own = site.settings
    with site.worker():
        site.configure(key_prefix=f"{site.topic}-other", kafka_session_timeout=1)
        with pytest.raises(HeadraceError, match="a kafka_group of its own"):
            site.worker().__enter__()
        with site.store() as other, pytest.raises(HeadraceError, match="a kafka_group of its own"):
            change(site, other, {"item": "tea-1", "hidden": True})
        site.settings = own
        site.click(site.crowd(8))
        site.settle()
    site.audit()


def test_an_edited_file_with_no_times_does_not_bring_a_forgotten_user_back(site):
    file = site.directory / "clicks.csv"
    file.write_text("user,item\nann,tea\nbo,tea\n")
    with site.store() as store:
        import_file(store, file, site.settings)
        forget(store, site.settings, "ann")
        file.write_text("user,item\ncy,mug\nann,tea\nann,mug\n")
        assert import_file(store, file, site.settings).stored == 1
        assert run_file(file, site.settings).stored == 0
        assert produce_file(file, site.settings).sent == 1
        assert {user for user, *_ in site.exported()} == {"bo", "cy"}


def test_no_stored_list_holds_a_purged_item(site):
    site.configure(kafka_list_topic=f"{site.topic}-lists")
    with FileWorker(site.settings) as worker, site.store() as store:
        worker.send(batch([(f"visitor-{user}", 'ju"nk') for user in range(6)]))
        worker.send(batch(site.crowd(20)))
        before = site.list_of("visitor-19")
        assert 'ju"nk' in site.items("visitor-19")
        purge(store, site.settings, items=['ju"nk'])
        assert listed(store) and 'ju"nk' not in listed(store)
        rest = [entry for entry in before["items"] if entry["item"] != 'ju"nk']
        assert site.list_of("visitor-19") == before | {"items": rest}
        assert last_on_topic(site)["visitor-19"] == store.lists.read(["visitor-19"])[0]


def test_with_no_kafka_nothing_asks_for_one(settings, monkeypatch):
    monkeypatch.delattr(Topics, "find")
    with Store.open(settings) as store, Journal(store, settings) as journal:
        store.histories.load(batch([("ann", "tea"), ("bo", "junk")]))
        journal.catch_up()
        site_changes.link(journal, "phone", "ann")
        assert forget(store, settings, "phone").events == 1
        assert purge(store, settings, items=["junk"]) == (1, 1)


def test_the_journal_cannot_be_a_topic_that_browsers_reach():
    with pytest.raises(ValueError, match="kafka_journal_topic must differ"):
        Settings(kafka_journal_topic="events")


def test_a_placement_written_after_a_flush_joins_those_that_were_lost(site):
    site.configure(api_port=0, api_timeout_seconds=30)
    with site.store() as store, serve_in_background(site.settings) as url:
        for name in "home", "cart":
            go_back(store, {})
            urllib3.request("PUT", f"{url}/v1/placements/{name}", json={}, timeout=60)
        assert list(store.placements.read().current) == ["cart", "home"]
