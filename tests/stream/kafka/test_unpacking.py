"""A small compressed batch cannot fill a consumer's memory, and loses no good record."""

import asyncio
import io
import json
import resource
import struct
import sys
from functools import partial
from itertools import chain
from pathlib import Path
from random import Random

import cramjam
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.memory_records import MemoryRecords

from headrace.events.cells.values import MAX_RECORD_BYTES
from headrace_stream.kafka import unpacking
from headrace_stream.kafka.connection import new_consumer

SPARE_BYTES = 200_000_000
MEGABYTE = b"x" * 1_000_000


def send_batch(site, codec, records, topic=None):
    async def send():
        options = {"compression_type": codec, "max_batch_size": 1 << 30}
        async with AIOKafkaProducer(bootstrap_servers=site.kafka.bootstrap, **options) as producer:
            batch = producer.create_batch()
            for record in records:
                assert batch.append(**{"key": None, "timestamp": None} | record)
            await (await producer.send_batch(batch, topic or site.topic, partition=0))

    asyncio.run(send())


def cap_memory(process):
    pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[5])
    most = pages * resource.getpagesize() + SPARE_BYTES
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (most, most))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.slow
def test_a_worker_with_200_mb_to_spare_gets_past_batches_that_unpack_to_more(site):
    def good(**fields):
        return {"value": json.dumps(site.event("ann", f"i{len(site.clicks)}", **fields)).encode()}

    site.configure(kafka_catalog_topic=f"{site.topic}-items")
    site.click(site.crowd(10))
    worker, sent = site.spawn(), 30
    site.settle()
    cap_memory(worker)
    batches = [
        ("zstd", [{"value": MEGABYTE}] * 200),
        ("zstd", [good(note=MEGABYTE.decode()) for _ in range(200)]),
        ("gzip", [{"value": MEGABYTE}] * 200),
        ("lz4", [{"value": MEGABYTE}] * 130),
        ("snappy", [{"value": MEGABYTE}] * 15),
        ("zstd", [{"value": MEGABYTE * 220}]),
        ("zstd", [good() | {"key": MEGABYTE} for _ in range(200)]),
        ("zstd", [good() | {"headers": [("h", MEGABYTE)]} for _ in range(200)]),
        ("zstd", [{"value": b'{"a": [' + b"[]," * 330_000 + b"0]}"}] * 20),
    ]
    for codec, records in batches:
        send_batch(site, codec, [good(), *records, good()])
        sent += len(records) + 2
    items = [{"key": b"pot", "value": MEGABYTE}] * 200 + [{"key": b"mug", "value": b"{}"}]
    send_batch(site, "zstd", items, site.settings.kafka_catalog_topic)

    with site.store() as store:
        site.until(
            lambda: worker.poll() is not None or (site.committed() == sent and store.catalog.size())
        )
    assert worker.poll() is None, worker.log.read_text()[-3000:]
    site.audit()


def test_only_headraces_own_consumers_are_changed(site):
    send_batch(site, "zstd", [{"value": b"v", "headers": [("trace", b"x")]}])

    async def first_record(consumer_of):
        async with consumer_of(auto_offset_reset="earliest") as consumer:
            consumer.assign([TopicPartition(site.topic, 0)])
            return await consumer.getone()

    own = asyncio.run(first_record(partial(new_consumer, site.settings)))
    plain = partial(AIOKafkaConsumer, bootstrap_servers=site.kafka.bootstrap)
    assert isinstance(own, unpacking.KafkaRecord)
    assert asyncio.run(first_record(plain)).headers == (("trace", b"x"),)


def test_an_lz4_frame_is_read_whether_or_not_its_blocks_shrank():
    content = Random(0).randbytes(5 << 20) + MEGABYTE * 5
    frame = cramjam.lz4.Compressor(block_linked=False)
    frame.compress(content)
    assert unpacking._Lz4Stream(io.BytesIO(frame.finish())).read() == content


@pytest.mark.parametrize("codec", [1, 3, 4], ids=["gzip", "lz4", "zstd"])
@pytest.mark.parametrize("size", [10, 1 << 20, MAX_RECORD_BYTES + 50])
@pytest.mark.parametrize("broker_times", [False, True])
def test_records_are_those_that_aiokafka_reads(codec, size, broker_times):
    builder = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 1 << 30)
    pairs = [(b"k", b"v" * size), (None, b""), (b"", None), (b"k" * 200, b"last")]
    for at, (key, value) in enumerate(pairs):
        builder.append(3 * at, 1_700_000_000_000 - 999 * at, key, value, [("h", b"x")])
    content = bytearray(builder.build())
    struct.pack_into(">q", content, 0, 70)
    content[22] |= 8 * broker_times

    def read(batches):
        found = []
        while batches.has_next():
            for each in batches.next_batch():
                value = each.value and each.value[: MAX_RECORD_BYTES + 1]
                found.append((each.offset, each.timestamp, each.timestamp_type, each.key, value))
        return found

    fetched = bytes(content * 2 + content[:40])  # A broker may cut the last batch short.
    expected = read(MemoryRecords(fetched))
    assert len(expected) == 8
    assert read(unpacking._Batches(fetched)) == expected


@pytest.mark.parametrize("codec", [None, "zstd"])
def test_a_schemas_id_in_a_header_is_put_before_the_key_or_value(site, codec):
    guid = b"\1" + bytes(range(16)) + b"\0"
    headers = [("trace", b"x"), ("__key_schema_id", b"\0\0\0\0\7"), ("__value_schema_id", guid)]
    # A large record has its batch unpacked a record at a time.
    value = MEGABYTE * 2 if codec else b"v"
    records = [
        {"key": b"k", "value": value, "headers": headers},
        {"key": b"k", "value": None, "headers": headers},
        {"key": b"k", "value": b"v", "headers": [("__value_schema_id", b"junk")]},
    ]
    send_batch(site, codec, records)

    async def read():
        options = {"bootstrap_servers": site.kafka.bootstrap, "auto_offset_reset": "earliest"}
        async with unpacking.BoundedConsumer(site.topic, **options) as consumer:
            found = []
            while len(found) < len(records):
                found += chain(*(await consumer.getmany(timeout_ms=1000)).values())
            return [(record.key, record.value) for record in found]

    key = b"\0\0\0\0\7k"
    assert asyncio.run(read()) == [(key, guid + value), (key, None), (b"k", b"v")]
