"""Wrong settings, vendors' formats and dry runs, on a real topic."""

import asyncio
import json

import pytest

from events.registries import CLICK, Registry, avro, framed
from events.vendors import SEGMENT, START
from headrace.errors import HeadraceError
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.store import Store
from headrace_cli.dry_run import try_topic
from headrace_stream.kafka.consumer import GroupConsumer
from headrace_stream.worker.decode import ConfigGuard
from headrace_stream.worker.from_file import run_file

JUNK = [b"junk"]


def misnamed(site, count):
    events = [site.event(f"u{len(site.clicks)}", "tea") for _ in range(count)]
    return [json.dumps(event).replace('"item"', '"thing"').encode() for event in events]


def test_a_trickle_under_a_wrong_field_name_stops_the_worker_and_loses_nothing(site, monkeypatch):
    close, failing = GroupConsumer.close, []

    async def close_after_the_stop(consumer):
        failing.append(True)
        while "worker: stopping" not in worker.health.not_ready_reasons():
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.05)
        await close(consumer)

    with (
        monkeypatch.context() as patch,
        pytest.raises(HeadraceError, match=r"10 records failed.*thing.*--item-column"),
        site.worker() as worker,
    ):
        for sent in range(1, 10):
            site.send(misnamed(site, 1), partition=sent % 2)
            site.until(lambda sent=sent: worker.events == sent)
        patch.setattr(
            GroupConsumer, "close", close_after_the_stop
        )  # Which must not hide the error.
        site.send(misnamed(site, 1))
        site.until(lambda: failing)
    assert site.committed() == 0
    with site.store() as store:
        assert not any(
            offset for marks in store.watermarks.everything().values() for offset in marks.values()
        )

    site.configure(item_field="thing")
    with site.worker():
        site.settle()
    site.audit()

    site.send(JUNK * 50)  # A new process, which has accepted nothing itself.
    with site.worker():
        site.settle(60)


def letters(count):
    return [DeadLetter(f"events/0@{offset}", b"", "why") for offset in range(count)]


def test_probation_is_judged_by_share_and_ends_for_the_same_settings_only(settings):
    with Store.open(settings) as store:
        with pytest.raises(HeadraceError, match="999 records failed and 1 events"):
            ConfigGuard(store, settings).check(1, letters(999), 0)
        with pytest.raises(HeadraceError, match="None had an item"):
            ConfigGuard(store, settings).check(0, [], 1000)
        waiting = ConfigGuard(store, settings)
        for _ in range(3):  # The same records, read again after outages.
            waiting.check(0, letters(9), 0)
        assert waiting.holding
        ConfigGuard(store, settings).check(1, letters(9), 0)
        waiting.check(0, [], 0)
        assert not waiting.holding
        other = settings.model_copy(update={"user_field": "who"})
        with pytest.raises(HeadraceError):
            ConfigGuard(store, other).check(0, letters(10), 0)
        never = ConfigGuard(store, other.model_copy(update={"stop_after_failures": 0}))
        never.check(0, letters(1000), 0)
        assert not never.holding


def test_a_file_whose_rows_nearly_all_fail_stops_the_worker(settings, tmp_path):
    (path := tmp_path / "log").write_text('{"user": "u", "thing": "i"}\n' * 10)
    with pytest.raises(HeadraceError, match="log:1: no item"):
        run_file(path, settings)


def test_a_file_that_erases_a_user_sends_the_tombstone(site, tmp_path):
    site.configure(forget_event="erase", kafka_list_topic=f"{site.topic}-lists")
    (path := tmp_path / "log").write_text(
        f"user,item,event,ts\nann,tea,,{START}\nann,,erase,{START + 1}"
    )
    run_file(path, site.settings)
    assert site.exported() == []
    assert [(each.key, each.value) for each in site.records(f"{site.topic}-lists")] == [
        (b"ann", None)
    ]


def test_a_dry_run_writes_nothing_and_the_worker_then_does_what_it_showed(site, capsys):
    site.configure(preset="segment")
    site.send([json.dumps(call).encode() for call in SEGMENT], partition=1)
    assert try_topic(site.settings) == 3
    shown = " ".join(capsys.readouterr().out.split())
    assert f"{site.topic}/1@2 ann mug purchase 3 2024-01-01 12:00:02 3" in shown
    assert "1@0 is skipped: page" in shown and "1@3 is refused: a view event has no item" in shown
    assert site.committed() == 0
    assert site.topic not in [group[0] for group in site.admin("list_consumer_groups")]

    with site.worker() as worker:
        site.settle(4)
    counters = worker.metrics.counters
    assert (counters.stored, counters.skipped, counters.dead_letters) == (4, 1, 1)


def test_a_registry_outage_is_waited_out_and_makes_no_dead_letter(site):
    with Registry() as registry:
        registry.add(1, CLICK)
        registry.failing = 503
        site.configure(schema_registry_url=registry.url, user_from_key=True)
        body = avro(CLICK, {"user_id": None, "item_id": 7, "ts": START * 1000})
        with site.worker() as worker:
            site.send([framed(1, body), framed(2, body)], partition=0)
            site.until(lambda: len(registry.asked) >= 2)
            assert (worker.events, site.committed()) == (0, 0)
            registry.failing = None
            site.settle(2)
    assert site.exported() == [("key", "7", START)]
    with site.store() as store:
        assert [letter.origin for letter in store.dead_letters.read()] == [f"{site.topic}/0@1"]
