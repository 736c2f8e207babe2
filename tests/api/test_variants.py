"""Variants through the store: a refit, the gate, a restore, the API and every user's list."""

import polars as pl

from headrace.data.query import Query
from headrace.events.memory import to_events
from headrace.store.backup import back_up
from headrace.store.restore import restore
from headrace.store.store import Store
from headrace_batch import all_lists
from headrace_batch.refit import refit
from headrace_cli.demo.shop import SIZES, catalogue, in_sizes, simulate, variants

PRODUCT_OF = {each.item: each.group for each in variants()}
SHOES = variants()[0].group


def test_a_store_that_gets_groups_serves_before_and_after_its_refit_and_a_restore(
    start, settings, tmp_path, brief_training
):
    def check(shop):
        shop.ok("POST", "/v1/events", {"user": "ann", "item": f"{SHOES}-XL", "event": "purchase"})
        path = "/v1/users/ann/recommendations?k=100&fields=price&category=Running"
        shop.until(lambda: len(shop.items(path)) == 47)
        entries = shop.get(path)["items"]
        sized = [entry["item"] for entry in entries if entry["item"] in PRODUCT_OF]
        assert len(sized) == 31 and all(item.endswith("-XL") for item in sized)
        assert all(entry["fields"]["price"] > 0 for entry in entries)

    with Store.open(settings) as store:
        store.histories.load(to_events(in_sizes(simulate(12_000, users=800)), settings))
        apart = refit(store, settings)
        store.catalog.write(catalogue() + variants())
        check(shop := start())
        together = refit(store, settings)
        assert together.items <= len(catalogue()) < apart.items and not together.gate.faults
        shop.until(lambda: shop.get("/v1/trending")["generation"] == 2)
        check(shop)
        back_up(store, tmp_path / "backup")

        all_lists.write_lists(store, settings, Query(5), out := tmp_path / "all.csv", (), 0.05)
        rows = pl.read_csv(out).with_columns(product=pl.col("item").replace(PRODUCT_OF))
        assert rows["product"].value_counts()["count"].max() <= 0.05 * rows["user"].n_unique()
        assert not set(rows["item"]) & set(PRODUCT_OF.values())
        assert {item.rpartition("-")[2] for item in rows["item"] if item in PRODUCT_OF} == {*SIZES}

    copy = settings.model_copy(update={"key_prefix": settings.key_prefix + ":copy"})
    restore(copy, tmp_path / "backup")
    with Store.open(copy) as store:
        refit(store, copy)
    check(start(key_prefix=copy.key_prefix))
