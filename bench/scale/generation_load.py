"""Whether a generation of a million items stalls Redis as it is written, loaded and dropped.

The engine has the real arrays, with random factors, vectors and co-visitation rows, which compress
worse than learned ones. A checkpoint is written as a generation is. Another process sends a PING
every millisecond throughout. It takes about a minute, and several GB of memory.
"""

import multiprocessing
import time
from contextlib import contextmanager

import numpy as np
import redis

from bench.harness.measure import require
from bench.harness.tables import header, row
from headrace.arrays import name_key
from headrace.engine import Engine
from headrace.settings import Settings
from headrace.store.generations.blobs import blob_keys
from headrace.store.generations.manifest import Checkpoint, Lock
from headrace.store.serving.loaded_engine import load_saved
from headrace.store.store import Store
from headrace_cli.servers import LocalRedis

IDLE_SECONDS = 2


def filled_state(settings, items):
    random, engine, names = np.random.default_rng(0), Engine(settings), list(map(str, range(items)))
    keys = list(map(name_key, names))
    engine.add_items(np.array(keys, np.uint64), dict(zip(keys, names, strict=True)))
    state = engine.state() | {
        "factors": random.random((items, settings.factors), np.float32),
        "diagonal": np.ones(settings.factors, np.float32),
        "searched": np.array([items]),
    }
    for name, array in state.items():
        if "." in name and array.ndim > 1 and len(array) == items:
            for part in np.array_split(array, 100):
                part[:] = random.random(part.shape, np.float32) * items
    return state


def keep_pinging(url, worst):
    client = redis.Redis.from_url(url)
    while client.ping():
        time.sleep(0.001)
        start = time.perf_counter()
        client.ping()
        worst.value = max(worst.value, time.perf_counter() - start)


@contextmanager
def watched(client, worst, label):
    client.slowlog_reset()
    client.execute_command("LATENCY", "RESET")
    worst.value, start = 0, time.perf_counter()
    yield
    seconds, ping = time.perf_counter() - start, worst.value
    stalls = [
        (each["duration"] / 1e3, each["command"].split()[0]) for each in client.slowlog_get(-1)
    ]
    # What Redis does between commands, such as expiring keys, to the millisecond.
    stalls += [(most, name) for name, _, _, most, *_ in client.execute_command("LATENCY", "LATEST")]
    slowest, name = max(stalls, default=(0, b"none over 0.1 ms"))
    row(label, f"{seconds:.1f}", f"{1e3 * ping:.1f} ms", f"{slowest:.1f} ms ({name.decode()})")


def measure(url, client, worst, items):
    settings = Settings(redis_url=url)
    state = filled_state(settings, items)
    with Store.open(settings) as store:
        generations, lease = store.generations, Lock(store.server.keys.checkpoint_lease, "bench")
        client.set(*lease)
        header("step", "seconds", "worst PING", "slowest in Redis")
        with watched(client, worst, "idle"):
            time.sleep(IDLE_SECONDS)
        with watched(client, worst, "write"):
            saved = Checkpoint(generations.write(state), 0, 1)
            generations.set_checkpoint(lease, 0, saved)
        del state
        with watched(client, worst, "load"):
            engine = load_saved(store, saved, settings)
        require(isinstance(engine, Engine), engine)
        require(engine.fitted_items == items, "items were lost")
        keys = blob_keys(store.server, saved.blob)
        generations.set_checkpoint(lease, 0, Checkpoint(generations.write({}), 0, 2))
        for key in keys:  # Skips the two minutes for which a retired one stays.
            client.pexpire(key, client.pttl(key) - 119_000)
        with watched(client, worst, "expire"):
            while client.exists(keys[-1]):
                time.sleep(0.5)
        print(f"\n{items:,} items, {saved.blob.size / 1e6:,.0f} MB in {len(keys)} keys")


def add_options(parser):
    parser.add_argument("--items", type=int, default=1_000_000)


def run(given):
    items, worst = given.items, multiprocessing.RawValue("d")
    logs = ["--slowlog-log-slower-than", "100", "--slowlog-max-len", "100000"]
    with LocalRedis(*logs, "--latency-monitor-threshold", "1") as server:
        pinger = multiprocessing.Process(target=keep_pinging, args=(server.url, worst))
        pinger.start()
        try:
            measure(server.url, redis.Redis.from_url(server.url, protocol=2), worst, items)
        finally:
            pinger.kill()
