import csv
import json

import msgpack
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from events.vendors import (
    EXPECTED,
    RECORDS,
    SEGMENT,
    SNOWPLOW_TSV,
    START,
    ga4,
    put_events,
    segment,
    snowplow_tsv,
    summary,
)
from headrace import Recommender, Settings
from headrace.errors import HeadraceError
from headrace.events import tables
from headrace.events.export import json_records
from headrace.events.formats.files import read_events
from headrace.events.formats.messages import Decoder
from headrace.events.memory import to_events

each_preset = pytest.mark.parametrize("preset", RECORDS)


def as_bytes(record):
    return (record if isinstance(record, str) else json.dumps(record)).encode()


def decode(records, **options):
    return Decoder(Settings(**options)).decode(list(map(as_bytes, records)), [0] * len(records))


def saved(path, records, form):
    frame = None if form in ("lines", "array") else pl.DataFrame(records, infer_schema_length=None)
    if form == "parquet":
        frame.write_parquet(path)
    elif form == "csv":  # As a warehouse writes it: capitals, and JSON in cells.
        cells = [
            {
                name.upper(): json.dumps(cell) if isinstance(cell, dict | list) else cell
                for name, cell in record.items()
            }
            for record in records
        ]
        pl.DataFrame(cells).write_csv(path, separator=";")
    else:
        path.write_bytes(
            b"\r\n".join(map(as_bytes, records)) if form == "lines" else as_bytes(records)
        )
    return path


@pytest.mark.parametrize(("preset", "records"), [*RECORDS.items(), ("snowplow", SNOWPLOW_TSV)])
def test_a_visit_gives_its_item_events_one_skip_and_one_dead_letter(preset, records):
    payloads = list(map(as_bytes, records))
    events, errors, rows, _ = Decoder(Settings(preset=preset)).read(payloads, [1, 2, 3, 4])
    assert summary(events) == EXPECTED
    assert (rows.tolist(), events.sent.tolist(), events.served) == (
        [1, 2, 2, 2],
        [2000, 3000, 3000, 3000],
        {},
    )
    assert {row: row_error.skipped for row, row_error in errors.items()} == {0: True, 3: False}
    assert "a view event has no item" in errors[3].reason and errors[3].user == "ann"
    assert len(set(events.fingerprint.tolist())) == 4


@each_preset
@pytest.mark.parametrize("form", ["lines", "array", "parquet", "csv"])
def test_a_file_gives_the_events_and_identities_of_kafka(preset, form, tmp_path):
    file = read_events(saved(tmp_path / "log", RECORDS[preset], form), Settings(preset=preset))
    assert json_records(file.events) == json_records(decode(RECORDS[preset], preset=preset)[0])
    header = form == "csv"
    assert (list(file.skips.first_line.values()), [each.position for each in file.refusals]) == (
        [1 + header],
        [4 + header],
    )


@pytest.mark.parametrize("top", [[], ["app_id\tplatform\tetl_tstamp"]])
def test_snowplows_tsv_file_is_its_json(top, tmp_path):
    file = read_events(
        saved(tmp_path / "log", top + SNOWPLOW_TSV, "lines"), Settings(preset="snowplow")
    )
    assert json_records(file.events) == json_records(
        decode(RECORDS["snowplow"], preset="snowplow")[0]
    )
    assert [each.position for each in file.refusals] == [4 + len(top)]


@each_preset
def test_frames_and_mappings_give_the_events_of_kafka(preset):
    records, options = RECORDS[preset][:3], Settings(preset=preset)
    for source in (records, pl.DataFrame(records), pd.DataFrame(records)):
        assert summary(to_events(source, options)) == EXPECTED


@each_preset
def test_a_preset_alone_gives_lists(preset):
    recommender = Recommender(Settings(preset=preset))
    recommender.learn(RECORDS[preset][:3])
    assert [entry.item for entry in recommender.recommend("visitor")] == ["mug"]


@pytest.mark.parametrize(("preset", "records"), [*RECORDS.items(), ("snowplow", SNOWPLOW_TSV)])
@pytest.mark.parametrize("wrong", [False, True])
def test_a_vendors_record_names_its_preset(preset, records, wrong):
    other = "segment" if preset == "ga4" else "ga4"
    events, refusals = decode(records[1:3], preset=other if wrong else None)
    assert len(events) == 0
    assert len(refusals) == 2 and all(f"--preset {preset}" in each.reason for each in refusals)


@each_preset
@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_vendors_table_names_its_preset(preset, form, tmp_path):
    with pytest.raises(HeadraceError, match=f"--preset {preset}"):
        read_events(saved(tmp_path / "log", RECORDS[preset], form), Settings())


@pytest.mark.parametrize("few_rows", [1, 10**9])
def test_personalizes_interactions_count_under_any_type(few_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_FEW_ROWS", few_rows)
    kinds = "Watch", "View", "download", "like", "Impression"
    rows = ["USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE,RECOMMENDATION_ID"]
    rows += [f"7,007,{START},{kind},0.5,RID-1" for kind in kinds]
    options = Settings(preset="personalize", weights={"like": 2})
    events = read_events(saved(tmp_path / "log", rows, "lines"), options).events
    assert summary(events) == [
        ("7", "007", kind, START, 0.5) for kind in ("view", "view", "click", "like", "impression")
    ]
    assert set(events.served.values()) == {"RID-1"}


def test_snowplows_tsv_survives_a_spreadsheet(tmp_path):
    with (path := tmp_path / "log").open("w", newline="") as file:
        rows = [line.replace("2024-01-01", "01.01.2024").split("\t") for line in SNOWPLOW_TSV]
        csv.writer(file, "excel-tab").writerows(rows)
    assert summary(read_events(path, Settings(preset="snowplow")).events) == EXPECTED


def test_identities_do_not_depend_on_how_a_time_is_spelled_or_on_a_calls_batch():
    order = RECORDS["ga4"][2]
    spelled = [order, order | {"event_timestamp": "2024-01-01 12:00:02 UTC"}]
    assert len(set(json_records(decode(spelled, preset="ga4")[0]))) == 3
    twice = decode([{"batch": [SEGMENT[2]] * 2}, SEGMENT[2]], preset="segment")[0]
    assert len(set(json_records(twice))) == 3


def test_an_indented_request_is_one_record(tmp_path):
    (path := tmp_path / "log").write_text(json.dumps(RECORDS["personalize"][2], indent=2))
    assert summary(read_events(path, Settings(preset="personalize")).events) == EXPECTED[1:]


def test_segments_batches_and_warehouse_rows_are_its_calls():
    row = {
        "id": "message-1",
        "anonymous_id": "visitor",
        "event": "product_viewed",
        "product_id": "007",
        "timestamp": START + 1,
    }
    calls = json_records(decode(SEGMENT, preset="segment")[0])
    assert json_records(decode([{"batch": SEGMENT[:3]}], preset="rudderstack")[0]) == calls
    assert json_records(decode([row | {"price": 4.5}], preset="segment")[0]) == calls[:1]


def test_snowplows_older_transactions_are_read_by_their_items():
    total = snowplow_tsv(2, None, "ann", [], {5: "transaction", 126: "transaction"})
    item = snowplow_tsv(
        2, None, "ann", [], {5: "transaction_item", 126: "transaction_item", 68: "mug", 72: "3"}
    )
    events, refusals = decode([total, item], preset="snowplow")
    assert (summary(events), refusals) == ([EXPECTED[2]], [])


def test_items_that_were_only_shown_are_not_seen():
    shown = ga4(0, "view_item_list", items=[("007", None)])
    events, refusals = decode([shown], preset="ga4")
    assert (len(events), refusals) == (0, [])


def test_settings_add_types_and_replace_fields():
    read = segment(0, "Article Read", "ann", article="a1")
    events, _ = decode(
        [read, SEGMENT[1]],
        preset="segment",
        weights={"Article Read": 1},
        item_field="properties.article",
    )
    assert summary(events) == [("ann", "a1", "Article Read", START, None)]
    events, _ = decode([SEGMENT[1]], preset="segment", item_field="sku")
    assert summary(events)[0][1] == "G-32"


def test_one_bad_product_costs_no_other():
    events, [refusal] = decode([ga4(2, "purchase", "ann", [("", 1), ("mug", 3)])], preset="ga4")
    assert summary(events) == [EXPECTED[2]] and "no item" in refusal.reason


@each_preset
def test_what_headrace_wrote_is_read_back_under_a_preset(preset):
    written = json_records(decode(RECORDS[preset], preset=preset)[0])
    assert json_records(decode([each.decode() for each in written], preset=preset)[0]) == written


@pytest.mark.parametrize(
    ("preset", "record"),
    [
        (None, {"user": "ann", "event": "Erase Me"}),
        (None, {"user": "ann", "event": "Erase Me", "item": "tea"}),
        ("segment", segment(0, "Erase Me", "ann")),
        ("ga4", ga4(0, "Erase Me", "ann")),
        ("snowplow", snowplow_tsv(0, None, "ann", [], {5: "struct", 54: "Erase Me"})),
        ("personalize", put_events("ann", {"eventType": "Erase Me", "sentAt": START})),
    ],
)
def test_the_type_that_erases_a_user_is_a_request_to_forget(preset, record):
    events, refusals = decode([record], preset=preset, forget_event="Erase Me")
    assert (len(events), refusals) == (0, [])
    assert summary(events.forgets)[0][:3] == ("ann", "", "Erase Me")
    assert not decode([record], preset=preset)[0].forgets


def test_a_recommender_erases_a_user_who_asks():
    recommender = Recommender(Settings(forget_event="erase"))
    recommender.learn([{"user": user, "item": "tea"} for user in ("ann", "bo")])
    recommender.learn([{"user": "ann", "event": "erase"}])
    recommender.refit()
    assert [entry.item for entry in recommender.recommend("ann")] == ["tea"]


def test_with_no_preset_only_a_type_with_no_weight_may_lack_its_item(tmp_path):
    records = [{"user": "u", "event": kind} for kind in ("login", "view", "like", None)]
    records += [{"event": "login"}, {"user": "u", "item": "i"}]
    options = Settings(weights={"like": 1})
    for form in ("lines", "parquet"):
        file = read_events(saved(tmp_path / "log", records, form), options)
        assert (len(file.events), file.skips.first_line) == (1, {"login": 1})
        assert [(each.position, each.user) for each in file.refusals] == [
            (2, "u"),
            (3, "u"),
            (4, "u"),
            (5, None),
        ]
    with pytest.raises(HeadraceError, match="--item-column"):
        read_events(
            saved(tmp_path / "log", [{"user": "u", "event": "play", "song": 1}], "lines"), options
        )


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-9, 2**64 - 1)
    | st.floats()
    | st.sampled_from(["", "x", "[", "[1]", "{}", "purchase"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["data", "id", "type"]), inner, max_size=2)
    ),
    max_leaves=3,
)


@st.composite
def damaged(draw, content):
    """`content` with one part, at any depth, replaced."""
    if not (isinstance(content, dict | list) and content and draw(st.integers(0, 3))):
        return draw(anything)
    copy = content.copy()
    at = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    copy[at] = draw(damaged(copy[at]))
    return copy


@each_preset
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(data=st.data())
def test_a_damaged_record_is_accounted_for_and_costs_no_other(preset, data):
    good = RECORDS[preset][2]
    payloads = list(map(msgpack.packb, [data.draw(damaged(good)), good]))
    events, errors, rows, _ = Decoder(Settings(preset=preset)).read(payloads, [0, 0])
    assert summary(events)[-3:] == EXPECTED[1:] and 1 not in errors
    assert 0 in errors or 0 in rows


@pytest.mark.parametrize(
    ("preset", "record", "kind"),
    [
        ("segment", segment(0, "Product Removed", "ann", product_id="tea"), "remove_from_cart"),
        ("segment", segment(0, "Order Refunded", "ann", products=[{"sku": "tea"}]), "refund"),
        ("segment", segment(0, "Order Refunded", "ann", order_id="whole"), None),
        ("ga4", ga4(0, "remove_from_cart", "ann", [("tea", None)]), "remove_from_cart"),
        ("ga4", ga4(0, "refund", "ann"), None),
        ("snowplow", snowplow_tsv(0, "refund", "ann", [("tea", None)]), "refund"),
        (
            "personalize",
            put_events("ann", {"eventType": "RemoveFromCart", "itemId": "tea", "sentAt": START}),
            "remove_from_cart",
        ),
    ],
)
def test_removals_and_refunds_are_stored_if_they_name_a_product(preset, record, kind):
    events, refusals = decode([record], preset=preset)
    assert (summary(events), refusals) == ([("ann", "tea", kind, START, None)] * bool(kind), [])


def test_a_rare_spelling_of_a_type_is_stored_as_the_usual_one_in_a_file_with_no_times(tmp_path):
    path = saved(tmp_path / "log", ["user,item,event", "ann,tea,$Add_to_cart"], "lines")
    assert summary(read_events(path, Settings()).events)[0][2] == "add_to_cart"
