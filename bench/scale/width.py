"""The time and peak memory of each command on one log.

Each is a new process on a local Redis and Kafka, so its start is included. So is the compiling of
any kernel that was not used before: run `headrace compile` first.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.harness import commands
from bench.harness.logs import add_log, frame_of
from bench.harness.tables import header, row
from headrace import Settings
from headrace_cli.servers import LocalRedis


def steps(frame, folder):
    """In an order in which each finds what it needs."""
    log, user = folder / "log.csv", frame["user"][-1]
    (frame if frame["value"].count() else frame.drop("value")).write_csv(log)
    middle = datetime.fromtimestamp(frame["timestamp"].median() // 1000, UTC)
    day = "--since", middle.isoformat(), "--until", (middle + timedelta(1)).isoformat()
    return [
        ("import", log),
        ("refit",),
        ("evaluate", log),
        ("export",),
        ("recommend", "--", user),
        ("status",),
        ("backup", folder / "backup"),
        ("backfill", "--all", "--rate", "1000000"),
        ("purge", *day),
        ("forget", "--", user),
    ]


def show(settings, name, *arguments):
    seconds, megabytes = commands.run(settings, name, *arguments)
    row(f"`{name}`", f"{seconds:.1f}", f"{megabytes:,.0f} MB")


def add_options(parser):
    add_log(parser)


def run(given):
    header("command", "seconds", "peak memory")
    with TemporaryDirectory() as folder:
        with LocalRedis() as redis:
            for step in steps(frame_of(given.log), Path(folder)):
                show(Settings(redis_url=redis.url), *step)
        with commands.kafka() as broker:
            topic = commands.new_topic(broker, Settings().kafka_partitions)
            show(Settings(**topic), "produce", Path(folder, "log.csv"))
