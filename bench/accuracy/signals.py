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
from headrace.events.catalogs.files import read_listings
from headrace.models import WITH_FEATURES
from headrace.training.recipe import fit_until
from headrace_batch.evaluation.baselines import trending
from headrace_batch.evaluation.evaluate import LEARNED_SHARE
from headrace_batch.evaluation.metrics import Bootstrap, ndcg, ranks_in
from headrace_batch.evaluation.models import run_models
from headrace_batch.evaluation.protocol import cases_between, run_engine, silently

K = 10
SAMPLES = 20_000
TIMED_LISTS = 5_000


def last_tenth(log, settings):
    return cases_between(log.replay(settings), LEARNED_SHARE, 1, SAMPLES)


def halves(cases):
    """Two refits a run keep this short."""
    return [slice(0, len(cases) // 2), slice(len(cases) // 2, len(cases))]


def gains_of(lists, cases):
    """Each case's NDCG."""
    return ndcg(ranks_in(lists, cases.answers), K)


def gains(log, settings, cases):
    return gains_of(run_engine(log, settings, cases, K, halves(cases)).lists, cases)


def compared(ours, theirs, cases):
    gain = Bootstrap(cases.users).mean((ours - theirs) / theirs.mean())
    return f"{ours.mean():.4f}", change(gain)


def alone(log, settings, cases, names):
    timeline = log.replay(settings)
    popular = gains_of(trending(timeline, cases, K, np.inf), cases)
    header("model", "NDCG", "change", "a fit")
    row("popularity", f"{popular.mean():.4f}", "", "")
    for name, ran in run_models(log, timeline, cases, K, halves(cases), names, silently):
        row(name, *compared(gains_of(ran.lists, cases), popular, cases), f"{ran.fit_seconds:.0f} s")


def costs(log, settings):
    """CPU time of a refit without its gate, and of a list."""
    timeline = log.replay(settings)
    catalog = log.catalog if {*WITH_FEATURES} & {*settings.challengers} else None
    _, refit = timed(fit_until, timeline, len(timeline), catalog, clock=time.process_time)
    users = np.arange(len(log.histories))[-TIMED_LISTS:]
    events, now = timeline.encoded.of_users(users), int(timeline.times[-1])
    _, (_, lists) = best_of(lambda: timeline.engine.rank(events, Query(K), now), 3)
    return f"{refit:.1f} s", f"{lists / len(users) * 1e6:.0f} µs"


def add_options(parser):
    add_log(parser)
    parser.add_argument("--challengers", default="", help="such as ease,bpr")
    parser.add_argument("--scale", help="of the log's ratings, such as 1-5")
    parser.add_argument("--catalog", type=Path, help="features for fm and two-tower")
    parser.add_argument("--alone", action="store_true", help="each by itself, against popularity")


def run(given):
    usual = Settings(rating_scale=given.scale)
    log = histories_of(given.log)._replace(catalog=Catalog())
    if given.catalog:
        log.catalog.update(edit.onto(None) for edit in read_listings(given.catalog, usual)[0])
    rated = Settings(rating_scale=given.scale, signals=[*usual.signals, "rating"])
    variants = {"predicted rating": rated} if given.scale else {}
    names = Settings(challengers=given.challengers).challengers
    for name in names:
        variants[name] = Settings(rating_scale=given.scale, challengers=[name])

    cases = last_tenth(log, usual)
    if given.alone:
        alone(log, usual, cases, names)
        return
    without = gains(log, usual, cases)
    header("added", "NDCG", "change", "refit", "a list")
    row("nothing", f"{without.mean():.4f}", "", *costs(log, usual))
    for name, settings in variants.items():
        row(name, *compared(gains(log, settings, cases), without, cases), *costs(log, settings))
