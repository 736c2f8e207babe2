"""The whole loop on real Kafka and Redis, timed and audited.

Imports the first 90% of LOG, refits, produces the rest to six partitions and consumes it with two
workers. Exits with 1 unless `export` holds each distinct event once, and every touched user has a
list that was made from their whole history and holds no seen item.
"""

import signal
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
from tests.chaos.audit import audit, published

from bench.harness import commands
from bench.harness.logs import add_log, events_of
from bench.harness.measure import require
from bench.harness.tables import header, row
from headrace.events.export import json_records
from headrace.settings import Settings
from headrace.settings.loading import load_settings
from headrace.store.store import Store
from headrace_cli.servers import LocalRedis, free_port

PARTITIONS, WORKERS = 6, 2
COLUMNS = dict.fromkeys(["user", "item", "fingerprint"], pl.String)


def clear_backlog(store, settings, file, count):
    """Gives the seconds in which ready workers clear a backlog of the file's events."""
    with ExitStack() as stack:
        own = (settings.model_copy(update={"metrics_port": free_port()}) for _ in range(WORKERS))
        workers = [stack.enter_context(commands.Running(each, "worker")) for each in own]
        for worker in workers:
            worker.wait_for(partial(has_its_partitions, worker.settings.metrics_port), pause=0.2)
        # Held still meanwhile, so that the producer's time is not counted as theirs.
        for worker in workers:
            worker.send_signal(signal.SIGSTOP)
        commands.run(settings, "produce", file)
        start = time.perf_counter()
        for worker in workers:
            worker.send_signal(signal.SIGCONT)
        workers[0].wait_for(lambda: published(store) >= count)
        return time.perf_counter() - start


def has_its_partitions(port):
    metrics = commands.fetch(port, "/readyz") is not None and commands.fetch(port, "/metrics")
    return metrics and f"assigned_partitions {PARTITIONS / WORKERS}" in metrics


def split(log, old, new):
    """Writes the log's events in time order, and gives how many are old and how many new."""
    records = [record + b"\n" for record in json_records(events_of(log))]
    cut = len(records) * 9 // 10
    old.write_bytes(b"".join(records[:cut]))
    new.write_bytes(b"".join(records[cut:]))
    return cut, len(records) - cut


def add_options(parser):
    add_log(parser)


def run(given):
    with TemporaryDirectory() as folder, LocalRedis() as redis, commands.kafka() as broker:
        old, new = (Path(folder, f"{name}.jsonl") for name in ("old", "new"))
        imported, streamed = split(given.log, old, new)
        settings = Settings(
            redis_url=redis.url,
            kafka_session_timeout=300,
            weights=load_settings().weights,
            **commands.new_topic(broker, PARTITIONS),
        )
        header("step", "events", "seconds")
        for step in ("import", old), ("refit",):
            row(step[0], f"{imported:,}", f"{commands.run(settings, *step).seconds:.1f}")
        with Store.open(settings) as store:
            row("workers", f"{streamed:,}", f"{clear_backlog(store, settings, new, streamed):.2f}")
            sent = [pl.read_ndjson(file, schema=COLUMNS) for file in (old, new)]
            harms = audit(store, pl.concat(sent), sent[1]["user"].unique().to_list())
    header("harm", "count")
    for harm, count in harms.items():
        row(harm, f"{count:,}")
    require(not any(harms.values()), "the audit found harm")
