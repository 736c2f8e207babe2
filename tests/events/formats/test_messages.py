import json
import math
import subprocess
import sys

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.events.cells.times import TIME_LIMIT
from headrace.events.cells.values import MAX_ID_CHARACTERS, MAX_RECORD_BYTES, is_placeholder
from headrace.events.export import json_records
from headrace.events.formats.messages import Decoder
from headrace.settings.events import EventSettings

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
NOON = 1_704_110_400 * 10**6
GOOD = b'{"user": "u", "item": "i"}'


def decode(*records, **options):
    payloads = [json.dumps(each).encode() if isinstance(each, dict) else each for each in records]
    return Decoder(EventSettings(**options)).decode(payloads, [5000] * len(payloads))


def one(options=None, **fields):
    events, refusals = decode({"user": "u", "item": "i"} | fields, **(options or {}))
    assert refusals == []
    return json.loads(json_records(events)[0])


def test_identity_is_stable_between_versions():
    event = one(item="007", timestamp="2024-01-02T10:00:00Z", event="view", value=4.5)
    assert event["fingerprint"] == "hr-c19424fc54cd9f09"


def test_no_type_is_a_click_and_no_time_is_the_records():
    assert one() == one(event="Click", timestamp=5) == one(event="", value=math.nan)


def test_an_event_id_overrides_time_and_value_but_not_item_or_type():
    first = one(id="e", timestamp=1, value=1)["fingerprint"]
    assert first == one(id="e", timestamp=2, value=2)["fingerprint"]
    others = [one(id="e", item="j"), one(id="e", event="cart"), one(id="f"), one(), one(value=0)]
    assert len({first, *(event["fingerprint"] for event in others)}) == 6


def test_a_browsers_fingerprint_is_no_identity():
    assert one(fingerprint="0123456789abcdef") == one()


@pytest.mark.parametrize("name", ["007", "1e5", "NA", "None", "商品", "a/b:{c} d", " x"])
def test_text_ids_survive_whole(name):
    event = one(user=name, item=name)
    assert (event["user"], event["item"]) == (name, name)


@pytest.mark.parametrize("number", [7, 7.0, 9_999_999_999_999_999_999, 10**30])
def test_a_number_is_its_digits(number):
    assert one(item=number) == one(item=str(int(number)))


@pytest.mark.parametrize(
    ("written", "expected", "options"),
    [
        (1_704_110_400, NOON, {}),
        (1_704_110_400.000001, NOON + 1, {}),
        (1_704_110_400_001, NOON + 1000, {}),
        (NOON + 1, NOON + 1, {}),
        (NOON * 1000 + 1999, NOON + 1, {}),
        ("1704110400.25", NOON + 250_000, {}),
        (0, 0, {}),
        ("2024-01-01T13:00:00.000001+01:00", NOON + 1, {}),
        ("2024-01-01 12:00:00 UTC", NOON, {"time_zone": "Asia/Tokyo"}),
        ("2024-01-01 13:00", NOON, {"time_zone": "Europe/Berlin"}),
        ("Jan 1, 2024 12:00 PM", NOON, {}),
        ("2/1/24 12:00 AM", NOON + 43_200 * 10**6, {"time_format": "day-first"}),
        (45292.5, NOON, {"time_format": "spreadsheet"}),
        (2024010112, NOON, {"time_format": "%Y%m%d%H"}),
        (1500, 1_500_000, {"time_format": "milliseconds"}),
    ],
)
def test_times_are_read_to_the_microsecond(written, expected, options):
    events, _ = decode({"user": "u", "item": "i", "timestamp": written}, **options)
    assert events.time.tolist() == [expected]


def test_settings_reach_nested_fields():
    record = {"event": {"who": 7, "kind": "cart"}, "basket": [{"sku": "a"}], "id": "x"}
    fields = {"user_field": "event.who", "item_field": "basket.0.sku", "id_field": ""}
    events, _ = decode(record, **fields)
    assert json.loads(json_records(events)[0]) == one(user="7", item="a")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (None, "empty"),
        (b"{", "not a JSON object"),
        (b"[1]", "not a JSON object"),
        (b"\x82\xa1", "not a msgpack map"),
        (b'{"user": "\xff", "item": "i"}', "--encoding"),
        (b'{"a":' + b"[" * 100_000, "nested too deeply"),
        (b"\x81\xa1a" + b"\x91" * 100_000, "nested too deeply"),
        (GOOD + b" " * MAX_RECORD_BYTES, "larger than"),
        ({"user": "v", "sku_code": "i"}, "no item (found: user, sku_code)"),
        ({"user": {"id": 1}, "item": "j"}, "--user-column"),
        ({"user": True, "item": "j"}, "neither text nor"),
        ({"user": 1e19, "item": "j"}, "exact whole number"),
        ({"user": "v" * (MAX_ID_CHARACTERS + 1), "item": "j"}, "longer than"),
        ({"user": "v", "item": "j", "timestamp": "01/02/2024"}, "--time-format day-first"),
        ({"user": "v", "item": "j", "timestamp": "2024-02-30"}, "no date in the calendar"),
        ({"user": "v", "item": "j", "timestamp": 1e300}, "outside the years"),
        ({"user": "v", "item": "j", "value": "lots"}, "not a number"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_bad_record_is_refused_alone(record, cause):
    events, [refusal] = decode(GOOD, record, GOOD)
    assert (len(events), events.users, set(events.names.values())) == (2, ["u"], {"i", "click"})
    assert refusal.position == 1
    assert cause in refusal.reason
    assert isinstance(record, dict) or refusal.raw == (record or b"")


def test_decoding_does_not_import_polars():
    check = "import sys, headrace.events.formats.messages; sys.exit('polars' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.text(max_size=5),
    st.text("0129-/.,:T Ze+", max_size=20),
)
fields = st.sampled_from(["userId", "timestamp", "Time", "event", "value", "id", "list"])
loose = st.builds(
    lambda user, item, others: {"user": user, "item": item} | others,
    st.sampled_from(["a", 1]) | scalars,
    st.sampled_from(["a", 1]) | scalars,
    st.dictionaries(fields, scalars | st.lists(scalars, max_size=1), max_size=2),
)
payloads = st.one_of(
    loose.map(lambda record: json.dumps(record).encode()),
    loose.map(msgpack.packb),
    st.binary(max_size=12),
)


@seeded
@given(st.lists(payloads, max_size=6))
def test_a_record_is_read_the_same_alone_and_in_any_batch(batch):
    events, refusals = decode(*batch)
    alone = [decode(payload) for payload in batch]
    assert len(events) + len(refusals) == len(batch)
    assert json_records(events) == [record for each, _ in alone for record in json_records(each)]
    assert [each[1:] for each in refusals] == [one[1:] for _, each in alone for one in each]
    assert np.unique(events.user).tolist() == list(range(len(set(events.users))))


names = st.text(min_size=1, max_size=6).filter(
    lambda text: text.strip() and not is_placeholder(text)
)
sound = st.fixed_dictionaries(
    {"user": names, "item": names, "timestamp": st.integers(1 - TIME_LIMIT, TIME_LIMIT - 10)},
    optional={
        "event": names,
        "id": names,
        "list": names,
        "value": st.floats(allow_nan=False, allow_infinity=False),
    },
)
mappings = st.sampled_from(
    [{}, {"user_field": "item", "item_field": "a.b", "time_format": "milliseconds"}]
)


@seeded
@given(st.lists(sound, max_size=5), mappings)
def test_written_records_are_read_back_exactly_under_any_mapping(records, mapping):
    events, _ = decode(*map(msgpack.packb, records), time_format="microseconds")
    again, refusals = decode(*json_records(events), **mapping)
    assert refusals == []
    assert again.time.tolist() == [record["timestamp"] for record in records]
    assert json_records(again) == json_records(events)
