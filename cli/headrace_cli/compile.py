"""Compiles the kernels ahead of time, by putting a small shop through the real code.

numba compiles a kernel for the types that it is called with, so only real calls will do. A new
kernel that no exercise reaches needs one of its own, and a test in tests/deploy says so.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from headrace.data.catalog import Listing
from headrace.data.histories import RECENT
from headrace.engine import Engine
from headrace.settings import Settings
from headrace.settings.signals import CHOICES, NEURAL
from headrace.store.store import Store
from headrace.training.ann import nearest, recent_queries
from headrace.training.recipe import fit_until
from headrace.training.thinning import Thinner
from headrace.training.timeline import LocalTimeline
from headrace_batch.importing import import_file
from headrace_batch.refit import refit, rollback
from headrace_cli.demo.shop import catalogue, item_id, simulate, variants
from headrace_cli.demo.traffic import client_of
from headrace_cli.servers import LocalRedis
from headrace_stream.api import serve_in_background
from headrace_stream.worker.from_file import run_file
from headrace_stream.worker.warmup import warm_kernels

EVENTS = 6_000
"""Enough for a learned ranker, and for the gate to compare."""


def compile_kernels() -> None:
    with LocalRedis() as redis, tempfile.TemporaryDirectory() as folder:
        settings = Settings(redis_url=redis.url, api_port=0, metrics_port=0)
        with Store.open(settings) as store:
            _learn(store, settings, Path(folder))
            _as_for_a_large_site(store, settings)
            _serve(settings)
            _rate(store, settings, Path(folder))
            rollback(store, settings)
            list(store.histories.events())


def _learn(store: Store, settings: Settings, folder: Path) -> None:
    """An import, a first refit, a worker's batches, and a refit that has a rival."""
    log = simulate(EVENTS, users=300, end=time.time() - 60)
    refund = log.tail(1).with_columns(event=pl.lit("refund"))
    long_history = log.head(3 * RECENT).with_columns(user=pl.lit("regular"))
    past, present = folder / "past.parquet", folder / "present.csv"
    pl.concat([log.head(-1000), long_history]).write_parquet(past)
    pl.concat([log.tail(1000), long_history.tail(1), refund]).write_csv(present)
    store.catalog.write([*catalogue(), *variants(), Listing("new", "New tent")])
    import_file(store, past, settings)
    refit(store, settings, force=True)
    warm_kernels(Engine(settings), settings)
    run_file(present, settings)
    refit(store, settings, force=True)


def _rate(store: Store, settings: Settings, folder: Path) -> None:
    """The same loop with ratings and the challengers. The neural ones' kernel comes with theirs."""
    challengers = [name for name in CHOICES["challengers"] if name not in NEURAL]
    settings = settings.model_copy(update={"rating_scale": (1.0, 5.0), "challengers": challengers})
    log = simulate(EVENTS // 6, users=300, seed=1, end=time.time() - 60)
    log = log.with_columns(event=pl.lit("rating"), value=1 + pl.col("timestamp") % 5)
    past, present = folder / "rated.parquet", folder / "rating.parquet"
    log.head(-100).write_parquet(past)
    log.tail(100).write_parquet(present)
    import_file(store, past, settings)
    refit(store, settings, force=True)
    run_file(present, settings)
    with serve_in_background(settings) as url, client_of(url, settings) as client:
        client.recommend("shopper-0", explain=True)
        client.predict("shopper-0", [item_id(0)])


def _as_for_a_large_site(store: Store, settings: Settings) -> None:
    """A refit does this only for a large store or catalogue."""
    histories, names = store.histories.everything(time.time_ns() // 1000)
    Thinner(settings, histories, 1).held(histories)
    replay = LocalTimeline(Engine(settings), histories, names)
    fit_until(replay, len(replay))
    query, *_ = recent_queries(replay, np.random.default_rng(0))
    nearest(replay, query)
    nearest(replay, query, found=np.arange(10))


def _serve(settings: Settings) -> None:
    with serve_in_background(settings) as url, client_of(url, settings) as client:
        items = [item_id(0), "new"]
        client.send({"user": "visitor", "item": item} for item in items)
        client.link("visitor", "shopper-0")
        client.batch(["visitor", "regular", "nobody"], explain=True)
        client.rank(items, "regular")
        client.history("regular")
