"""A worker's time for decoded events. As a script, it times the release's on a Parquet file."""

import sys
import time

import polars as pl

from headrace.events.memory import to_events
from headrace.settings import Settings
from headrace_stream.worker.from_file import FileWorker


def batches_of(events):
    return [(to_events(part, Settings()), ()) for part in events.iter_slices(Settings().batch_size)]


def seconds_for(worker, batches):
    start = time.perf_counter()
    worker.send_all(batches)
    return time.perf_counter() - start


if __name__ == "__main__":
    with FileWorker(Settings(redis_url=sys.argv[1])) as worker:
        print(seconds_for(worker, batches_of(pl.read_parquet(sys.argv[2]))))
