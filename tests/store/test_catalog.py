from contextlib import closing

import pytest

from headrace.data.catalog import Listing
from headrace.data.query import Query
from headrace.events.edits import to_edit
from headrace.store import catalog as stored
from headrace.store.backup import back_up
from headrace.store.catalog import CatalogCopy
from headrace.store.restore import restore
from headrace.store.serving.answers import fresh_list
from headrace.store.serving.live_engine import LiveEngine
from headrace.store.store import Store
from store.batches import teach

SHIRT = Listing("007", "Shirt", ("tops",), {"size": "M", "price": 9.5, "tags": ("a",)}, "g", 2e9)


def current(store, copy):
    copy.catch_up(store.catalog.version())
    return {listing.item: listing.title for listing in copy.catalog}


def test_listings_come_back_as_written_and_a_repeat_changes_nothing(store):
    assert store.catalog.write([SHIRT, Listing("7")]) == 2
    version = store.catalog.version()
    assert store.catalog.write([SHIRT], removed=["absent"]) == 0
    assert store.catalog.version() == version
    assert store.catalog.write([], removed=["7"]) == 1
    assert store.catalog.get(["007", "7"]) == [SHIRT, None]


def test_copy_reads_only_what_changed(store, monkeypatch):
    store.catalog.write(Listing(str(number)) for number in range(250))
    copy = CatalogCopy(store.catalog)
    assert len(current(store, copy)) == 250
    monkeypatch.setattr(store.catalog, "scan", None)
    store.catalog.write([Listing("1", "one")], removed=["2"])
    found = current(store, copy)
    assert (len(found), found["1"]) == (249, "one")


@pytest.mark.parametrize("removed", [[], ["a"]])
def test_successor_reads_only_what_changed_and_leaves_its_parent_alone(store, monkeypatch, removed):
    store.catalog.write([Listing("a"), Listing("b")])
    current(store, copy := CatalogCopy(store.catalog))
    monkeypatch.setattr(store.catalog, "scan", None)
    heir = copy.successor()
    store.catalog.write([], removed)
    assert heir.catch_up(store.catalog.version())  # Or its engine would get no catalogue.
    assert current(store, heir).keys() == {"a", "b"} - {*removed}
    assert len(copy.catalog) == 2


def test_copy_survives_a_trimmed_log(store, monkeypatch):
    monkeypatch.setattr(stored, "CHANGES_KEPT", 1)
    copy = CatalogCopy(store.catalog)
    store.catalog.write([Listing("a")])
    current(store, copy)
    store.catalog.write([], removed=["a"])
    store.catalog.write([Listing("b")])
    assert current(store, copy) == {"b": ""}


@pytest.mark.parametrize("later", [[], [Listing("c")]])
@pytest.mark.parametrize("saw_it_before", [False, True])
def test_copy_follows_redis_back(store, monkeypatch, later, saw_it_before):
    server, copy = store.server, CatalogCopy(store.catalog)
    store.catalog.write([Listing("a", "old")])
    if saw_it_before:
        current(store, copy)
        monkeypatch.setattr(store.catalog, "scan", None)
    keys = server.keys.state, server.keys.catalog, server.keys.catalog_changes
    saved = {key: server.call(("DUMP", key)) for key in keys}
    store.catalog.write([Listing("a", "new"), Listing("b")])
    current(store, copy)
    for key, dump in saved.items():
        server.call(("RESTORE", key, 0, dump, "REPLACE"))
    store.catalog.write(later)
    assert current(store, copy) == {"a": "old"} | {listing.item: "" for listing in later}


def test_edit_does_not_undo_a_hiding_that_came_between(store):
    edit, hidings = to_edit({"item": "a", "title": "A"}), [Listing("a", hidden=True)]

    def change(found):
        store.catalog.write([hidings.pop()] if hidings else [])
        return [found["a"]._replace(packed=stored.pack(edit.onto(found["a"].listing)))]

    store.catalog.edit(["a"], change)
    assert store.catalog.get(["a"]) == [Listing("a", "A", hidden=True)]


def test_lists_obey_the_catalogue_as_it_changes(store, settings):
    def listed(live):
        live.catch_up()
        nobody = store.histories.read(["nobody"])
        lists = live.engine.recommend(nobody.histories, Query(10), nobody.now)
        return {lists.names[row] for row in lists.rows[0, : lists.lengths[0]]}

    teach(store, settings, [(user, item) for user in "uv" for item in "abc"])
    with closing(LiveEngine(store, settings, checkpoints=False)) as live:
        assert listed(live) == {"a", "b", "c"}
        store.catalog.write([Listing("a", hidden=True), Listing("b", expires=1.0)])
        assert listed(live) == {"c"} and live.catalog.get("a").hidden
    assert [entry["item"] for entry in fresh_list(store, settings, "x", 10)["items"]] == ["c"]


def test_backup_holds_the_catalogue(store, settings, tmp_path):
    store.catalog.write([SHIRT])
    back_up(store, tmp_path / "backup", force=True)
    target = settings.model_copy(update={"key_prefix": settings.key_prefix + ":copy"})
    restore(target, tmp_path / "backup")
    with Store.open(target) as other:
        assert other.catalog.get(["007"]) == [SHIRT]
        assert current(other, CatalogCopy(other.catalog)) == {"007": "Shirt"}
