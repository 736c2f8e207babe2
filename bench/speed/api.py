"""Personal lists over HTTP: `headrace serve` beside the same web stack on `implicit`.

Meanwhile each side is posted the same events. It stores them, and their users' new lists.
"""

import pickle
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from urllib.parse import quote

import numpy as np
import polars as pl
import uvloop

from bench.harness import commands, release
from bench.harness.measure import alternate, require
from bench.speed.api_load import Load, meanwhile, send
from bench.speed.peer_worker import PeerWorker
from bench.speed.results import Result
from bench.speed.stage import DEFAULTS
from headrace.settings import Settings
from headrace_cli.servers.process import free_port

K = 10
PROCESSES = DEFAULTS.api_processes
MOST_USERS = 100_000
OPEN_RATE = 2000
EVENTS_A_SECOND, EVENTS_A_POST = 1000, 100
WARM_POSTS = 16
"""So that every process has had one, and has loaded what it needs for them."""
PEER_WAYS = {"each": ("a call a request", None), "gathered": ("gathered calls", 5)}
SETTLE_SECONDS = 2
"""For the other processes to start, once one answers."""


def compare(stage, repeats):
    users, seconds = _users(stage), stage.options.api_seconds
    with ExitStack() as stack:
        server = _serve(stage.ours, stack)
        paths = [f"/v1/users/{user}/recommendations" for user in users]
        loads = [Load(server.settings.api_port, paths, K)]
        if stage.options.peers:
            port = _start_peer(stage, stack, server, users[0])
            loads += [Load(port, [f"/{way}/{user}" for user in users], K) for way in PEER_WAYS]
        if stage.release:
            loads.append(Load(_serve(stage.release, stack).settings.api_port, paths, K))
        time.sleep(SETTLE_SECONDS)
        posts = {port: _posts(stage) for port in {load.port for load in loads}}
        for port, bodies in posts.items():
            _post(port, bodies, WARM_POSTS)

        def run(load, rate=None):
            post = partial(_post, load.port, posts[load.port])
            with meanwhile(post, EVENTS_A_SECOND / EVENTS_A_POST):
                return uvloop.run(load.run(seconds, rate))

        def rate(load):
            waits, took = run(load)
            return len(waits) / took

        def alone(load):
            return 1000 * float(np.median(uvloop.run(load.run(seconds, connections=1))[0]))

        versions = [loads[0], loads[-1]] if stage.release else loads[:1]
        lone, *released = alternate(repeats, *(partial(alone, load) for load in versions))
        rates, *theirs = alternate(repeats, *(partial(rate, load) for load in loads))
        runs = [run(loads[0], OPEN_RATE)[0] for _ in range(repeats)]
    note = f"{K} items each, for {len(users):,} users in turn, with {EVENTS_A_SECOND:,} events/s."
    yield Result("API, personal lists", "requests/s", rates, 4000, note=note)
    for (label, target), own in zip(PEER_WAYS.values(), theirs, strict=False):
        yield Result(f"API, beside {label}", "requests/s", rates, target, "implicit", own)
    if stage.release:
        yield Result("API, beside the release", "requests/s", rates, 1.8, release.NAME, theirs[-1])
    beside = (2, release.NAME, *released) if released else ()
    yield Result("API, one request alone, p50", "ms", lone, *beside)
    for rank, target in (50, None), (99, 20):
        waits = [1000 * float(np.percentile(run, rank)) for run in runs]
        yield Result(f"API at {OPEN_RATE:,}/s, p{rank}", "ms", waits, target)


def _posts(stage):
    return cycle([part.write_json().encode() for part in stage.new.iter_slices(EVENTS_A_POST)])


def _post(port, bodies, count):
    for body in islice(bodies, count):
        send(port, "POST", "events", body)


def _users(stage):
    """In random order, those whose events all count for an item: each is owed a personal list."""
    liked = [kind for kind, weight in DEFAULTS.weights.items() if weight > 0]
    by_user = stage.old.group_by("user").agg(pl.col("event").is_in(liked).all())
    users = by_user.filter("event")["user"].sort().shuffle(0)[:MOST_USERS]
    return [quote(user, safe="") for user in users]


def _serve(version, stack):
    """Remaking stale lists is a worker's job, and would go on during the other servers' turns."""
    version.redis.restore()
    settings = Settings(
        redis_url=version.redis.url, api_port=free_port(), api_processes=PROCESSES, remake_share=0
    )
    server = stack.enter_context(commands.Running(settings, "serve", code=version.code))
    server.wait_for(lambda: commands.fetch(settings.api_port, "/readyz") is not None, pause=0.1)
    return server


def _start_peer(stage, stack, ours, user):
    peer = PeerWorker(stack.enter_context(stage.redis.client()), stage.old)
    peer.client = None
    (stage.directory / "peer.pickle").write_bytes(pickle.dumps(peer))
    port = free_port()
    arguments = stage.directory, stage.redis.url, str(port), str(PROCESSES)
    command = [sys.executable, "-m", "bench.speed.api_peer", *arguments]
    server = stack.enter_context(subprocess.Popen(command, cwd=Path(__file__).parents[2]))
    stack.callback(server.terminate)
    ours.wait_for(lambda: server.poll() or commands.fetch(port, f"/each/{user}?k=1"), pause=0.1)
    require(server.poll() is None, "the peer's server did not start")
    return port
