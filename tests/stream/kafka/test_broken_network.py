"""What `make chaos` shows with namespaces, as far as one broker can show it."""

import asyncio
import socket
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.errors import KafkaTimeoutError

from chaos.topics import last_lists
from headrace.errors import Outage
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_cli.servers import LocalRedis
from headrace_stream.kafka.connection import kafka_errors, new_consumer
from headrace_stream.kafka.consumer import Bounds
from headrace_stream.kafka.list_topic import open_list_topic
from headrace_stream.kafka.producer import open_sender
from headrace_stream.kafka.topics import Topic, Topics
from headrace_stream.worker.offsets import Offsets


@pytest.fixture
def settings(settings, kafka):
    own = {"kafka_bootstrap": kafka.bootstrap, "kafka_list_topic": settings.key_prefix}
    return settings.model_copy(update=own | {"kafka_partitions": 1})


def test_broker_that_has_gone_silent_is_given_up():
    async def connect(settings):
        async with asyncio.timeout(30):  # aiokafka's own limit is 40 s.
            with pytest.raises(Outage), kafka_errors(settings):
                async with new_consumer(settings):
                    pass

    with socket.create_server(("127.0.0.1", 0)) as silent:
        bootstrap = f"127.0.0.1:{silent.getsockname()[1]}"
        asyncio.run(connect(Settings(kafka_bootstrap=bootstrap, kafka_session_timeout=1)))


def test_full_queue_for_an_unreachable_leader_is_an_outage():
    with pytest.raises(Outage), kafka_errors(Settings()):
        raise KafkaTimeoutError


def test_sender_recovers_from_a_batch_that_aiokafka_dropped(settings):
    topic = settings.kafka_list_topic

    async def send():
        async with open_sender(topic, settings) as sender:
            await sender.send([("before", b"1")])
            sender._producer._txn_manager.increment_sequence_number(TopicPartition(topic, 0), 1)
            with pytest.raises(Outage):
                await sender.send([("refused", b"2")])
            await sender.send([("after", b"3")])
        with closing(Topics(settings)) as topics:
            return await topics.end(topic, 0)

    assert asyncio.run(send()) == 2
    assert last_lists(settings) == {"before": b"1", "after": b"3"}


@pytest.mark.parametrize(("true_end", "start"), [(100, 100), (60, 0)])
def test_partition_is_read_again_only_if_it_is_really_shorter(settings, true_end, start):
    with Store.open(settings) as store:
        offsets = Offsets(store, "group", Topic("events", "id", 1), lambda _: true_end)
        offsets.starts({0: Bounds(0, 100, None)})
        store.watermarks.advance(offsets.appending({0: 100}))
        offsets.published({0: 100})
        assert offsets.starts({0: Bounds(0, 60, 100)}) == {0: start}


def test_lists_sent_from_a_replaced_master_are_corrected(settings):
    unchanged = SimpleNamespace(stored=np.zeros(2, np.bool_))
    with (
        LocalRedis() as redis,
        Store.open(Settings(redis_url=redis.url)) as store,
        open_list_topic(store, settings) as topic,
    ):
        lists = store.server.keys.buckets[0].list
        store.server.call(("MSET", lists + "ann", "old", lists + "erased", "old"))
        topic.announce(["ann", "erased"], unchanged)
        redis.kill()
        redis.start()
        store.server.call(("SET", lists + "ann", "new"))
        assert topic.is_in_doubt
        topic.resend_doubtful()
        assert not topic.is_in_doubt
    assert last_lists(settings) == {"ann": b"new", "erased": None}
