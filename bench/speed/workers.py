"""Events a second into Redis, with every touched list republished."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache, partial
from statistics import median

import uvloop
from tests.chaos.audit import published
from threadpoolctl import threadpool_limits

from bench.harness import commands, release
from bench.harness.measure import alternate, require
from bench.speed import from_memory as memory
from bench.speed.peer_worker import LIST_PREFIX, Click, PeerWorker, use_best_threads
from bench.speed.producer import Producer, encode, json_lines
from bench.speed.results import Result
from bench.speed.stage import DEFAULTS, SavedRedis
from headrace.settings import Settings
from headrace.store.redis.keys import KeyNames
from headrace.store.store import Store
from headrace_cli.servers import free_port
from headrace_stream.worker.from_file import FileWorker

PEER = "`implicit` worker"
OUR_LISTS = KeyNames(DEFAULTS.key_prefix).buckets[0].list


def from_memory(stage, repeats):
    batches, redis_alone = memory.batches_of(stage.new), []

    def ours():
        stage.redis.restore()
        with (
            FileWorker(Settings(redis_url=stage.redis.url)) as worker,
            stage.redis.client() as client,
        ):
            busy = _cpu_seconds(client)
            seconds = memory.seconds_for(worker, batches)
            redis_alone.append(len(stage.new) / (_cpu_seconds(client) - busy))
        return _checked_rate(stage, stage.redis, OUR_LISTS, seconds)

    def released():
        server, file = stage.release.redis, stage.directory / "new.parquet"
        server.restore()
        stage.new.write_parquet(file)
        command = [sys.executable, "-P", memory.__file__, server.url, file]
        said = subprocess.check_output(
            command, env=commands.environment(DEFAULTS, stage.release.code)
        )
        return _checked_rate(stage, server, OUR_LISTS, float(said.split()[-1]))

    def theirs(peer):
        seconds = peer.seconds(_clicks(stage), peer.blas_threads)
        return _checked_rate(stage, peer.server, LIST_PREFIX, seconds)

    results = first, *_ = _compare(
        stage, "Worker, from memory", repeats, ours, (theirs, 6), (released, 1.3)
    )
    if stage.options.peers:
        peer = Peer.of(stage)
        threads = f"{peer.worker.model.num_threads} of its own threads and {peer.blas_threads}"
        first.note = f"The peer was fastest with {threads} of BLAS's. "
    limit = median(redis_alone)
    first.note += (
        f"Redis alone, by its CPU time for these very commands, could take {limit:,.0f} events/s; "
        f"the worker reaches {median(first.ours) / limit:.0%} of that."
    )
    yield from results


def from_kafka(stage, repeats):
    def theirs(peer):
        topic = stage.new_topic()["kafka_topic"]
        with peer.afresh(peer.blas_threads) as worker:
            job = worker.consume(
                stage.kafka.bootstrap, topic, len(stage.new), lambda: _fill(stage, topic)
            )
            seconds = uvloop.run(job)
        return _checked_rate(stage, peer.server, LIST_PREFIX, seconds)

    ours = partial(_clear_backlog, stage, stage.ours)
    released = partial(_clear_backlog, stage, stage.release)
    yield from _compare(stage, "Worker, from Kafka", repeats, ours, (theirs, 4), (released, 1.3))


def _compare(stage, label, repeats, ours, implicit, released):
    """A result for each peer that is wanted. Each is given as its run and the target."""
    peers = {}
    if stage.options.peers:
        peers[PEER] = partial(implicit[0], Peer.of(stage)), implicit[1]
    if stage.release:
        peers[release.NAME] = released
    rates, *theirs = alternate(repeats, ours, *(run for run, _ in peers.values()))
    return [
        Result(label, "events/s", rates, target, name, own)
        for (name, (_, target)), own in zip(peers.items(), theirs, strict=True)
    ] or [Result(label, "events/s", rates)]


def peak_rate(stage):
    """The release's from Kafka, so that a faster worker is not given a harder load."""
    version = stage.release or stage.ours
    if not version.kafka_rates:
        # The first warms the broker.
        version.kafka_rates = [_clear_backlog(stage, version) for _ in range(2)][1:]
    return median(version.kafka_rates)


def _clear_backlog(stage, version):
    _requests(stage)
    with ready_worker(stage, version) as (worker, _), Store.open(worker.settings) as store:
        # Held still meanwhile, so that the producer's time is not counted as the worker's.
        worker.send_signal(signal.SIGSTOP)
        _fill(stage, worker.settings.kafka_topic)
        start = time.perf_counter()
        worker.send_signal(signal.SIGCONT)
        worker.wait_for(lambda: published(store) >= len(stage.new))
        seconds = time.perf_counter() - start
    version.kafka_rates.append(_checked_rate(stage, version.redis, OUR_LISTS, seconds))
    return version.kafka_rates[-1]


@contextmanager
def ready_worker(stage, version=None):
    """`headrace worker` on an empty topic and the saved Redis, and the seconds it took to start."""
    version = version or stage.ours
    version.redis.restore()
    settings = Settings(redis_url=version.redis.url, metrics_port=free_port(), **stage.new_topic())
    start = time.perf_counter()
    with commands.Running(settings, "worker", code=version.code) as worker:
        worker.wait_for(lambda: commands.fetch(settings.metrics_port, "/readyz") is not None)
        yield worker, time.perf_counter() - start


def _checked_rate(stage, server, prefix, seconds):
    """Every touched user has a list. A sample of the lists is read: full, with nothing seen."""
    users = stage.new["user"].unique(maintain_order=True).to_list()
    sample = users[:: max(len(users) // 1000, 1)]
    with server.client() as client:
        require(
            client.exists(*(prefix + user for user in users)) == len(users), "lists are missing"
        )
        payloads = client.mget(prefix + user for user in sample)
    own = stage.events.filter(stage.events["user"].is_in(sample))
    seen, catalogue = dict(own.group_by("user").agg("item").rows()), stage.old["item"].n_unique()
    for user, payload in zip(sample, payloads, strict=True):
        if len(set(seen[user])) + DEFAULTS.list_size <= catalogue:
            unseen = {entry["item"] for entry in json.loads(payload)["items"]} - set(seen[user])
            require(len(unseen) == DEFAULTS.list_size, f"{prefix}{user} is short or has seen items")
    return len(stage.new) / seconds


class Peer:
    """The peer worker on a Redis of its own, with the thread counts that suit it best."""

    def __init__(self, stage):
        self.server = stage.enter_context(SavedRedis())
        self.worker = PeerWorker(self.server.client(), stage.old)
        self.server.save()
        trial = _clicks(stage)[: -(-5000 // DEFAULTS.batch_size)]
        self.blas_threads = use_best_threads(self.worker.model, partial(self.seconds, trial))

    @classmethod
    @cache
    def of(cls, stage):
        return cls(stage)

    @contextmanager
    def afresh(self, blas_threads):
        self.server.restore()
        with self.server.client() as self.worker.client, threadpool_limits(blas_threads, "blas"):
            yield self.worker

    def seconds(self, batches, blas_threads):
        with self.afresh(blas_threads) as worker:
            start = time.perf_counter()
            for batch in batches:
                worker.step(batch)
            return time.perf_counter() - start


def _clicks(stage):
    parts = stage.new.iter_slices(DEFAULTS.batch_size)
    return [list(map(Click, part["user"], part["item"])) for part in parts]


@cache
def _requests(stage):
    return [encode(part["user"], json_lines(part)) for part in stage.new.iter_slices(1000)]


def _fill(stage, topic):
    with Producer(stage.kafka.bootstrap, topic, acknowledged=True) as producer:
        for request in _requests(stage):
            producer.produce(request)


def _cpu_seconds(client):
    usage = client.info("cpu")
    return usage["used_cpu_sys"] + usage["used_cpu_user"]
