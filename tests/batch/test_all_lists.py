"""Every account's list in one file."""

import csv
import time
from collections import Counter

import msgspec
import polars as pl
import pytest

from headrace import HeadraceError, Listing
from headrace.data.query import Query
from headrace.data.updates import Updates
from headrace.events.memory import to_events
from headrace.placements.definition import SitePlacement
from headrace.ranking import item_cap
from headrace.store.serving.answers import fresh_list
from headrace.store.store import Store
from headrace_batch import all_lists

FANS = [f"fan{n}" for n in range(10)]
USERS = [f"u{n}" for n in range(50)]
PLACEMENTS = {
    "cheap": {
        "filter": "price < 20",
        "fields": ["price"],
        "pins": [{"item": "i39", "position": 2, "always": True}],
    },
    "trial": {"variants": [{"placement": "cheap", "share": 0.5}]},
    "varied": {"per_category": 1},
}


def learn(store, settings, pairs):
    start = int(time.time()) - 1000
    rows = [{"user": u, "item": i, "timestamp": start + at} for at, (u, i) in enumerate(pairs)]
    snapshot = store.histories.append(events := to_events(rows, settings))
    store.trail.add(snapshot.stamp, Updates.of(snapshot.histories, events.names, settings).pack())


@pytest.fixture
def store(settings):
    with Store.open(settings) as store:
        learn(store, settings, [(u, f"i{n % m}") for n, u in enumerate(USERS) for m in (7, 40)])
        store.catalog.write(
            Listing(f"i{n}", f"Item {n}", (f"c{n % 5}",), {"price": float(n)}) for n in range(40)
        )
        placements = msgspec.convert(PLACEMENTS, dict[str, SitePlacement])
        store.placements.replace(store.placements.read(), placements)
        yield store


@pytest.fixture
def write(store, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(all_lists, "_MOST_USERS_A_BATCH", 20)
    monkeypatch.setattr(item_cap, "_LEAST_DEPTH", 1)

    def write(name="out.parquet", fields=None, max_share=None, k=4, **options):
        query, path = Query(k, **options), tmp_path / name
        write.report = all_lists.write_lists(store, settings, query, path, fields, max_share)
        read = {".csv": pl.read_csv, ".jsonl": pl.read_ndjson, ".parquet": pl.read_parquet}
        return read[path.suffix](path)

    return write


def lists_in(frame):
    return dict(frame.group_by("user").agg("item").rows())


def test_every_format_has_one_list_for_each_account_as_it_is_served(store, settings, write):
    store.aliases.link("u0", "ann")
    store.aliases.link("u1", "u2")
    store.histories.forget("u3")
    frame = write(placement="trial", fields=["price", "category"])
    lists = lists_in(frame)
    assert lists.keys() == {"ann", "u2", *USERS[4:]} and frame.height == 4 * len(lists)
    variants = frame.group_by("placement").agg(pl.col("user").first())
    assert set(variants["placement"]) == {"trial", "cheap"}
    for user in "ann", "u2", *variants["user"]:
        served = fresh_list(store, settings, user, 4, placement="trial")["items"]
        assert lists[user] == [entry["item"] for entry in served]
    assert frame.filter(item="i39").row(0)[-3:] == ("Item 39", 39, "c4")
    for name in "out.csv", "out.jsonl":
        other = write(name, placement="trial", fields=["price", "category"])
        assert other.drop("score").rows() == frame.drop("score").rows()


def test_a_filter_joins_the_placements_rules_and_fields(write):
    frame = write(placement="cheap", filters=("price >= 10",))
    assert set(frame.filter(rank=2)["item"]) >= {"i39"}
    assert frame.filter(pl.col("item") != "i39")["price"].is_between(10, 19).all()


def test_no_item_is_over_the_cap_and_lists_stay_full_under_their_rules(write):
    write()
    assert write.report.most > 10
    for placement in "for-you", "trending", "varied":
        frame = write(placement=placement, fields=["category"], max_share=0.2)
        assert max(Counter(frame["item"]).values()) == write.report.most == 10
        assert frame.select("user", "item").n_unique() == frame.height == 4 * len(USERS)
        assert (frame["score"].diff().filter(frame["rank"] > 1) <= 0).all()
    assert frame.select("user", "category").n_unique() == frame.height


def test_a_cap_that_cannot_fill_the_lists_is_still_obeyed_and_pins_are_free(write):
    counts = Counter(write(placement="cheap", max_share=0.1)["item"])
    assert counts.pop("i39") == len(USERS) - 1  # One user has seen it.
    assert max(counts.values()) == 5 and write.report.short > 0


def test_a_scarce_item_goes_to_those_whom_it_suits(store, settings, write, monkeypatch):
    monkeypatch.setattr(all_lists, "_MOST_USERS_A_BATCH", 1000)
    readers = [(f"reader{n}", item) for n in range(40) for item in ("novel", "sequel")]
    learn(store, settings, [*readers, *((fan, "novel") for fan in FANS)])
    assert write(k=8).filter(item="sequel").height > 30
    assert sorted(write(k=8, max_share=0.1).filter(item="sequel")["user"]) == FANS


def test_formulas_stay_text_in_csv_and_can_be_had_back(store, settings, write, tmp_path):
    odd = ["=1+1", "+SUM(A1)", "-2+3", "@me", " =x", "'quoted", "-42"]
    learn(store, settings, [(user, "i0") for user in odd])
    store.catalog.write(Listing(text, text, attributes={"kind": "odd"}) for text in odd)
    exact = write(k=7, filters=("kind = 'odd'",))
    assert set(exact["title"]) == set(exact["item"]) == {*odd} <= set(exact["user"])
    write("out.csv", k=7, filters=("kind = 'odd'",))
    with (tmp_path / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    for column in "user", "item", "title":
        cells = [row[column] for row in rows]
        assert {"-42", *(f"'{text}" for text in odd[:-1])} <= {*cells}
        assert [cell.removeprefix("'") for cell in cells] == exact[column].to_list()
    assert write.report.escaped_ids > 0


def test_a_failure_names_the_mend_and_leaves_the_old_file_whole(write, tmp_path):
    (tmp_path / "out.parquet").write_text("old")
    for options, mend in [
        ({"name": "out.xlsx"}, "end it in .csv"),
        ({"name": "absent/out.csv"}, "cannot write"),
        ({"max_share": 10}, "up to 1"),
        ({"fields": ["prize"]}, "price"),
        ({"filters": ("prize < 1",)}, "price"),
        ({"placement": "chep"}, "use cheap"),
        ({"k": 20_000}, "between 1 and"),
    ]:
        with pytest.raises(HeadraceError, match=mend):
            write(**options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
