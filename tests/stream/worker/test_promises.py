"""Random interleavings of workers' steps, redeliveries, deaths and rewinds, on a real Redis.

A list of records stands for each partition, so that every step can be placed exactly.
"""

import json
import random
from contextlib import closing, suppress

import polars as pl
import pytest
import redis

from chaos.audit import audit
from headrace.errors import Outage
from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.histories.watermarks import Rewound
from headrace.store.store import Store
from headrace_cli.servers import LocalRedis
from headrace_stream.kafka.consumer import Bounds
from headrace_stream.kafka.topics import Topic
from headrace_stream.monitoring.monitor import Counters
from headrace_stream.worker.offsets import Offsets
from headrace_stream.worker.step import Step

TOPIC, RECORDS, MOVES = Topic("events", "id", 2), 120, 400


class World:
    def __init__(self, seed, server, store, step, settings):
        self.random, self.server, self.store = random.Random(seed), server, store
        self.step, self.settings = step, settings
        self.log = [self.records(partition) for partition in range(2)]
        self.committed, self.former_owners = [None, None], []
        self.owners = [self.worker(partition) for partition in range(2)]

    def records(self, partition):
        """Users span both partitions, and a record may be sent twice."""
        sent = []
        for offset in range(RECORDS):
            user, item = offset // 2 + self.random.randrange(2), self.random.randrange(12)
            new = {"user": f"u{user}", "item": f"i{item}", "timestamp": 2 * offset + partition + 1}
            sent.append(self.random.choice(sent) if sent and self.random.random() < 0.1 else new)
        return sent

    def worker(self, partition):
        """Yields between writes, and each time whether it has nothing left to read."""
        offsets = Offsets(self.store, "group", TOPIC, lambda _: RECORDS)
        own = self.owners[partition]
        while True:
            with suppress(Outage, Rewound):
                bounds = Bounds(0, RECORDS, self.committed[partition])
                at = offsets.starts({partition: bounds})[partition]
                while True:
                    yield False
                    in_hand = []
                    for _ in range(self.random.randint(1, 2)):  # Two overlap, as in a backlog.
                        records = self.log[partition][at : at + self.random.randint(1, 4)]
                        at += len(records)
                        events = to_events(records, self.settings)
                        progress = offsets.appending({partition: at})
                        in_hand.append((self.step.append(events, (), progress), at))
                        yield False
                    for appended, stop in in_hand:
                        self.step.publish(self.step.learn(appended))
                        yield False
                        offsets.published({partition: stop})
                        yield at == stop == RECORDS
                    if own is self.owners[partition]:  # Kafka refuses a former owner's commit.
                        self.committed[partition] = at

    def move(self):
        partition, chance = self.random.randrange(2), self.random.random()
        if chance < 0.75:
            next(self.random.choice([*self.owners, *self.former_owners[-2:]]))
        elif chance < 0.88:
            with redis.Redis(port=self.server.port) as client:
                client.save()
        elif chance < 0.96:
            self.server.kill()
            self.server.start()
        else:
            if self.random.random() < 0.5:  # It was only frozen.
                self.former_owners.append(self.owners[partition])
            self.owners[partition] = self.worker(partition)

    def check(self):
        """Whatever is not in order lies at or past a watermark, so it will be read again."""
        marks = self.store.watermarks.everything()
        events, lists = (marks.get(f"group/events/id/{kind}", {}) for kind in ("events", "lists"))
        vouched = [e for at, log in enumerate(self.log) for e in log[: events.get(at, 0)]]
        stored = {
            (some.users[user], time)
            for some in self.store.histories.events()
            for user, time in zip(some.user, some.time // 10**6, strict=True)
        }
        assert {(event["user"], event["timestamp"]) for event in vouched} <= stored
        # A record past the last stored one will be read too, but must not excuse a bad list.
        redone = {
            event["user"]
            for at, log in enumerate(self.log)
            for event in log[lists.get(at, 0) :]
            if (event["user"], event["timestamp"]) in stored
        }
        users = sorted({user for user, _ in stored} - redone)
        found = [
            payload and json.loads(payload)["revision"] for payload in self.store.lists.read(users)
        ]
        assert found == self.store.histories.read(users).revisions.tolist()
        assert all(offset <= events[at] for at, offset in lists.items())


@pytest.mark.parametrize("seed", range(3))
def test_every_interleaving_keeps_the_promises(seed):
    with LocalRedis() as server:
        settings = Settings(redis_url=server.url)
        with Store.open(settings) as store, closing(Step(store, settings, Counters())) as step:
            world = World(seed, server, store, step, settings)
            for _ in range(MOVES):
                world.move()
                world.check()
            for partition in range(2):
                assert any(world.worker(partition))
            harm = audit(store, pl.DataFrame([*world.log[0], *world.log[1]]))
    assert not any(harm.values()), harm
