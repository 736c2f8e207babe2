"""The store's hot paths on one Redis and on a three-node cluster.

    python bench/cluster.py LOG [--only single|cluster]

Each gets an import of the log's first 300,000 events and a refit. Then the worker's step, without
Kafka and without overlap, runs the next 60,000 in default batches, and the API's read of one
history is timed. Redis CPU is that of all nodes. It takes about half a minute.
"""

import argparse
import time
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from tests.local_cluster import LocalCluster

from headrace.events.formats.files import read_events
from headrace.settings import Settings
from headrace.settings.loading import load_settings
from headrace.store.histories.watermarks import OffsetSpan, Progress
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis
from headrace_stream.monitoring.monitor import Counters
from headrace_stream.worker.step import Step

IMPORTED, STEPPED, READS = 300_000, 60_000, 3_000
SERVERS = {"single": LocalRedis, "cluster": LocalCluster}


def redis_seconds(store):
    infos = store.server.info("cpu").values()
    return sum(float(info["used_cpu_sys"]) + float(info["used_cpu_user"]) for info in infos)


@contextmanager
def timed(store, label, count):
    redis, own, start = redis_seconds(store), time.process_time(), time.perf_counter()
    yield
    seconds, own = time.perf_counter() - start, time.process_time() - own
    redis = redis_seconds(store) - redis
    print(
        f"  {label:<14} {count / seconds:>9,.0f} a second; CPU for each: "
        f"Redis {1e6 * redis / count:5.1f} µs, Headrace {1e6 * own / count:5.1f} µs"
    )


def run_batches(store, step, batches):
    offset = store.watermarks.read("events", [0])[0]
    for events in batches:
        spans = {0: OffsetSpan(offset, offset := (offset or 0) + len(events))}
        step.publish(step.append(events, (), Progress("events", spans)))
        store.watermarks.advance(Progress("lists", spans), store.server.timeline)


def measure(settings, old, batches):
    with Store.open(settings) as store:
        store.histories.load(batches[0])  # Loads the kernels.
        empty = store.used_memory()
        with timed(store, "import, events", len(old)):
            store.histories.load(old)
        print(f"  {(store.used_memory() - empty) / len(old):.0f} bytes of Redis for each")
        refit(store, settings)
        with closing(Step(store, settings, counters := Counters())) as step:
            run_batches(store, step, batches[1:2])
            with timed(store, "step, events", sum(map(len, batches[2:]))):
                run_batches(store, step, batches[2:])
        assert counters.lists == sum(len(events.users) for events in batches[1:])
        with timed(store, "read, users", len(old.users[:READS])):
            assert all(store.histories.read([user]).revisions[0] for user in old.users[:READS])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--only", choices=SERVERS)
    options, size = parser.parse_args(), Settings().batch_size
    old, _ = next(read_events(options.log, load_settings()).chunks(IMPORTED))
    chunks = read_events(options.log, load_settings()).chunks(size)
    batches = [each for each, _ in islice(chunks, IMPORTED // size, (IMPORTED + STEPPED) // size)]
    for name in [options.only] if options.only else SERVERS:
        print(f"{name}, in batches of {size:,}")
        with SERVERS[name]() as server:
            measure(Settings(redis_url=server.url), old, batches)


if __name__ == "__main__":
    main()
