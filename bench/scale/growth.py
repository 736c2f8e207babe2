"""How time and memory grow with events, users and items.

`logs` runs `import`, `refit` and `worker --file` on a generated log, and on three with ten times
the events, the users or the items. `heavy` times one click of a user with a long history, through
the worker's step. `trail` times one process that applies what others have learned.
"""

import tempfile
from pathlib import Path
from statistics import median

import polars as pl

from bench.harness import commands
from bench.harness.measure import timed
from bench.harness.tables import header, row
from headrace import Settings
from headrace.data.updates import Updates
from headrace.events.memory import to_events
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.store.store import Store
from headrace_batch.refit import refit
from headrace_cli.demo.shop import simulate
from headrace_cli.servers import LocalRedis
from headrace_stream.worker.from_file import FileWorker

USUAL = {"events": 500_000, "users": 10_000, "items": 5_000}
STREAMED = 100_000
HISTORIES = (100, 100_000, 1_000_000)
CLICKS = 200
END = 1_767_225_600


def logs(sizes, streamed):
    header("log", "events", "users", "items", "import", "refit", f"worker, {streamed:,} more")
    for grown in (None, *sizes):
        size = {name: count * (10 if name == grown else 1) for name, count in sizes.items()}
        frame = simulate(size["events"] + streamed, size["users"], size["items"], end=END)
        with tempfile.TemporaryDirectory() as directory, LocalRedis() as redis:
            old = frame.head(-streamed)
            first, second = Path(directory, "old.csv"), Path(directory, "new.csv")
            old.write_csv(first)
            frame.tail(streamed).write_csv(second)
            steps = ["import", first], ["refit", "--force"], ["worker", "--file", second]
            costs = [commands.run(Settings(redis_url=redis.url), *step) for step in steps]
        row(
            f"10x {grown}" if grown else "usual",
            *(f"{n:,}" for n in (len(old), old["user"].n_unique(), old["item"].n_unique())),
            *(f"{seconds:.1f} s, {peak:,.0f} MB" for seconds, peak in costs),
        )


def heavy(store, settings, sizes, scale):
    header("events in the history", "first click", "later clicks, median", "slowest")
    for length in HISTORIES:
        length = max(int(length * scale), HISTORIES[0])
        frame = simulate(length + 1 + CLICKS, sizes["users"], sizes["items"], end=END)
        frame = frame.with_columns(user=pl.lit(f"heavy-{length}"))
        store.histories.load(to_events(frame.head(length), settings))
        clicks = [to_events(one, settings) for one in frame.slice(length).iter_slices(1)]
        with FileWorker(settings) as worker:
            first, *later = [timed(worker.send, each)[1] for each in clicks]
        times = first, median(later), max(later)
        row(f"{length:,}", *(f"{1000 * seconds:.1f} ms" for seconds in times))


def trail(store, settings, frame):
    header("batch", "updates a second", "bytes an update")
    done = 0
    for size, events in (1000, len(frame) * 9 // 10), (10, len(frame) // 10):
        loaded, updates = LoadedEngine.load(store, settings), 0
        for part in frame.slice(done, events).iter_slices(size):
            batch = to_events(part, settings)
            snapshot = store.histories.append(batch)
            taught = Updates.of(snapshot.histories, batch.names, settings)
            store.trail.add(snapshot.stamp, taught.pack())
            updates += len(taught)
        done, start = done + events, loaded.position
        _, seconds = timed(loaded.catch_up, store)
        row(size, f"{updates / seconds:,.0f}", f"{(loaded.position - start) / updates:.0f}")


def add_options(parser):
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--only", default="logs,heavy,trail")


def run(given):
    chosen, streamed = set(given.only.split(",")), int(STREAMED * given.scale)
    sizes = {name: int(count * given.scale) for name, count in USUAL.items()}
    if "logs" in chosen:
        logs(sizes, streamed)
    if not chosen & {"heavy", "trail"}:
        return
    frame = simulate(sizes["events"] + streamed, sizes["users"], sizes["items"], end=END)
    with LocalRedis() as redis:
        settings = Settings(redis_url=redis.url)
        with Store.open(settings) as store:
            store.histories.load(to_events(frame.head(-streamed), settings))
            refit(store, settings, force=True)
            if "heavy" in chosen:
                heavy(store, settings, sizes, given.scale)
            if "trail" in chosen:
                trail(store, settings, frame.tail(streamed))
