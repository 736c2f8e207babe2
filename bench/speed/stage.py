"""What the rows share. Each part is set up once, when a row first asks for it."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import cached_property
from itertools import count

import numpy as np
import polars as pl
import redis
from scipy.sparse import csr_matrix

from headrace.events.formats.files import read_events
from headrace.settings import Settings
from headrace.settings.loading import as_environment, load_settings
from headrace_cli.servers import LocalKafka, LocalRedis

DEFAULTS = Settings()
COMMAND = [sys.executable, "-m", "headrace_cli"]


class SavedRedis(LocalRedis):
    """A Redis that can go back to the moment of `save`."""

    def client(self):
        return redis.Redis.from_url(self.url)

    def save(self):
        with self.client() as client:
            client.save()

    def restore(self):
        self.kill()
        self.start()


class Stage(ExitStack):
    def __init__(self, log, directory, options):
        super().__init__()
        self.log, self.directory, self.options = log, directory, options
        self.log_settings = load_settings()
        """These say only how to read the log. Everything timed has the default settings."""
        self._topics = count()

    @cached_property
    def events(self):
        """The log in time order, moved by whole seconds so that it ends now."""
        file = read_events(self.log, self.log_settings)
        frame = pl.concat(_frame(events) for events, _ in file.chunks(1_000_000))
        shift = (int(time.time()) - frame["timestamp"].max() // 1000 - 1) * 1000
        return frame.with_columns(pl.col("timestamp") + shift)

    @cached_property
    def old(self):
        return self.events[: len(self.events) * 9 // 10]

    @cached_property
    def new(self):
        return self.events[len(self.old) :]

    @cached_property
    def redis(self):
        """Headrace's Redis, saved after an import of the old events and a refit."""
        server = self.enter_context(SavedRedis())
        settings, file = Settings(redis_url=server.url), self.directory / "old.parquet"
        self.old.write_parquet(file)
        self.run(settings, "import", file)
        self.refit_seconds = self.run(settings, "refit")
        server.save()
        return server

    @cached_property
    def kafka(self):
        return self.enter_context(LocalKafka())

    def new_topic(self):
        name = f"clicks-{next(self._topics)}"
        self.kafka.create_topic(name, partitions=DEFAULTS.kafka_partitions)
        return name

    def start(self, settings, *arguments):
        """A real command, in a directory where no headrace.toml can reach it."""
        outside = {name: text for name, text in os.environ.items() if "HEADRACE_" not in name}
        with (self.directory / "commands.log").open("ab") as output:
            process = subprocess.Popen(
                [*COMMAND, *arguments],
                cwd=self.directory,
                env=outside | as_environment(settings),
                stdout=output,
                stderr=output,
            )
        self.callback(process.kill)
        return process

    def run(self, settings, *arguments):
        """Gives the command's seconds, its start included."""
        start = time.perf_counter()
        process = self.start(settings, *arguments)
        process.wait()
        self.check(process)
        return time.perf_counter() - start

    def check(self, process):
        if process.poll():
            output = (self.directory / "commands.log").read_text()[-3000:]
            raise SystemExit(f"{output}\nheadrace {process.args[len(COMMAND)]} failed.")


def _frame(events):
    names = pl.Series(list(events.names), dtype=pl.UInt64), list(events.names.values())
    return pl.DataFrame(
        {
            "user": pl.Series(events.users)[events.user],
            "item": pl.Series(events.item).replace_strict(*names),
            "timestamp": events.time // 1000,
            "event": pl.Series(events.kind).replace_strict(*names),
        }
    )


def numbered(ids):
    """The distinct ids, and each id's position among them."""
    distinct = ids.unique(maintain_order=True)
    return distinct.to_list(), ids.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).to_numpy()


def ones_at(users, items, shape=None):
    matrix = csr_matrix((np.ones(len(users), np.float32), (users, items)), shape)
    matrix.data[:] = 1
    return matrix
