import json

import pytest

from headrace import Recommender
from headrace.events.memory import to_events
from headrace.store.answers import stored_list
from headrace.store.store import Store
from headrace_stream.replay import EventClock, Replay, run_file


def test_file_goes_by_the_workers_path_and_is_safe_to_rerun(settings, tmp_path):
    rows = [("ann", "tea", "click"), ("ann", "mug", "click"), ("cy", "", "click")]
    rows += [("bo", "tea", "click"), ("di", "tea", "wish")]
    lines = [
        json.dumps({"user": user, "item": item, "event": kind, "timestamp": 1_700_000_000 + second})
        for second, (user, item, kind) in enumerate(rows)
    ]
    file, calls = tmp_path / "clicks.jsonl", []
    file.write_text("\n".join(lines))

    first = run_file(file, settings, lambda *call: calls.append(call))
    again = run_file(file, settings)

    assert (first.stored, first.dead_letters, first.unknown_types) == (4, 1, {"wish": 1})
    assert (again.stored, again.duplicates, calls[-1]) == (0, 4, (5, 5))
    with Store.open(settings) as store:
        assert [entry["item"] for entry in stored_list(store, "bo")["items"]] == ["mug"]
        assert stored_list(store, "di")["source"] == "trending"
        (letter,) = store.dead_letters.read()
    assert (letter.origin, letter.raw) == ("clicks.jsonl:3", lines[2].encode())


def test_clock_is_the_newest_time_that_is_not_in_the_future(settings):
    def batch(*seconds):
        return to_events([{"user": "u", "item": "i", "timestamp": at} for at in seconds], settings)

    clock, arrival = EventClock(), 1_700_000_500 * 10**6
    assert clock(batch(1_700_000_100, 4_000_000_000), arrival) == 1_700_000_100 * 10**6
    assert clock(batch(1_700_000_000), arrival) == 1_700_000_100 * 10**6


def test_worker_gives_the_lists_of_the_recommender(settings):
    recommender = Recommender(settings)
    clicks = [
        {"user": f"u{n % 17}", "item": f"i{n * n % 61}", "timestamp": 1_700_000_000 + 30 * n}
        for n in range(300)
    ]
    with Replay(settings) as replay:
        for start in range(0, len(clicks), 50):
            recommender.learn(clicks[start : start + 50])
            replay.send(to_events(clicks[start : start + 50], settings))
    with Store.open(settings) as store:
        stored = stored_list(store, "u3")["items"]
    expected = recommender.recommend("u3", settings.list_size)
    assert [entry["item"] for entry in stored] == [entry.item for entry in expected] != []
    scores = [entry.score for entry in expected]
    assert [entry["score"] for entry in stored] == pytest.approx(scores, abs=1e-3)
