import asyncio
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgpack
from aiokafka import AIOKafkaProducer
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.partitioner import DefaultPartitioner
from structlog.testing import capture_logs

from headrace.engine import Engine
from headrace.events.memory import to_events
from headrace_batch.refit import refit
from headrace_stream.jobs.produce import produce_events, produce_file
from headrace_stream.kafka.producer import Sender
from headrace_stream.worker.from_file import FileWorker


def fit(site):
    with site.store() as store:
        return refit(store, site.settings).number


def test_newcomers_list_follows_each_click_and_hides_both(site):
    with site.worker() as worker:
        # In turn, the crowd would teach the ranker to foretell the next click from the trend alone.
        order = random.Random(0).sample(range(200), 200)
        site.click([click for visitor in order for click in site.crowd(1, first=visitor)])
        site.settle()
        generation = fit(site)
        site.until(lambda: worker.metrics.generation == generation)

        site.click([("newcomer", "tea-3")])
        site.settle()
        first = site.items("newcomer")
        site.click([("newcomer", "saw-5")])
        site.settle()
        second = site.items("newcomer")

    assert site.list_of("newcomer")["source"] == "personal"
    assert [item[:3] for item in first[:3]] == ["tea"] * 3
    assert "tea-3" not in first
    assert second.index("saw-6") < min(first.index("saw-6"), 4)
    assert not {"tea-3", "saw-5"} & set(second)


def test_empty_store_publishes_and_recommends_an_item_just_seen(site):
    with site.worker():
        site.click([("ann", "tea"), ("ann", "mug")], partition=0)
        site.settle()
        site.click([("bo", "tea")])
        site.settle()
    assert site.items("bo") == ["mug"]
    assert site.list_of("bo")["generation"] is None


def test_refit_during_traffic_swaps_generations_and_loses_nothing(site):
    with site.worker() as worker, ThreadPoolExecutor(1) as background:
        site.click(site.crowd(100))
        site.settle()
        refitting = background.submit(fit, site)
        while not worker.metrics.generation:
            site.click(site.crowd(5, first=len(site.clicks)))
            assert not (refitting.done() and refitting.exception())
        site.click([("late", "tea-1")])
        site.settle()
    site.audit()
    assert site.list_of("late")["generation"] == refitting.result()


def test_one_user_over_two_partitions_and_two_workers(site):
    site.configure(metrics_port=None, batch_size=5, kafka_list_topic=f"{site.topic}-lists")
    with ExitStack() as stack:
        workers = [stack.enter_context(site.worker()) for _ in range(2)]
        site.until(lambda: [worker.metrics.partitions for worker in workers] == [1, 1])
        site.click(site.crowd(20))
        site.click([("both", f"item-{number}") for number in range(200)])
        site.settle()
    assert [worker.events for worker in workers] == [130, 130]
    site.audit()

    last = {record.key.decode(): record.value for record in site.records(f"{site.topic}-lists")}
    assert len(last) == 21
    with site.store() as store:
        assert store.lists.read(list(last)) == list(last.values())
    topic = ConfigResource(ConfigResourceType.TOPIC, f"{site.topic}-lists", {"cleanup.policy": ""})
    (described,) = site.admin("describe_configs", [topic])
    assert described.resources[0][4][0][:2] == ("cleanup.policy", "compact")


def test_list_topic_is_mended_when_a_newer_list_overtakes_a_send(site, monkeypatch):
    site.configure(kafka_list_topic=f"{site.topic}-lists")
    send, overtakers = Sender.send, [site.event("ann", "mug")]

    async def overtaken(sender, records):
        if overtakers:
            with FileWorker(site.settings) as other:
                other.send(to_events([overtakers.pop()], site.settings))
        await send(sender, records)

    monkeypatch.setattr(Sender, "send", overtaken)
    with site.worker():
        site.click([("ann", "tea")])
        site.settle(1)
    stale, mended = site.records(f"{site.topic}-lists")
    assert json.loads(stale.value) != json.loads(mended.value) == site.list_of("ann")


def test_bad_record_is_a_dead_letter_and_the_partition_moves_on(site):
    with site.worker():
        site.send([b"\xff\x00 not an event", b'{"user": "ann"}'], partition=1)
        site.click([("ann", "tea")], partition=1)
        site.settle(3)
    site.audit()
    with site.store() as store:
        letters = {letter.origin: letter for letter in store.dead_letters.read()}
    garbage, itemless = letters.pop(f"{site.topic}/1@0"), letters.pop(f"{site.topic}/1@1")
    assert (garbage.raw, itemless.raw) == (b"\xff\x00 not an event", b'{"user": "ann"}')
    assert garbage.reason and "item" in itemless.reason and not letters


def test_every_codec_and_msgpack_are_read(site):
    with site.worker():
        for codec in ("gzip", "snappy", "lz4", "zstd"):
            site.click([(codec, f"item-{n}") for n in range(50)], compression_type=codec)
            site.configure(kafka_compression=codec)
            sent = [site.event(f"ours-{codec}", f"item-{n}") for n in range(50)]
            produce_events(to_events(sent, site.settings), site.settings)
        site.send([msgpack.packb(site.event("packed", "tea"))])
        site.settle()
    site.audit()


def test_aborted_transaction_is_not_read(site):
    async def transact():
        options = {"bootstrap_servers": site.kafka.bootstrap, "transactional_id": site.topic}
        async with AIOKafkaProducer(**options) as producer:
            await producer.begin_transaction()
            await producer.send_and_wait(site.topic, b'{"user": "ann", "item": "no"}', partition=0)
            await producer.abort_transaction()
            async with producer.transaction():
                event = json.dumps(site.event("ann", "yes")).encode()
                await producer.send(site.topic, event, partition=0)

    with site.worker():
        asyncio.run(transact())
        site.settle(4)  # Each transaction ends in a marker, which takes an offset.
    site.audit()


def test_produce_creates_the_topic_keys_by_user_and_reports_bad_rows(
    bare_site, tmp_path, monkeypatch
):
    monkeypatch.setattr("headrace_stream.jobs.produce._CHUNK", 40)
    site, file = bare_site, tmp_path / "clicks.csv"
    rows = [site.event(*pair) for pair in site.crowd(30)]
    lines = [",".join(map(str, row.values())) for row in rows]
    file.write_text("\n".join(["user,item,timestamp", *lines, "ann,,1700000000"]))

    produced = produce_file(file, site.settings)
    assert (produced.sent, produced.file.refused, produced.file.refusals[0].position) == (90, 1, 92)
    times = [], []
    for record in site.records(site.topic):
        event = json.loads(record.value)
        assert record.key.decode() == event["user"]
        assert record.partition == DefaultPartitioner()(record.key, [0, 1], [0, 1])
        times[record.partition].append(event["timestamp"])
    assert sum(map(len, times)) == 90 and all(each == sorted(each) for each in times)
    with site.worker():
        site.settle()
    site.audit()


def test_metrics_count_what_happened(site, monkeypatch):
    monkeypatch.setattr("headrace_stream.monitoring.fleet.SURVEY_SECONDS", 0)
    site.configure(coverage_window=4)
    with capture_logs() as logs, site.worker() as worker:
        for pair in [("ann", "tea"), ("bo", "mug"), ("cy", "mug")]:
            site.click([pair])
            site.settle()
        wish = json.dumps(site.event("di", "tea", event="wish")).encode()
        site.send([wish], partition=0)
        site.settle()
        site.send([wish, b"?"], partition=0)
        site.settle(6)
        site.until(lambda: site.scrape(worker)["headrace_consumer_lag_records"] == 0)
        site.until(lambda: site.scrape(worker).get("headrace_cold_start_ratio:published") == 0.5)
        metrics = site.scrape(worker)
        assert site.get(worker.metrics_port, "/readyz") == (200, "ok\n")

    expected = {
        "events_total:stored": 4,
        "events_total:duplicate": 1,
        "events_total:dead_letter": 1,
        "unknown_type_events_total": 2,
        "click_to_list_seconds_count": 5,
        "click_to_list_seconds_bucket:60.0": 5,
        "new_user_events_total": 4,
        "fallback_lists_total:no_liked_item:published": 2,
        "catalog_coverage_ratio:published": 1,
        "coverage_window_lists:published": 4,
        "dead_letters": 1,
    }
    assert {name: metrics[f"headrace_{name}"] for name in expected} == expected
    assert [line["type"] for line in logs if "Unknown event type" in line["event"]] == ["wish"]


def test_backlog_in_overlapping_batches_ends_with_every_newest_list(site):
    site.configure(batch_size=7)
    batches = [[*site.crowd(2, at), ("in-every-batch", f"cup-{at}")] for at in range(0, 120, 2)]
    site.click([click for batch in batches for click in batch], partition=0)
    with site.worker():
        site.settle()
    site.audit()


def test_stuck_worker_still_answers_and_its_lag_rises(site, monkeypatch):
    ranking, freed = Engine.ranking, threading.Event()

    def stuck(*arguments):
        freed.wait()
        return ranking(*arguments)

    with site.worker() as worker:
        monkeypatch.setattr(Engine, "ranking", stuck)
        try:
            for lag in 3, 6:
                site.click(site.crowd(1, first=lag))
                site.until(lambda n=lag: site.scrape(worker)["headrace_consumer_lag_records"] == n)
        finally:
            freed.set()
