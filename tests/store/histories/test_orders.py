"""An event's optional fields, from a record to the engine's columns and back."""

import io
import json

import numpy as np
import pytest

from headrace.arrays import name_key
from headrace.events.export import json_records
from headrace.events.memory import to_events
from headrace.store.backup import back_up
from headrace.store.histories import long_cache
from headrace.store.histories.suppression import EventFilter
from headrace.store.restore import restore
from headrace.store.store import Store
from headrace.store.users.purge import purge_events
from headrace_batch.exporting import export_events

START = 1_700_000_000
RECORDS = [
    {"item": "plain"},
    {"item": "listed", "list": "home"},
    {"item": "priced", "price": 1234567.89, "currency": "JPY"},
    {"item": "ordered", "order": "nº 7", "progress": 0.0},
    {"item": "all", "list": "cart", "order": "nº 7", "price": 0.0}
    | {"currency": "EUR", "storefront": "österreich", "progress": 0.3},
]
RECORDS = [{"user": "ann", "timestamp": START + at, **each} for at, each in enumerate(RECORDS)]
ORDERS = [0, 0, 0, name_key("nº 7"), name_key("nº 7")]
PRICES = np.array([np.nan, np.nan, 1234567.89, np.nan, 0], np.float32)


def exported(store):
    export_events(store, out := io.BytesIO())
    return [json.loads(line) for line in out.getvalue().splitlines()]


@pytest.mark.parametrize("long_bytes", [1, long_cache.LONG_BYTES])
def test_the_engine_gets_orders_and_prices_once_an_event_has_one(
    store, settings, monkeypatch, long_bytes
):
    monkeypatch.setattr(long_cache, "LONG_BYTES", long_bytes)
    without = store.histories.append(to_events(RECORDS[:2], settings)).histories
    assert (len(without.order), len(without.price)) == (0, 0)
    store.histories.append(to_events([*RECORDS[2:], {"user": "bo", "item": "tea"}], settings))
    store.aliases.link("phone", "ann")
    found = store.histories.read(["phone", "bo"]).histories
    assert found.order.tolist() == [*ORDERS, 0]
    np.testing.assert_array_equal(found.of_user(0).price, PRICES, strict=True)
    np.testing.assert_allclose(found.of_user(0).progress, [np.nan, np.nan, np.nan, 0, 0.3], 1e-6)


def test_optional_fields_outlast_a_purge_and_an_export(store, settings):
    store.histories.load(to_events(RECORDS, settings))
    list(purge_events(store.server, settings, EventFilter(items=(name_key("plain"),))))
    records = exported(store)
    assert [{k: each[k] for k in each.keys() - {"event", "fingerprint"}} for each in records] == (
        RECORDS[1:]
    )
    renamed = settings.model_copy(update={"order_field": "basket", "price_field": "cost"})
    assert list(map(json.loads, json_records(to_events(records, renamed)))) == records


def test_optional_fields_outlast_a_backup_and_a_restore(store, settings, tmp_path):
    store.histories.load(to_events(RECORDS, settings))
    back_up(store, tmp_path / "backup")
    target = settings.model_copy(update={"key_prefix": settings.key_prefix + ":copy"})
    restore(target, tmp_path / "backup")
    with Store.open(target) as copy:
        found, records = copy.histories.read(["ann"]).histories, exported(copy)
    assert found.order.tolist() == ORDERS
    np.testing.assert_array_equal(found.price, PRICES, strict=True)
    assert [{k: each[k] for k in each.keys() - {"event", "fingerprint"}} for each in records] == (
        RECORDS
    )
