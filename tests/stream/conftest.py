"""A topic, a store and workers of one test's own."""

import asyncio
import io
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from prometheus_client.parser import text_string_to_metric_families

from headrace.settings import Settings
from headrace.settings.loading import as_environment
from headrace.store.serving.answers import stored_list
from headrace.store.store import Store
from headrace_batch.exporting import export_events
from headrace_stream.worker.worker import worker_in_background

START = 1_700_000_000


class Site:
    def __init__(self, settings, kafka, directory, stack):
        self.kafka, self.directory, self.stack = kafka, directory, stack
        self.topic = settings.key_prefix
        self.settings = settings
        self.clicks = []
        self._runner, self._askers = stack.enter_context(asyncio.Runner()), {}
        self.configure(
            kafka_bootstrap=kafka.bootstrap,
            kafka_topic=self.topic,
            kafka_group=self.topic,
            kafka_partitions=2,
            kafka_session_timeout=3,
            metrics_port=0,
        )

    def configure(self, **changes):
        self.settings = Settings(**{**dict(self.settings), **changes})

    def create_topic(self):
        self.kafka.create_topic(self.topic, partitions=2)

    def worker(self):
        return worker_in_background(self.settings)

    def spawn(self, *python_arguments):
        """A worker in a process of its own, logging to `process.log`."""
        log = self.directory / f"worker-{time.monotonic_ns()}.log"
        with log.open("w") as out:
            process = subprocess.Popen(
                [sys.executable, *(python_arguments or ["-m", "headrace_cli"]), "worker"],
                env=os.environ | as_environment(self.settings),
                cwd=self.directory,
                stdout=out,
                stderr=out,
            )
        process.log = log
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def event(self, user, item, **fields):
        """An event at a time of its own, which `audit` will expect in the store."""
        self.clicks.append((user, item, START + len(self.clicks)))
        return {"user": user, "item": item, "timestamp": self.clicks[-1][2], **fields}

    def click(self, pairs, partition=None, **options):
        self.send([json.dumps(self.event(*pair)).encode() for pair in pairs], partition, **options)

    def crowd(self, count, first=0):
        """`count` visitors, each of whom clicks three items on one of two shelves."""
        return [
            (f"visitor-{user}", f"{'tea' if user % 2 else 'saw'}-{(user // 2 + step) % 8}")
            for user in range(first, first + count)
            for step in range(3)
        ]

    def send(self, values, partition=None, **options):
        async def send():
            address = self.kafka.bootstrap
            async with AIOKafkaProducer(bootstrap_servers=address, **options) as producer:
                sends = [
                    await producer.send(
                        self.topic, value, b"key", number % 2 if partition is None else partition
                    )
                    for number, value in enumerate(values)
                ]
                await asyncio.gather(*sends)

        asyncio.run(send())

    def admin(self, method, *arguments):
        async def call():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.kafka.bootstrap)
            await admin.start()
            try:
                return await getattr(admin, method)(*arguments)
            finally:
                await admin.close()

        return asyncio.run(call())

    def committed(self):
        group = self.settings.kafka_group

        async def ask():  # A consumer, unlike the admin client, waits for a new broker's groups.
            if group not in self._askers:
                options = {"group_id": group, "enable_auto_commit": False}
                asker = AIOKafkaConsumer(bootstrap_servers=self.kafka.bootstrap, **options)
                self.stack.callback(lambda: self._runner.run(asker.stop()))
                await asker.start()
                self._askers[group] = asker
            partitions = (TopicPartition(self.topic, at) for at in range(2))
            return await asyncio.gather(*map(self._askers[group].committed, partitions))

        return sum(offset or 0 for offset in self._runner.run(ask()))

    def records(self, topic, partitions=2):
        async def read():
            named = [TopicPartition(topic, number) for number in range(partitions)]
            async with AIOKafkaConsumer(
                topic, bootstrap_servers=self.kafka.bootstrap, auto_offset_reset="earliest"
            ) as consumer:
                ends = await consumer.end_offsets(named)
                return [await consumer.getone() for _ in range(sum(ends.values()))]

        return asyncio.run(read())

    def store(self):
        return Store.open(self.settings)

    def list_of(self, user):
        with self.store() as store:
            return stored_list(store, user)

    def items(self, user):
        return [entry["item"] for entry in self.list_of(user)["items"]]

    def exported(self):
        out = io.BytesIO()
        with self.store() as store:
            export_events(store, out)
        events = map(json.loads, out.getvalue().splitlines())
        return sorted((event["user"], event["item"], event["timestamp"]) for event in events)

    def settle(self, records=None):
        """Waits until so many records are committed; by default, one for each event made."""
        self.until(lambda: self.committed() == (records or len(self.clicks)))

    def audit(self):
        """Every event is stored once, and every user has the list of their whole history."""
        assert self.exported() == sorted(self.clicks)
        assert self.users_with_old_lists() == []
        seen = {(user, item) for user, item, _ in self.clicks}
        with self.store() as store:
            for user in {user for user, _ in seen}:
                listed = stored_list(store, user)["items"]
                assert not seen & {(user, entry["item"]) for entry in listed}

    def users_with_old_lists(self):
        users = sorted({user for user, _, _ in self.clicks})
        with self.store() as store:
            revisions, lists = store.histories.read(users).revisions, store.lists.read(users)
        return [
            user
            for user, revision, payload in zip(users, revisions, lists, strict=True)
            if payload is None or json.loads(payload)["revision"] != revision
        ]

    @staticmethod
    def until(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.05)

    @staticmethod
    def get(port, path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://127.0.0.1:{port}{path}", timeout=10) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as answer:
            return answer.status, answer.read().decode()

    def scrape(self, worker):
        families = text_string_to_metric_families(self.get(worker.metrics_port, "/metrics")[1])
        return {
            ":".join([sample.name, *sample.labels.values()]): sample.value
            for family in families
            for sample in family.samples
        }


@pytest.fixture
def bare_site(settings, kafka, tmp_path):
    """A site whose topic does not exist yet."""
    with ExitStack() as stack:
        yield Site(settings, kafka, tmp_path, stack)


@pytest.fixture
def site(bare_site):
    bare_site.create_topic()
    return bare_site
