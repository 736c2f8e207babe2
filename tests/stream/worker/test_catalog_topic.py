import asyncio
import json

from aiokafka import AIOKafkaProducer

from headrace.data.catalog import Listing
from headrace_stream.jobs.retry_dead_letters import retry_dead_letters


def send(site, *records):
    async def run():
        async with AIOKafkaProducer(bootstrap_servers=site.kafka.bootstrap) as producer:
            for key, value in records:
                content = value and json.dumps(value).encode()
                await producer.send_and_wait(site.topic + "-items", content, key, 0)

    asyncio.run(run())


def test_workers_keep_the_catalogue_from_a_topic_also_after_redis_loses_it(site):
    site.configure(kafka_catalog_topic=site.topic + "-items")
    site.kafka.create_topic(site.topic + "-items", partitions=2)
    like_an_event = {"user": "ann", "item": "tea-1", "hidden": "perhaps"}
    send(
        site,
        (b"tea-0", {"title": "Old", "hidden": True, "colour": "red"}),
        (b"gone", {"item": "gone"}),
        (b"tea-1", like_an_event),
        (b"gone", None),
        (b"tea-0", {"item": "tea-0", "title": "Tea"}),
    )
    wanted = [Listing("tea-0", "Tea", hidden=True), None, None]
    with site.worker(), site.store() as store:

        def is_whole():
            found = store.catalog.get(["tea-0", "gone", "tea-1"])
            return found == wanted and any(
                "catalog" in name for name in store.watermarks.everything()
            )

        site.until(is_whole)
        site.click(site.crowd(16))
        site.settle()
        listed = {item for user, _ in site.crowd(16) for item in site.items(user)}
        assert "tea-1" in listed and "tea-0" not in listed
        store.server.call(("DEL", store.server.keys.catalog, *store.server.keys.watermarks))
        site.until(is_whole)
    with site.store() as store:
        (letter,) = store.dead_letters.read()
        assert "hidden 'perhaps' is neither true nor false" in letter.reason
        assert retry_dead_letters(store, site.settings) == (0, 0, 1)
        assert store.histories.forget("ann") == (0, 0, ())
