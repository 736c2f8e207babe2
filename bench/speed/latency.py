"""From a click to its stored list through Kafka, as seen from outside the worker.

The load is open: clicks fall due on a fixed schedule whatever the worker does, and a wait counts
from the due time. Among them are probes, each the first click of a user of its own, so the first
write of that user's list answers that very click. Redis itself announces the write.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from statistics import median

import numpy as np
import polars as pl
import redis

from bench.harness import commands, release
from bench.harness.measure import alternate, require
from bench.speed.producer import Producer, encode, json_lines
from bench.speed.results import Result
from bench.speed.workers import OUR_LISTS, peak_rate, ready_worker

TICK = 0.002
TICKS_A_PROBE = 2
PROBE = "latency-probe-"
WARM_TICKS = int(1 / TICK)
AFTER_SWAP_SECONDS = 1


def steady(stage, repeats, rate=None):
    """The rate is half of the release's peak, unless one is given."""
    load, requests = _schedule(stage, stage.options.latency_seconds, rate)
    versions = filter(None, (stage.ours, stage.release))
    runs = alternate(repeats, *(partial(_run, stage, each, requests) for each in versions))
    for rank, target in (50, 4), (99, 3):
        ours, *theirs = ([float(np.percentile(run, rank)) for run in own] for own in runs)
        beside = (target, release.NAME, *theirs) if theirs else ()
        yield Result(f"Click to list at {load}, p{rank}", "ms", ours, *beside)


def during_refit(stage, repeats, rate=None):
    slowest = max(each.refit_seconds for each in (stage.ours, stage.release) if each)
    load, requests = _schedule(stage, 10 + 7 * slowest, rate)
    versions = filter(None, (stage.ours, stage.release))
    runs = alternate(repeats, *(partial(_run, stage, each, requests, True) for each in versions))
    seconds = median(map(len, runs[0])) * TICK * TICKS_A_PROBE
    note = f"they took {seconds:.0f} s; the worst wait was {max(map(max, runs[0])):,.0f} ms."
    ours, *theirs = ([float(np.percentile(run, 99)) for run in own] for own in runs)
    beside = (None, release.NAME, *theirs) if theirs else ()
    yield Result(f"In a refit and swap at {load}, p99", "ms", ours, *beside, note=note)


def _schedule(stage, seconds, rate):
    """The load in words, and a request for each tick. The new events repeat, with new times."""
    whose = "the release's" if stage.release else "its own"
    load = f"{rate:,}/s" if rate else f"half of {whose} peak, {peak_rate(stage) / 2:,.0f}/s"
    rate, ticks = rate or peak_rate(stage) / 2, WARM_TICKS + int(seconds / TICK)
    bounds = (np.arange(ticks + 1) * TICK * rate).astype(int)
    order = np.arange(bounds[-1])
    due = pl.Series(int(time.time() * 1000) + (order * 1000 / rate).astype(int))
    clicks = stage.new[order % len(stage.new)].with_columns(timestamp=due)
    users, records, requests = clicks["user"].to_list(), json_lines(clicks), []
    for tick in range(ticks):
        start, stop = bounds[tick : tick + 2]
        keys, values = users[start:stop], records[start:stop]
        if tick % TICKS_A_PROBE == 0:
            keys.append(f"{PROBE}{tick}")
            click = json.loads(records[min(start, len(records) - 1)]) | {"user": keys[-1]}
            values.append(json.dumps(click).encode())
        requests.append(encode(keys, values))
    return load, requests


def _run(stage, version, requests, refit=False):
    """Each probe's wait in milliseconds. With `refit`, from its start until after the swap."""
    with (
        ready_worker(stage, version) as (worker, _),
        version.redis.client() as client,
        _stored_probes(version.redis.port) as stored,
        Producer(
            stage.kafka.bootstrap, worker.settings.kafka_topic, acknowledged=False
        ) as producer,
    ):
        start, job, end = time.perf_counter(), None, None
        for tick, request in enumerate(requests):
            time.sleep(max(start + tick * TICK - time.perf_counter(), 0))
            producer.produce(request)
            if refit and tick == WARM_TICKS:
                job = commands.Running(worker.settings, "refit", "--force", code=version.code)
                stage.enter_context(job)
            if job and not end and tick % 50 == 0 and job.poll() is not None:
                job.check()
                newest = client.get(f"{OUR_LISTS}{PROBE}{next(reversed(stored.copy()))}")
                if json.loads(newest)["generation"] > 1:
                    end = tick + int(AFTER_SWAP_SECONDS / TICK)
            if tick == end:
                break
        require(end or not refit, "the load ended before the swap")
        worker.wait_for(lambda: len(stored) > tick // TICKS_A_PROBE)
    return [1000 * (at - start - due * TICK) for due, at in stored.items() if due >= WARM_TICKS]


@contextmanager
def _stored_probes(port):
    """Gives a dict that fills, by the tick of a probe, with the moment that its list is stored."""
    stored, prefix = {}, OUR_LISTS + PROBE
    with redis.Redis("127.0.0.1", port, protocol=2, single_connection_client=True) as tracker:
        listener = redis.Connection("127.0.0.1", port, protocol=2, socket_timeout=None)
        listener.send_command("CLIENT", "ID")
        identity = listener.read_response()
        listener.send_command("SUBSCRIBE", "__redis__:invalidate")
        listener.read_response()
        tracker.client_tracking_on(identity, [prefix], bcast=True)

        def listen():
            while (message := listener.read_response())[0] == b"message":
                now = time.perf_counter()
                for key in message[2]:
                    stored.setdefault(int(key[len(prefix) :]), now)

        with ThreadPoolExecutor(1) as thread:
            listening = thread.submit(listen)
            try:
                yield stored
            finally:
                listener.send_command("UNSUBSCRIBE")
                listening.result()
                listener.disconnect()
