"""The fast way through JSON Lines gives what the record-by-record way gives."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from headrace import Settings
from headrace.events.formats import blocks
from headrace.events.formats.blocks import regular_table
from headrace.events.formats.files import read_events

ODD_LINES = {
    '{"user": "\\u00e9\\t\\"", "item": -5, "timestamp": 1700000000, "value": null}': True,
    '{"user":"日本","item":123456789012345678,"timestamp":1700000000.123456,"value":0.1}': True,
    '{"user": " ", "item": 1, "timestamp": 1700000000.5}': True,
    '{"user": "a", "timestamp": 1700000000.5}': True,
    '{"user": 7.0, "item": 1, "timestamp": 1700000000.5}': False,
    '{"user": "a", "item": "007", "timestamp": 1700000000.5}': False,
    '{"user": "a", "item": 1.5, "timestamp": 1700000000.5}': False,
    '{"user": "a", "item": 12345678901234567890, "timestamp": 1700000000.5}': False,
    '{"user": "a", "item": 1, "timestamp": 1700000000123456789}': False,
    '{"user": "a", "item": 1, "timestamp": 1700000000.5, "event": "cart"}': False,
    '{"user": "a", "user": "b", "item": 1, "timestamp": 1700000000.5}': False,
    '{"user": "\\ud83d", "item": 1, "timestamp": 1700000000.5}': False,
    "": False,
}


@pytest.mark.parametrize(("odd", "is_regular"), ODD_LINES.items())
def test_table_and_records_give_the_same_events(odd, is_regular, tmp_path, monkeypatch):
    random = np.random.default_rng(0).random(3_000).tolist()
    rows = [
        {"user": f"u{at % 9}", "item": at, "timestamp": 1.7e9 + 1e6 * part, "value": 1 + part}
        for at, part in enumerate(random)
    ]
    text, path = "\n".join([*map(json.dumps, rows), odd, ""]), tmp_path / "log.jsonl"
    path.write_text(text, "utf-8")
    assert (regular_table(text) is not None) == is_regular
    fast = read_events(path, Settings())
    monkeypatch.setattr(blocks, "regular_table", lambda _: None)
    slow = read_events(path, Settings())
    np.testing.assert_equal(asdict(fast.rows), asdict(slow.rows))
    for name in "refusals", "skips", "columns", "outsized", "undated", "padded":
        assert getattr(fast, name) == getattr(slow, name)
