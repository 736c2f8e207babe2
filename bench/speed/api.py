"""Personal lists over HTTP: `headrace serve` beside the same web stack on `implicit`."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection
from urllib.parse import quote

import numpy as np
import polars as pl
import uvloop

from bench.speed.api_load import Load
from bench.speed.peer_worker import PeerWorker
from bench.speed.results import Result, alternate, require
from bench.speed.stage import DEFAULTS
from headrace.settings import Settings
from headrace_cli.servers.process import free_port

K = 10
MOST_USERS = 100_000
OPEN_RATE = 2000
START_SECONDS = 300
SETTLE_SECONDS = 2
"""For the other processes to start, once one answers."""


def compare(stage, repeats):
    users, seconds = _users(stage), stage.options.api_seconds
    with ExitStack() as stack:
        our_port, their_port = _start_both(stage, stack, users[0])
        ours = Load(our_port, [f"/v1/users/{user}/recommendations" for user in users], K)
        peers = [
            Load(their_port, [f"/{way}/{user}" for user in users], K)
            for way in ("each", "gathered")
        ]
        sides = [partial(_rate, load, seconds) for load in (ours, *peers)]
        rates, each, gathered = alternate(repeats, *sides)
        runs = [uvloop.run(ours.run(seconds, OPEN_RATE))[0] for _ in range(repeats)]
    note = f"{K} items each, for {len(users):,} users in turn."
    yield Result("API, personal lists", "requests/s", rates, 4000, note=note)
    yield Result("API, beside a call a request", "requests/s", rates, 3, "implicit", each)
    yield Result("API, beside gathered calls", "requests/s", rates, None, "implicit", gathered)
    for rank, target in (50, None), (99, 20):
        waits = [1000 * float(np.percentile(run, rank)) for run in runs]
        yield Result(f"API at {OPEN_RATE:,}/s, p{rank}", "ms", waits, target)


def _rate(load, seconds):
    waits, took = uvloop.run(load.run(seconds))
    return len(waits) / took


def _users(stage):
    """In random order, those whose events all count for an item: each is owed a personal list."""
    liked = [kind for kind, weight in DEFAULTS.weights.items() if weight > 0]
    by_user = stage.old.group_by("user").agg(pl.col("event").is_in(liked).all())
    users = by_user.filter("event")["user"].sort().shuffle(0)[:MOST_USERS]
    return [quote(user, safe="") for user in users]


def _start_both(stage, stack, user):
    stage.redis.restore()
    peer = PeerWorker(stack.enter_context(stage.redis.client()), stage.old)
    peer.model.save(str(stage.directory / "peer.npz"))
    (stage.directory / "peer.json").write_text(json.dumps(peer.names))
    ports, url = (free_port(), free_port()), stage.redis.url
    command = [sys.executable, "-m", "bench.speed.api_peer", stage.directory, url, str(ports[1])]
    servers = (
        stage.start(Settings(redis_url=url, api_port=ports[0]), "serve"),
        subprocess.Popen(command),
    )
    for server in servers:
        stack.callback(server.wait)
        stack.callback(server.terminate)
    for server, port, path in zip(servers, ports, ("/readyz", f"/each/{user}?k=1"), strict=True):
        while not _answers(port, path):
            stage.check(servers[0])
            require(server.poll() is None, "a server did not start")
            time.sleep(0.1)
    time.sleep(SETTLE_SECONDS)
    return ports


def _answers(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=START_SECONDS)
    with closing(connection), suppress(ConnectionError):
        connection.request("GET", path)
        require(connection.getresponse().status == 200, f"{path} is refused")
        return True
    return False
