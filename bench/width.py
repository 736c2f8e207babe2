"""The time of every command and library call on one log, as a Markdown table.

    python bench/width.py LOG [--rows 1000] [--only import,refit]

Each command is a new process on a local Redis and Kafka, so its start is included. What a chosen
row builds on runs untimed. Kernels are compiled beforehand only if they were used before: run it
with `--rows 1000` first. Field names come from headrace.toml and HEADRACE_* variables.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from headrace import Recommender, Settings
from headrace.events.export import json_records
from headrace.events.formats.files import read_events
from headrace.settings.loading import load_settings
from headrace_cli.servers import LocalKafka, LocalRedis

CALLS = 200
"""A library call that takes milliseconds is timed as the mean of so many."""


def run_command(arguments, directory, **settings):
    """Gives the seconds and the peak megabytes of a command that sees only these settings."""
    environment = {name: text for name, text in os.environ.items() if "HEADRACE_" not in name}
    environment |= {f"HEADRACE_{name.upper()}": text for name, text in settings.items()}
    command = [sys.executable, "-c", MEASURED, sys.executable, "-m", "headrace_cli", *arguments]
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"headrace {arguments[0]} failed:\n{done.stderr[-2000:]}")
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


# A child's peak memory starts at its parent's, so a small process stands between.
MEASURED = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def seconds_of(call, times=1):
    start = time.perf_counter()
    for _ in range(times):
        call()
    return (time.perf_counter() - start) / times


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print("|" + "---|" * len(names))


def log_as_frame(log, rows):
    """The log's first rows, under Headrace's own column names."""
    events = read_events(log, load_settings()).in_time_order()
    events = events.take(np.arange(min(rows or len(events), len(events))))
    schema = dict.fromkeys(["user", "item", "event"], pl.String)
    schema |= dict.fromkeys(["timestamp", "value"], pl.Float64)
    frame = pl.read_ndjson(b"\n".join(json_records(events)), schema=schema)
    if (frame["timestamp"] % 1 == 0).all():
        frame = frame.cast({"timestamp": pl.Int64})
    return frame.drop("value") if frame["value"].is_null().all() else frame


class Width:
    """Each step runs once, after the steps that it builds on."""

    def __init__(self, frame, directory, redis):
        self.frame, self.directory = frame, directory
        self.redis, self.user = redis, frame["user"][-1]
        self.recommender, self.tenth = Recommender(Settings()), max(len(frame) // 10, 1)
        frame.write_csv(directory / "log.csv")
        frame.write_ndjson(directory / "log.jsonl")
        frame.write_parquet(directory / "log.parquet")
        later = pl.col("timestamp") + (frame["timestamp"].max() - frame["timestamp"][-self.tenth])
        self.new = frame.tail(self.tenth).with_columns(later + 1)
        self.new.write_csv(directory / "new.csv")
        self.measure = cache(self._measure)
        command, elsewhere, user = self.command, self.import_elsewhere, self.user
        self.steps = {
            "--help": (None, command("--help")),
            "import --help": (None, command("import", "--help")),
            "import": (None, command("import", "log.csv")),
            "import, JSON Lines": (None, lambda: elsewhere("log.jsonl")),
            "import, Parquet": (None, lambda: elsewhere("log.parquet")),
            "export": ("import", command("export")),
            "refit": ("import", command("refit")),
            "worker --file": ("refit", command("worker", "--file", "new.csv")),
            "status": ("refit", command("status")),
            "recommend": ("refit", command("recommend", "--", user)),
            "recommend --stored": ("worker --file", command("recommend", "--stored", "--", user)),
            "refit, with a rival": ("refit", command("refit", "--force")),
            "rollback": ("refit, with a rival", command("rollback")),
            "produce": (None, self.produce),
            "evaluate": (None, command("evaluate", "log.csv")),
            "Recommender.learn": (None, self.learn),
            "Recommender.refit": ("Recommender.learn", self.refit),
            "Recommender.recommend": ("Recommender.refit", self.recommend),
            "Recommender.learn, one event": ("Recommender.refit", self.learn_one),
        }

    def _measure(self, name):
        before, step = self.steps[name]
        if before:
            self.measure(before)
        return step()

    def command(self, *arguments):
        return lambda: run_command(arguments, self.directory, redis_url=self.redis.url)

    def learn(self):
        warming = Recommender(Settings())  # So that no call is charged for loading kernels.
        warming.learn(self.frame.head(1000))
        warming.refit()
        warming.recommend(self.user)
        return seconds_of(lambda: self.recommender.learn(self.frame)), None

    def refit(self):
        return seconds_of(self.recommender.refit), None

    def import_elsewhere(self, file):
        with LocalRedis() as redis:
            return run_command(["import", file], self.directory, redis_url=redis.url)

    def produce(self):
        with LocalKafka() as kafka:
            arguments = ["produce", "log.csv"]
            return run_command(arguments, self.directory, kafka_bootstrap=kafka.bootstrap)

    def recommend(self):
        return seconds_of(lambda: self.recommender.recommend(self.user), CALLS), None

    def learn_one(self):
        rows = self.new.head(CALLS).to_dicts()
        return seconds_of(lambda: self.recommender.learn([rows.pop(0)]), len(rows)), None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path)
    parser.add_argument("--rows", type=int, help="take only the log's first rows")
    parser.add_argument("--only", help="rows that start with one of these, by commas")
    parser.add_argument("--skip", help="rows to leave out, likewise")
    options = parser.parse_args()
    frame = log_as_frame(options.log, options.rows)
    only = tuple((options.only or "").split(","))
    skip = tuple(options.skip.split(",")) if options.skip else ()
    with tempfile.TemporaryDirectory() as directory, LocalRedis() as redis:
        width = Width(frame, Path(directory), redis)
        print(f"{options.log.name}: {len(frame):,} events; `worker --file` takes {width.tenth:,}\n")
        print_header("what", "time", "peak memory")
        for name in width.steps:
            if name.startswith(only) and not name.startswith(skip):
                seconds, peak = width.measure(name)
                shown = f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.2f} ms"
                print_row(f"`{name}`", shown, f"{peak:,.0f} MB" if peak else "")


if __name__ == "__main__":
    main()
