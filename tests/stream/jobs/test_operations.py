"""Erasing, backfilling and replaying dead letters, with a real topic and list topic."""

import json

import pytest

from headrace.errors import HeadraceError
from headrace.store.backup import back_up
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.restore import restore
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_stream.changes.erase import forget, purge
from headrace_stream.changes.journal import Journal
from headrace_stream.jobs import backfill as backfilling
from headrace_stream.jobs.retry_dead_letters import retry_dead_letters
from headrace_stream.worker.from_file import FileWorker
from store.batches import batch


def records(*rows):
    return [json.dumps(row).encode() for row in rows]


def last_on_topic(site):
    return {r.key.decode(): r.value for r in site.records(site.settings.kafka_list_topic)}


def test_nothing_erased_comes_back_when_the_topic_is_read_again_into_a_restored_store(
    site, tmp_path
):
    site.configure(kafka_list_topic=f"{site.topic}-lists", forget_event="erase")
    site.send(
        records(
            *({"user": user, "item": "tea"} for user in ("ann", "bo", "cy", "di")),
            {"user": "ann", "item": "mug", "timestamp": "2099-01-01"},
            {"user": "ann", "item": "mug", "timestamp": "never"},
            {"user": "bo", "item": "mug", "timestamp": "never"},
            {"user": "di", "item": "ann", "timestamp": "never"},
        ),
        partition=0,
    )
    with site.worker():
        site.settle(8)
        site.send(records({"user": "bo", "event": "erase"}), partition=0)
        site.settle(9)
    site.send(records({"user": "ann", "item": "waited", "timestamp": "2099-01-02"}), partition=1)
    with site.store() as store:
        with Journal(store, site.settings) as journal:
            assert forget(journal, "ann") == (2, 1, ())
        assert purge(store, site.settings, users=["cy"]) == (1, 1)
        back_up(store, tmp_path / "backup")
    assert [user for user, value in last_on_topic(site).items() if value] == ["di"]

    site.send(records({"user": "bo", "item": "later"}), partition=0)
    site.configure(kafka_group=f"{site.topic}-again", key_prefix=f"{site.topic}-again")
    restore(site.settings, tmp_path / "backup")
    with site.worker():
        site.settle(11)
    assert [event[:2] for event in site.exported()] == [("bo", "later"), ("di", "tea")]
    assert sorted(user for user, value in last_on_topic(site).items() if value) == ["bo", "di"]
    with site.store() as store:
        assert [letter.user for letter in store.dead_letters.read()] == ["di"]
        assert store.lists.read(["ann", "cy"]) == [None, None]


def test_backfill_keeps_to_its_rate_and_yields_to_newer_lists(site, monkeypatch):
    site.configure(kafka_list_topic=f"{site.topic}-lists")
    users, pauses = [f"visitor-{user}" for user in range(20)], []
    with FileWorker(site.settings) as worker, site.store() as store:
        worker.send(batch(site.crowd(20)))
        store.histories.load(batch([("imported", "tea-1")]))
        with pytest.raises(HeadraceError, match="run `headrace refit`"):
            backfilling.backfill(store, site.settings, 50)
        refit(store, site.settings)
        read = store.histories.read

        def raced(some):
            snapshot = read(some)
            if users[0] in some:
                worker.send(batch([(users[0], "novel")]))
            return snapshot

        class Clock:
            monotonic, sleep = float, pauses.append

        monkeypatch.setattr(backfilling, "time", Clock)
        with monkeypatch.context() as patch:
            patch.setattr(store.histories, "read", raced)
            assert backfilling.backfill(store, site.settings, 50) == (19, 1)
        assert sum(pauses) == pytest.approx(20 / 50) and max(pauses) <= 0.1
        assert site.list_of(users[0])["revision"] == read(users[:1]).revisions[0]
        assert {site.list_of(user)["generation"] for user in users[1:]} == {1}
        assert last_on_topic(site) == dict(zip(users[1:], store.lists.read(users[1:]), strict=True))
        assert site.list_of("imported") is None
        assert backfilling.backfill(store, site.settings, 50, everyone=True) == (21, 0)
        assert site.list_of("imported")["items"]
        own = site.settings.model_copy(update={"list_placement": "recently-viewed"})
        backfilling.backfill(store, own, 50)
        assert [entry["item"] for entry in site.list_of("imported")["items"]] == ["tea-1"]


def test_replay_stores_the_letters_that_now_decode_and_leaves_the_others(settings):
    def letter(origin, sent, **fields):
        return DeadLetter(origin, json.dumps(fields).encode(), "no item", None, sent)

    sent = 1_700_000_000_000
    mended = [
        letter("t/0@1", sent, user="ann", article="tea"),
        letter("t/0@2", sent, user="bo", article="spam"),
        letter("file:1", None, user="cy", article="mug", timestamp=sent),
    ]
    staying = [letter("t/0@3", sent, user="di"), letter("file:2", None, user="di", article="x")]
    settings = settings.model_copy(update={"item_field": "article"})
    with Store.open(settings) as store:
        store.dead_letters.add(mended + staying)
        purge(store, settings, items=["spam"])
        assert retry_dead_letters(store, settings) == (3, 2, 2)
        assert retry_dead_letters(store, settings) == (0, 0, 2)
        assert store.dead_letters.read() == staying[::-1]
        lists = store.lists.read(["ann", "bo", "cy", "di"])
        assert list(map(bool, lists)) == [True, False, True, False]
        assert store.histories.read(["ann"]).histories.time.tolist() == [1000 * sent]


def test_refit_applies_retention_only_when_it_is_set(settings):
    rows = [{"user": "ann", "item": "old"}, {"user": "ann", "item": "new", "time": 2**62}]
    with Store.open(settings) as store:
        store.histories.load(batch(rows))
        assert refit(store, settings).events == 2
        assert refit(store, settings.model_copy(update={"retention_days": 30})).events == 1
