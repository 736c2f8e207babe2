"""Monitoring's share of a busy process's CPU time.

The time inside monitoring is summed, since a difference between two runs would drown in noise.
Kafka and decoding are left out of the worker's whole, so a real one's share is lower.
"""

import socket
import time
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPResponse
from itertools import islice
from urllib.parse import quote, urlsplit

import numpy as np

from bench.harness.logs import add_log
from bench.harness.measure import require
from bench.harness.tables import header, row
from headrace import Settings
from headrace.events.clock import EventClock
from headrace.events.formats.files import read_events
from headrace.kernels.threads import ahead
from headrace.settings.loading import load_settings
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.servers import LocalRedis
from headrace_stream.api import serve_in_background
from headrace_stream.monitoring.monitor import WorkerMonitor
from headrace_stream.worker.step import Step

BATCH = 1000
FITTED_BATCHES, WARM_BATCHES, MOST_BATCHES, API_SECONDS = 100, 30, 600, 10
HOOKS = "arrived", "record_lists", "caught_up", "record_waits", "answered", "sync"


def timed_monitor(settings):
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
    row(label, f"{sum(metrics.spent.values()) / whole:.1%}", f"{whole:.1f}", parts)
    require(not metrics.counts["monitoring_errors_total",], "monitoring raised errors")


def work(store, settings, batches):
    metrics = timed_monitor(settings)

    def run(some):
        for appended in ahead(step.append(events, ()) for events in some):
            step.publish(step.learn(appended))
            metrics.record_waits(np.zeros(BATCH, np.int64))

    step = Step(store, settings, metrics.counters, EventClock(), observer=metrics)
    with closing(step), metrics.syncing(store):
        # The first window is taken whole, once in a process's life.
        run(batches[:WARM_BATCHES])
        time.sleep(1.5)
        with measuring("worker", metrics):
            run(batches[WARM_BATCHES:])


def serve(settings, users):
    metrics, random = timed_monitor(settings), np.random.default_rng(0)

    def ask(callers, seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            for caller, user in zip(callers, random.choice(len(users), len(callers)), strict=True):
                path = f"/v1/users/{quote(users[user], safe='')}/recommendations"
                caller.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            for caller in callers:
                answer = HTTPResponse(caller)
                answer.begin()
                require(answer.read() and answer.status == 200, "a request was refused")

    with serve_in_background(settings, monitor=metrics) as url, ExitStack() as stack:
        address = "127.0.0.1", urlsplit(url).port
        callers = [stack.enter_context(socket.create_connection(address)) for _ in range(32)]
        ask(callers, API_SECONDS)
        with measuring("API", metrics, lambda: time.process_time() - time.thread_time()):
            ask(callers, API_SECONDS)


def add_options(parser):
    add_log(parser)


def run(given):
    with (
        LocalRedis() as redis,
        Store.open(settings := Settings(redis_url=redis.url, api_port=0)) as store,
    ):
        chunks = read_events(given.log, load_settings()).chunks(BATCH)
        batches = [events for events, _ in islice(chunks, MOST_BATCHES)]
        unmeasured = FITTED_BATCHES + WARM_BATCHES
        require(batches[unmeasured:], f"the log needs over {unmeasured} batches of events")
        for events in batches[:FITTED_BATCHES]:
            store.histories.load(events)
        refit(store, settings, force=True)
        header("process", "monitoring", "of CPU seconds", "by hook")
        work(store, settings, batches[FITTED_BATCHES:])
        serve(settings, [user for events in batches[-20:] for user in events.users])
