"""Monitoring's share of a busy process's CPU time: `python -m bench.monitoring_cost LOG`.

The time inside monitoring is summed, since a difference between two runs would drown in noise.
Kafka and decoding are left out of the worker's whole, so a real one's share is lower.
"""

import socket
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPResponse
from pathlib import Path
from urllib.parse import quote, urlsplit

import numpy as np

from headrace import Settings
from headrace.events.clock import EventClock
from headrace.events.formats.files import read_events
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis
from headrace_stream.api import serve_in_background
from headrace_stream.concurrency import overlapped
from headrace_stream.monitoring.monitor import WorkerMonitor
from headrace_stream.worker.step import Step

FITTED_BATCHES, MOST_BATCHES, API_SECONDS = 100, 600, 10
HOOKS = "arrived", "record_lists", "caught_up", "record_waits", "answered", "sync"


def timed(settings):
    metrics = WorkerMonitor(settings)
    metrics.spent = dict.fromkeys(HOOKS, 0.0)

    # Reading a thread's CPU time costs about as much as the shortest hook.
    reading = np.median([-time.thread_time() + time.thread_time() for _ in range(10_000)])

    def wrap(name, hook):
        def timing(*given, **named):
            began = time.thread_time()
            hook(*given, **named)
            metrics.spent[name] += time.thread_time() - began - reading

        return timing

    for name in HOOKS:
        setattr(metrics, name, wrap(name, getattr(metrics, name)))
    return metrics


@contextmanager
def measuring(label, metrics, cpu_time=time.process_time):
    began, metrics.spent = cpu_time(), dict.fromkeys(HOOKS, 0.0)
    yield
    whole = cpu_time() - began
    parts = ", ".join(f"{name} {own / whole:.2%}" for name, own in metrics.spent.items() if own)
    print(f"{label}: {sum(metrics.spent.values()) / whole:.1%} of {whole:.1f} s ({parts})")
    assert not metrics.counts["monitoring_errors_total",]


def work(store, settings, batches):
    metrics = timed(settings)

    def publish(appended):
        step.publish(appended)
        metrics.record_waits(np.zeros(settings.batch_size, np.int64))

    step = Step(store, settings, metrics.counters, EventClock(), observer=metrics)
    with closing(step), metrics.syncing(store):
        # The first window is taken whole, once in a process's life.
        overlapped(batches[:30], lambda events: step.append(events, ()), publish)
        time.sleep(1.5)
        with measuring("worker", metrics):
            overlapped(batches[30:], lambda events: step.append(events, ()), publish)


def serve(settings, users):
    metrics, random = timed(settings), np.random.default_rng(0)

    def ask(callers, seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            for caller, user in zip(callers, random.choice(len(users), len(callers)), strict=True):
                path = f"/v1/users/{quote(users[user], safe='')}/recommendations"
                caller.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            for caller in callers:
                answer = HTTPResponse(caller)
                answer.begin()
                assert answer.read() and answer.status == 200

    with serve_in_background(settings, monitor=metrics) as url, ExitStack() as stack:
        address = "127.0.0.1", urlsplit(url).port
        callers = [stack.enter_context(socket.create_connection(address)) for _ in range(32)]
        ask(callers, API_SECONDS)
        with measuring("API", metrics, lambda: time.process_time() - time.thread_time()):
            ask(callers, API_SECONDS)


def main():
    with (
        LocalRedis() as redis,
        Store.open(settings := Settings(redis_url=redis.url, api_port=0)) as store,
    ):
        chunks = read_events(Path(sys.argv[1]), settings).chunks(settings.batch_size)
        batches = [events for _, (events, _) in zip(range(MOST_BATCHES), chunks, strict=False)]
        for events in batches[:FITTED_BATCHES]:
            store.histories.load(events)
        refit(store, settings, force=True)
        work(store, settings, batches[FITTED_BATCHES:])
        serve(settings, [user for events in batches[-20:] for user in events.users])


if __name__ == "__main__":
    main()
