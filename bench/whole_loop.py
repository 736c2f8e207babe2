"""The whole loop on real Kafka and Redis, timed and audited.

    python -m bench.whole_loop LOG

Imports the first 90% of LOG, refits, produces the rest to six partitions and consumes it with two
workers. Exits with 1 unless `export` holds each distinct event once, and every touched user has a
list that was made from their whole history and holds no seen item. Field names and weights come
from headrace.toml and HEADRACE_* variables, as for any command.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import polars as pl
from tests.chaos.audit import audit, published

from headrace.events.export import json_records
from headrace.events.formats.files import read_events
from headrace.settings import Settings
from headrace.settings.loading import as_environment, load_settings
from headrace.store.store import Store
from headrace_cli.servers import LocalKafka, LocalRedis, free_port

PARTITIONS, WORKERS, PATIENCE_SECONDS = 6, 2, 600
COMMAND = [sys.executable, "-m", "headrace_cli"]
COLUMNS = dict.fromkeys(["user", "item", "fingerprint"], pl.String)


class Loop:
    """Runs real commands in `directory`, where no headrace.toml can reach them."""

    def __init__(self, settings, directory):
        self.settings, self.directory = settings, directory
        outside = {name: text for name, text in os.environ.items() if "HEADRACE_" not in name}
        self.options = {"cwd": directory, "env": outside | as_environment(settings)}

    def run(self, *arguments):
        """Gives the command's seconds, its start included."""
        start = time.perf_counter()
        subprocess.run(
            [*COMMAND, *arguments], stdout=subprocess.DEVNULL, check=True, **self.options
        )
        return time.perf_counter() - start

    def stream(self, file, count, store):
        """Gives the seconds in which ready workers clear a backlog of the file's events."""
        with ExitStack() as stack:
            ports, workers = [], []
            for _ in range(WORKERS):
                ports.append(free_port())
                arguments = [*COMMAND, "worker", "--set", f"metrics_port={ports[-1]}"]
                workers.append(stack.enter_context(subprocess.Popen(arguments, **self.options)))
                stack.callback(workers[-1].kill)
            wait_for(lambda: all(map(has_its_share, ports)), workers)
            # Held still meanwhile, so that the producer's time is not counted as theirs.
            send_signal(workers, signal.SIGSTOP)
            self.run("produce", file)
            start = time.perf_counter()
            send_signal(workers, signal.SIGCONT)
            wait_for(lambda: published(store) >= count, workers)
            seconds = time.perf_counter() - start
            send_signal(workers, signal.SIGTERM)
            if any(worker.wait(60) for worker in workers):
                sys.exit("A worker did not stop cleanly.")
        return seconds


def send_signal(workers, number):
    for worker in workers:
        worker.send_signal(number)


def wait_for(condition, workers):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline or any(worker.poll() is not None for worker in workers):
            sys.exit("A worker stopped or stalled.")
        time.sleep(0.02)


def has_its_share(port):
    time.sleep(0.2)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"http://127.0.0.1:{port}/readyz").close()
        with direct.open(f"http://127.0.0.1:{port}/metrics") as answer:
            return f"assigned_partitions {PARTITIONS / WORKERS}" in answer.read().decode()
    except OSError:
        return False


def split(log, settings, old, new):
    """Writes the log's events in time order, and gives how many are old and how many new."""
    chunks = read_events(log, settings).chunks(100_000)
    records = [record + b"\n" for events, _ in chunks for record in json_records(events)]
    cut = len(records) * 9 // 10
    old.write_bytes(b"".join(records[:cut]))
    new.write_bytes(b"".join(records[cut:]))
    return cut, len(records) - cut


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path)
    log, own = parser.parse_args().log, load_settings()
    with tempfile.TemporaryDirectory() as directory, LocalRedis() as redis, LocalKafka() as kafka:
        old, new = (Path(directory, f"{name}.jsonl") for name in ("old", "new"))
        imported, streamed = split(log, own, old, new)
        settings = Settings(
            redis_url=redis.url,
            kafka_bootstrap=kafka.bootstrap,
            kafka_session_timeout=300,
            weights=own.weights,
        )
        kafka.create_topic(settings.kafka_topic, partitions=PARTITIONS)
        loop = Loop(settings, directory)
        print(f"import   {imported:,} events in {loop.run('import', old):.1f} s")
        print(f"refit    {loop.run('refit'):.1f} s")
        with Store.open(settings) as store:
            seconds = loop.stream(new, streamed, store)
            print(f"workers  {streamed:,} events in {seconds:.2f} s: {streamed / seconds:,.0f}/s")
            given = [pl.read_ndjson(file, schema=COLUMNS) for file in (old, new)]
            faults = audit(store, pl.concat(given), given[1]["user"].unique().to_list())
    for fault, count in faults.items():
        print(f"{count:8,} {fault}")
    sys.exit(1 if any(faults.values()) else 0)


if __name__ == "__main__":
    main()
