"""One run: traffic and faults against three workers and a refit loop, then the audit."""

import json
import random
import time
import uuid
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from typing import ClassVar, NamedTuple

import polars as pl

from chaos.audit import audit, published
from chaos.clerk import Clerk
from chaos.crew import Crew
from chaos.faults import FAULTS, moves_on
from chaos.feed import Feed
from chaos.redises import Redises
from chaos.shopper import Shopper
from chaos.topics import last_lists, uncommitted
from chaos.traffic import Traffic
from chaos.waiting import until, within
from headrace.errors import Outage
from headrace.settings import Settings
from headrace.store.store import Store
from headrace_cli.servers import LocalKafka

REPLAY, LOSS = "replay from offset zero", "Redis lost altogether"


class Report(NamedTuple):
    events: int
    users: int
    fired: Counter
    missed: Counter
    generations: int
    forgotten: int
    feed_writes: int
    purchases: int
    harm: dict[str, int]


def _revision(payload):
    return payload and json.loads(payload)["revision"]


class Run(ExitStack):
    faults: ClassVar = FAULTS

    def __init__(
        self,
        kafka,
        directory,
        seed=0,
        rate=2500,
        flaws=(),
        hosts=(None,) * 3,
        refits=True,
        redises=None,
    ):
        """There is a worker for each of `hosts`, in which None is this process's own."""
        super().__init__()
        self.kafka, self.random, self.partitions = kafka, random.Random(seed), 6
        self._fired, self._missed = Counter(), Counter()
        self.harm = {}
        """What faults have found while they lasted."""
        name = f"chaos-{uuid.uuid4().hex[:8]}"
        with ExitStack() as stack:
            self.redises = stack.enter_context(redises or Redises())
            self.settings = Settings(
                redis_url=self.redises.url,
                redis_timeout_seconds=2,
                kafka_bootstrap=kafka.bootstrap,
                kafka_topic=name,
                kafka_group=name,
                kafka_list_topic=f"{name}-lists",
                kafka_partitions=2,
                kafka_session_timeout=2,
                metrics_port=0,
                api_port=0,
                list_size=10,
                checkpoint_seconds=5,
                factors=16,
                iterations=3,
            )
            kafka.create_topic(name, self.partitions)
            kafka.create_topic(self.settings.kafka_list_topic, self.settings.kafka_partitions)
            patient = self.settings.model_copy(update={"redis_timeout_seconds": 60})
            self.store = stack.enter_context(Store.open(patient))
            self.watched = stack.enter_context(Store.open(self.settings))
            self.crew = Crew(self.settings, directory, flaws, hosts, refits)
            stack.callback(self.crew.close)
            self.traffic = Traffic(self.settings, seed, rate)
            stack.callback(self.traffic.finish)
            until(lambda: moves_on(self), "the first lists", 280)  # Kernels may have to compile.
            self.clerk = Clerk(self.settings)
            stack.callback(self.clerk.finish)
            self.feed = stack.enter_context(Feed(self.settings, seed))
            self.shopper = Shopper(self.feed.request)
            stack.callback(self.shopper.finish)
            self.push(stack.pop_all())

    @staticmethod
    def schedule(seed):
        """Every fault once a round. The replay and the loss come only early: they mend harm."""
        shuffled, names = random.Random(seed), [n for n in FAULTS if n not in (REPLAY, LOSS)]
        first = shuffled.sample(names, len(names))
        yield from [*first[:3], REPLAY, *first[3:9], LOSS, *first[9:]]
        while True:
            yield from shuffled.sample(names, len(names))

    def play(self, name):
        return [(name, self.strike(name))]

    def count(self, name):
        struck = bool(self.faults[name](self))
        (self._fired if struck else self._missed)[name] += 1
        return struck

    def fired(self):
        sprung = (line.split()[1] for refit in self.crew.refits for line in refit.fired())
        return self._fired + Counter(f"refit killed before {step}" for step in sprung)

    def strike(self, name):
        struck = self.count(name)
        self.crew.calm()
        time.sleep(self.random.uniform(0, 0.5))  # Often too short to recover from the last fault.
        return struck

    def dismiss_clerk(self):
        """Returns once the workers have been through the clerk's last events."""
        self.clerk.finish()
        total, _ = uncommitted(self.settings, self.partitions)
        until(lambda: published(self.store) >= total, "the clerk's events")

    def finish(self):
        self.crew.calm()
        bought = self.shopper.finish()
        self.feed.finish()
        left, given = self.clerk.finish(), self.traffic.finish()
        settled = within(180, self._has_settled)
        time.sleep(2)  # A worker may still be mending the list topic, or reading the journal.
        self.feed.wait_for_sweep(self.store)
        self.crew.close()
        users, on_topic = given["user"].unique().to_list(), last_lists(self.settings)
        lists = zip(users, self.store.lists.read(users), strict=True)
        letters = {letter.raw for letter in self.store.dead_letters.read(10**6)}
        harm = audit(self.store, pl.concat([given, left, bought]), users) | {
            **self.clerk.harm(self.store, on_topic),
            **self.feed.harm(self.store),
            **self.shopper.harm(self.store),
            **self.harm,
            "lists outdated on the list topic": sum(
                _revision(on_topic.get(user)) != _revision(stored) for user, stored in lists
            ),
            "dead letters lost": len(self.traffic.bad_records - letters),
            "dead letters invented": len(letters - self.traffic.bad_records),
            "crashes": self.crew.crashes,
            "backlogs left": int(not settled),
        }
        generations = self.store.generations.manifest().last_number
        return Report(
            len(given),
            len(users),
            self.fired(),
            self._missed,
            generations,
            len(self.clerk.forgotten),
            self.feed.writes,
            self.shopper.totals["purchases"],
            harm,
        )

    def _has_settled(self):
        time.sleep(0.3)
        total, left = uncommitted(self.settings, self.partitions)
        with suppress(Outage):
            return not left and published(self.store) == total
        return False


@contextmanager
def crash_run(directory, seed, rate):
    with LocalKafka() as kafka, Run(kafka, directory, seed, rate) as run:
        yield run
