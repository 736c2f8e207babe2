"""Events a second into Redis, with every touched list republished."""

import json
import signal
import time
from contextlib import contextmanager
from functools import cache, partial
from statistics import median

import uvloop
from tests.chaos.audit import published
from threadpoolctl import threadpool_limits

from bench.harness import commands
from bench.harness.measure import alternate, require
from bench.speed.peer_worker import LIST_PREFIX, Click, PeerWorker, use_best_threads
from bench.speed.producer import Producer, encode, json_lines
from bench.speed.results import Result
from bench.speed.stage import DEFAULTS, SavedRedis
from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace.store.redis.keys import KeyNames
from headrace.store.store import Store
from headrace_cli.servers import free_port
from headrace_stream.worker.from_file import FileWorker

PEER = "`implicit` worker"
OUR_LISTS = KeyNames(DEFAULTS.key_prefix).buckets[0].list


def from_memory(stage, repeats):
    batches = [to_events(part, DEFAULTS) for part in stage.new.iter_slices(DEFAULTS.batch_size)]
    redis_alone = []

    def ours():
        stage.redis.restore()
        with (
            FileWorker(Settings(redis_url=stage.redis.url)) as worker,
            stage.redis.client() as client,
        ):
            start, busy = time.perf_counter(), _cpu_seconds(client)
            worker.send_all((batch, ()) for batch in batches)
            seconds = time.perf_counter() - start
            redis_alone.append(len(stage.new) / (_cpu_seconds(client) - busy))
        check_lists(stage, stage.redis, OUR_LISTS)
        return len(stage.new) / seconds

    def theirs(peer, clicks):
        seconds = peer.seconds(clicks, peer.blas_threads)
        check_lists(stage, peer.server, LIST_PREFIX)
        return len(stage.new) / seconds

    result = Result("Worker, from memory", "events/s", [])
    if stage.options.peers:
        peer = Peer.of(stage)
        _beside_peer(result, repeats, ours, partial(theirs, peer, _clicks(stage)))
        threads = f"{peer.worker.model.num_threads} of its own threads and {peer.blas_threads}"
        result.note = f"The peer was fastest with {threads} of BLAS's. "
    else:
        [result.ours] = alternate(repeats, ours)
    limit = median(redis_alone)
    result.note += (
        f"Redis alone, by its CPU time for these very commands, could take {limit:,.0f} events/s; "
        f"the worker reaches {median(result.ours) / limit:.0%} of that."
    )
    yield result


def from_kafka(stage, repeats):
    def theirs(peer):
        topic = stage.new_topic()["kafka_topic"]
        with peer.afresh(peer.blas_threads) as worker:
            job = worker.consume(
                stage.kafka.bootstrap, topic, len(stage.new), lambda: _fill(stage, topic)
            )
            seconds = uvloop.run(job)
        check_lists(stage, peer.server, LIST_PREFIX)
        return len(stage.new) / seconds

    result, ours = Result("Worker, from Kafka", "events/s", []), partial(_clear_backlog, stage)
    if stage.options.peers:
        _beside_peer(result, repeats, ours, partial(theirs, Peer.of(stage)))
    else:
        [result.ours] = alternate(repeats, ours)
    stage.kafka_rates = result.ours
    yield result


def _beside_peer(result, repeats, ours, theirs):
    result.peer, result.target = PEER, 3
    result.ours, result.theirs = alternate(repeats, ours, theirs)


def peak_rate(stage):
    if not hasattr(stage, "kafka_rates"):
        stage.kafka_rates = [_clear_backlog(stage) for _ in range(2)][1:]  # One warms the broker.
    return median(stage.kafka_rates)


def _clear_backlog(stage):
    _requests(stage)
    with ready_worker(stage) as (worker, _), Store.open(worker.settings) as store:
        # Held still meanwhile, so that the producer's time is not counted as the worker's.
        worker.send_signal(signal.SIGSTOP)
        _fill(stage, worker.settings.kafka_topic)
        start = time.perf_counter()
        worker.send_signal(signal.SIGCONT)
        worker.wait_for(lambda: published(store) >= len(stage.new))
        seconds = time.perf_counter() - start
    check_lists(stage, stage.redis, OUR_LISTS)
    return len(stage.new) / seconds


@contextmanager
def ready_worker(stage):
    """`headrace worker` on an empty topic and the saved Redis, and the seconds it took to start."""
    stage.redis.restore()
    settings = Settings(redis_url=stage.redis.url, metrics_port=free_port(), **stage.new_topic())
    start = time.perf_counter()
    with commands.Running(settings, "worker") as worker:
        worker.wait_for(lambda: commands.fetch(settings.metrics_port, "/readyz") is not None)
        yield worker, time.perf_counter() - start


def check_lists(stage, server, prefix):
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


class Peer:
    """The peer worker on a Redis of its own, with the thread counts that suit it best."""

    def __init__(self, stage):
        self.server = stage.enter_context(SavedRedis())
        self.worker = PeerWorker(self.server.client(), stage.old)
        self.server.save()
        trial = _clicks(stage)[:5]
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
