"""What predicted ratings and each challenger add to the lists, and what they cost."""

import time
from pathlib import Path

import numpy as np

from bench.harness.logs import add_log, histories_of
from bench.harness.measure import best_of, timed
from bench.harness.tables import change, header, row
from headrace import Settings
from headrace.data.catalog import Catalog
from headrace.data.query import Query
from headrace.events.formats.catalog_files import read_listings
from headrace.training.recipe import fit_until
from headrace_batch.evaluation.evaluate import LEARNED_SHARE
from headrace_batch.evaluation.metrics import Bootstrap, ndcg, ranks_in
from headrace_batch.evaluation.protocol import cases_between, run_engine

K = 10
SAMPLES = 20_000
TIMED_LISTS = 5_000


def last_tenth(log, settings):
    return cases_between(log.replay(settings), LEARNED_SHARE, 1, SAMPLES)


def gains(log, settings, cases):
    """Each case's NDCG. Two refits a run keep this short."""
    halves = [slice(0, len(cases) // 2), slice(len(cases) // 2, len(cases))]
    return ndcg(ranks_in(run_engine(log, settings, cases, K, halves).lists, cases.answers), K)


def costs(log, settings):
    """CPU time of a refit without its gate, and of a list."""
    timeline, catalog = log.replay(settings), log.catalog if "fm" in settings.challengers else None
    _, refit = timed(fit_until, timeline, len(timeline), catalog, clock=time.process_time)
    users = np.arange(len(log.histories))[-TIMED_LISTS:]
    events, now = timeline.encoded.of_users(users), int(timeline.times[-1])
    _, (_, lists) = best_of(lambda: timeline.engine.rank(events, Query(K), now), 3)
    return f"{refit:.1f} s", f"{lists / len(users) * 1e6:.0f} µs"


def add_options(parser):
    add_log(parser)
    parser.add_argument("--challengers", default="", help="such as ease,bpr")
    parser.add_argument("--scale", help="of the log's ratings, such as 1-5")
    parser.add_argument("--catalog", type=Path, help="features for fm")


def run(given):
    usual = Settings(rating_scale=given.scale)
    log = histories_of(given.log)._replace(catalog=Catalog())
    if given.catalog:
        log.catalog.update(edit.onto(None) for edit in read_listings(given.catalog, usual)[0])
    variants = {"predicted rating": usual} if given.scale else {}
    for name in Settings(challengers=given.challengers).challengers:
        variants[name] = Settings(rating_scale=given.scale, challengers=[name])
    unrated = [name for name in usual.signals if name != "rating"]
    plain = Settings(rating_scale=given.scale, signals=unrated)

    cases = last_tenth(log, plain)
    without = gains(log, plain, cases)
    header("added", "NDCG", "change", "refit", "a list")
    row("nothing", f"{without.mean():.4f}", "", *costs(log, plain))
    for name, settings in variants.items():
        ours = gains(log, settings, cases)
        gain = Bootstrap(cases.users).mean((ours - without) / without.mean())
        row(name, f"{ours.mean():.4f}", change(gain), *costs(log, settings))
