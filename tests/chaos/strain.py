"""Load that is meant to hurt: a burst, and bots.

python -m chaos.strain [EVENTS]
"""

import asyncio
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from chaos.audit import audit, published
from chaos.crew import Member
from chaos.traffic import START, clicks, records
from chaos.waiting import until
from headrace.data.query import Query
from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.servers import LocalKafka, LocalRedis
from headrace_stream.kafka.producer import open_sender
from headrace_stream.worker.from_file import FileWorker

CROWD, MOST_GROWTH_MB = 20_000, 25
BOTS = {
    "one item": lambda number: (number * 0, START + number),
    "one item, clock running backwards": lambda number: (number * 0, START - number),
    "20,000 items in turn": lambda number: (number % 20_000, START + number),
}


class Backlog(NamedTuple):
    events: int
    seconds: float
    peak_mb: float


def burst(settings, kafka, directory, events):
    """One worker clears a tenth of `events`, then all of them. Each lot arrives all at once."""
    name, sent, backlogs = settings.key_prefix, [clicks(0, 0, 100)], []
    topic = {"kafka_bootstrap": kafka.bootstrap, "kafka_topic": name, "kafka_group": name}
    settings = settings.model_copy(update=topic | {"kafka_session_timeout": 300, "metrics_port": 0})
    kafka.create_topic(name, 2)
    with Store.open(settings) as store, ExitStack() as stack:
        worker = Member("worker", "burst", settings, directory)
        stack.callback(worker.end)
        sizes = []

        def caught_up():
            asked = subprocess.check_output(["ps", "-o", "rss=", "-p", str(worker.process.pid)])
            sizes.append(int(asked) / 1024)
            return published(store) >= sum(map(len, sent))

        asyncio.run(_send(settings, sent[0]))
        until(caught_up, "the worker to start", 280)
        for count in (events // 10, events):
            worker.process.send_signal(signal.SIGSTOP)
            sent.append(clicks(0, sum(map(len, sent)), count))
            asyncio.run(_send(settings, sent[-1]))
            worker.process.send_signal(signal.SIGCONT)
            started = time.monotonic()
            sizes.clear()
            until(caught_up, "the worker to catch up", 600)
            backlogs.append(Backlog(count, time.monotonic() - started, max(sizes)))
        return *backlogs, audit(store, pl.concat(sent))


async def _send(settings, events):
    async with open_sender(settings.kafka_topic, settings) as sender:
        for some in events.iter_slices(20_000):
            await sender.send(records(some))


class Shares(NamedTuple):
    bots_items: float
    """Of the entries in ordinary users' lists."""
    trending: float
    """The same, in a newcomer's list."""
    hits: float
    """Of users' next clicks, those that their list held."""


def beside_a_bot(settings, bot, events):
    """The crowd's lists just after the bot's last click, and again after a refit."""
    settings = settings.model_copy(update={"key_prefix": f"bot-{uuid.uuid4().hex[:8]}"})
    everything = clicks(1, 0, CROWD).with_columns(timestamp=START + pl.int_range(CROWD))
    is_last = pl.col("user").is_last_distinct()
    crowd, coming = everything.filter(~is_last), everything.filter(is_last)
    item, timestamp = BOTS[bot](np.arange(events)) if bot else ([], [])
    columns = {"item": item, "timestamp": timestamp}
    flood = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.Int64))
    flood = flood.with_columns(user=pl.lit("bot"), item=pl.format("junk-{}", "item"))
    with Store.open(settings) as store:
        store.histories.load(to_events(crowd, settings))
        refit(store, settings)
        with FileWorker(settings) as worker:
            # It starts with a trickle: within one batch, events damp each other in any order.
            batches = [*flood[:500].iter_slices(1), *flood[500:].iter_slices(10_000)]
            worker.send_all((to_events(batch, settings), ()) for batch in batches)
        live = _shares(store, settings, crowd, coming)
        refit(store, settings, force=True)  # Or the gate might hide the harm.
        return live, _shares(store, settings, crowd, coming)


def _shares(store, settings, crowd, coming):
    users = [*crowd["user"].unique().sort().to_list(), "newcomer"]
    histories = store.histories.read(users).histories
    lists = LoadedEngine.load(store, settings).engine.recommend(
        histories, Query(10), (START + CROWD) * 10**6
    )
    items = {user: [entry.item for entry in lists.entries(at)] for at, user in enumerate(users)}
    junk = [np.mean([item.startswith("junk") for item in items[user]]) for user in users]
    hits = [item in items.get(user, ()) for user, item, _ in coming.iter_rows()]
    return Shares(float(np.mean(junk[:-1])), float(junk[-1]), float(np.mean(hits)))


def is_unharmed(shares, clean):
    return shares.bots_items < 0.01 and not shares.trending and shares.hits > 0.9 * clean.hits


def main(events=1_000_000):
    with tempfile.TemporaryDirectory() as logs, LocalRedis() as redis, LocalKafka() as kafka:
        settings = Settings(redis_url=redis.url)
        *backlogs, harm = burst(settings, kafka, Path(logs), int(events))
        for count, seconds, peak in backlogs:
            print(f"a burst of {count:,} events: cleared in {seconds:.1f} s, peak {peak:.0f} MB")
        print(harm)
        passed = backlogs[1].peak_mb < backlogs[0].peak_mb + MOST_GROWTH_MB
        clean = beside_a_bot(settings, None, 0)
        print(f"no bot: hits {clean[1].hits:.1%}")
        for bot in BOTS:
            both = beside_a_bot(settings, bot, int(events))
            passed &= all(map(is_unharmed, both, clean))
            for when, (junk, trending, hits) in zip(("live", "refitted"), both, strict=True):
                print(
                    f"{bot}, {when}: its items {junk:.2%}, {trending:.0%} trending, hits {hits:.1%}"
                )
    sys.exit(0 if passed and not any(harm.values()) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
