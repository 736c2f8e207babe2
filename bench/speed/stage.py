"""What the rows share. Each part is set up once, when a row first asks for it."""

import time
from contextlib import ExitStack
from functools import cached_property

import numpy as np
import polars as pl
import redis
from scipy.sparse import csr_matrix

from bench.harness import commands, release
from bench.harness.logs import frame_of
from headrace.settings import Settings
from headrace_cli.servers import LocalRedis

DEFAULTS = Settings()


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


class Version:
    """One version of Headrace, with a store that it made itself."""

    def __init__(self, stage, code=()):
        self.code = code
        self.redis = stage.enter_context(SavedRedis())
        """Saved after an import of the old events and a refit."""
        settings, file = Settings(redis_url=self.redis.url), stage.directory / "old.parquet"
        stage.old.write_parquet(file)
        commands.run(settings, "import", file, code=code)
        self.refit_seconds = commands.run(settings, "refit", code=code).seconds
        self.redis.save()
        self.kafka_rates = []


class Stage(ExitStack):
    def __init__(self, log, directory, options):
        super().__init__()
        self.log, self.directory, self.options = log, directory, options

    @cached_property
    def events(self):
        """The log in time order, moved by whole seconds so that it ends now."""
        frame = frame_of(self.log).drop("value")
        shift = (int(time.time()) - frame["timestamp"].max() // 1000 - 1) * 1000
        return frame.with_columns(pl.col("timestamp") + shift)

    @cached_property
    def old(self):
        return self.events[: len(self.events) * 9 // 10]

    @cached_property
    def new(self):
        return self.events[len(self.old) :]

    @cached_property
    def ours(self):
        return Version(self)

    @property
    def has_release(self):
        return self.options.peers and self.options.release

    @cached_property
    def release(self):
        return Version(self, release.folders()) if self.has_release else None

    @property
    def redis(self):
        return self.ours.redis

    @cached_property
    def kafka(self):
        return self.enter_context(commands.kafka())

    def new_topic(self):
        return commands.new_topic(self.kafka, DEFAULTS.kafka_partitions)


def numbered(ids):
    """The distinct ids, and each id's position among them."""
    distinct = ids.unique(maintain_order=True)
    return distinct.to_list(), ids.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).to_numpy()


def ones_at(users, items, shape=None):
    matrix = csr_matrix((np.ones(len(users), np.float32), (users, items)), shape)
    matrix.data[:] = 1
    return matrix
