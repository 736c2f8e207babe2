"""The store's hot paths on one Redis and on a three-node cluster.

Each gets an import of the log's first 300,000 events and a refit. Then the worker's step, without
Kafka and without overlap, runs the next 60,000 in default batches, and the API's read of one
history is timed. Redis CPU is that of all nodes. It takes about half a minute.
"""

import time
from contextlib import closing, contextmanager
from itertools import islice

from tests.local_cluster import LocalCluster

from bench.harness.logs import add_log
from bench.harness.measure import require
from bench.harness.tables import header, row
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
def measuring(store, label, count):
    redis, own, start = redis_seconds(store), time.process_time(), time.perf_counter()
    yield
    seconds, own = time.perf_counter() - start, time.process_time() - own
    redis = redis_seconds(store) - redis
    row(label, f"{count / seconds:,.0f}", *(f"{1e6 * cpu / count:.1f} µs" for cpu in (redis, own)))


def run_batches(store, step, batches):
    offset = store.watermarks.read("events", [0])[0]
    for events in batches:
        spans = {0: OffsetSpan(offset, offset := (offset or 0) + len(events))}
        step.run(events, Progress("events", spans))
        store.watermarks.advance(Progress("lists", spans), store.server.epoch)


def measure(settings, old, batches):
    with Store.open(settings) as store:
        store.histories.load(batches[0])  # Loads the kernels.
        empty = store.used_memory()
        with measuring(store, "import, events", len(old)):
            store.histories.load(old)
        size = (store.used_memory() - empty) / len(old)
        refit(store, settings)
        with closing(Step(store, settings, counters := Counters())) as step:
            run_batches(store, step, batches[1:2])
            with measuring(store, "step, events", sum(map(len, batches[2:]))):
                run_batches(store, step, batches[2:])
        owed = sum(len(events.users) for events in batches[1:])
        require(counters.lists == owed, "lists are missing")
        with measuring(store, "read, users", len(old.users[:READS])):
            found = [store.histories.read([user]).revisions[0] for user in old.users[:READS]]
        require(all(found), "histories are missing")
    print(f"\nRedis holds {size:.0f} bytes for each imported event.")


def add_options(parser):
    add_log(parser)
    parser.add_argument("--only", choices=SERVERS)


def run(given):
    size, file = 1000, read_events(given.log, load_settings())
    old, _ = next(file.chunks(IMPORTED))
    later = islice(file.chunks(size), IMPORTED // size, (IMPORTED + STEPPED) // size)
    batches = [events for events, _ in later]
    require(len(batches) > 2, f"the log needs over {IMPORTED + 2 * size:,} events")
    for name in [given.only] if given.only else SERVERS:
        header(name, "a second", "Redis CPU for each", "Headrace CPU for each")
        with SERVERS[name]() as server:
            measure(Settings(redis_url=server.url), old, batches)
