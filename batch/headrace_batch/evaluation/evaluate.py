"""From a log to every figure of the report."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from multiprocessing.pool import ThreadPool

import numpy as np

from headrace.arrays import Doubles, Ints
from headrace.models import MODELS
from headrace.settings.model import ModelSettings
from headrace.training.cases import Cases
from headrace.training.timeline import LocalTimeline
from headrace_batch.evaluation import metrics, protocol
from headrace_batch.evaluation.baselines import Baselines
from headrace_batch.evaluation.metrics import MISSED, Bootstrap
from headrace_batch.evaluation.models import run_models
from headrace_batch.evaluation.protocol import Log, Run, Track
from headrace_batch.evaluation.ratings import rating_errors
from headrace_batch.evaluation.results import HEADRACE, Evaluation, PlacementResult, Scores
from headrace_batch.evaluation.splits import split

LEARNED_SHARE = 0.9
RECALL_DEPTH = 5
_NO_RATINGS = (
    "the log has no ratings before the first refit; if its values are stars, set rating_scale"
)


def evaluate(
    log: Log,
    settings: ModelSettings,
    k: int = 10,
    samples: int = 10_000,
    track: Track = protocol.silently,
    models: Sequence[str] = (),
) -> Evaluation:
    """`models` are names from `MODELS`."""
    timeline = log.replay(settings)
    cases = protocol.cases_between(timeline, LEARNED_SHARE, 1, samples)
    periods = protocol.between_refits(timeline, cases)
    refits = [int(cases.instants[period.start]) for period in periods]
    shop = protocol.placement_cases(timeline, refits[0], samples)
    baselines, placements = Baselines(timeline, k, refits), {"for-you": cases, **shop}
    with ThreadPool(1) as thread:  # Unlike an executor, it does not hold up an interrupt.
        jobs = {
            name: thread.apply_async(baselines.runs, (placements[name], name))
            for name in placements
        }
        for job in track("Baselines", list(jobs.values())) if models else ():
            job.wait()  # The times of fits are compared, so nothing may run beside them.
        steps = track("Headrace, refitting and ranking", periods)
        engine = protocol.run_placements(log, settings, placements, k, steps)
        found = {name: jobs[name].get() for name in track("Baselines", list(jobs))}
    tuned = found["for-you"]
    runs = {HEADRACE: engine["for-you"]} | tuned

    rated = timeline.has_ratings(timeline.time_at(refits[0]))
    usable = [name for name in models if rated or not MODELS[name].needs_ratings]
    others = dict(run_models(log, timeline, cases, k, periods, usable, track))
    errors = rating_errors(log, settings, refits, samples, usable, track) if rated else None

    gains = {name: metrics.gains(run.lists, cases.answers) for name, run in (runs | others).items()}
    best = max(tuned, key=lambda name: gains[name].mean())
    bootstrap, wanted, bits = Bootstrap(cases.users), next_items(timeline, cases), _rarity(timeline)
    times = timeline.times[cases.positions]
    dates = times[times < log.undated_from]
    return Evaluation(
        k=k,
        events=len(timeline),
        users=len(np.unique(timeline.users_at(slice(None)))),
        items=len(bits),
        cases=len(cases),
        case_users=bootstrap.users,
        first_case=_date(dates[0]) if len(dates) else None,
        last_case=_date(dates[-1]) if len(dates) else None,
        refits=len(periods),
        contenders={name: score(run, wanted, bits, bootstrap) for name, run in runs.items()},
        best_baseline=best,
        lift=bootstrap.lift(gains[HEADRACE], gains[best]),
        splits=split(timeline, log, cases, {name: gains[name] for name in runs}),
        settings=settings.model_dump(mode="json", include=set(ModelSettings.model_fields)),
        models={name: score(run, wanted, bits, bootstrap) for name, run in others.items()},
        skipped={name: _NO_RATINGS for name in models if name not in usable},
        against_headrace={
            name: bootstrap.lift(gains[name], gains[HEADRACE]) for name in tuned | others
        },
        ratings=errors,
        placements={name: _beside_best(shop[name], engine[name], found[name]) for name in shop},
    )


def _beside_best(cases: Cases, run: Run, baselines: dict[str, Run]) -> PlacementResult:
    gains = {name: metrics.gains(each.lists, cases.answers) for name, each in baselines.items()}
    best = max(gains, key=lambda name: gains[name].mean())
    ours, theirs = metrics.gains(run.lists, cases.answers), gains[best]
    bootstrap = Bootstrap(cases.users)
    against = best, bootstrap.mean(theirs), baselines[best].settings, bootstrap.lift(ours, theirs)
    return PlacementResult(len(cases), bootstrap.users, bootstrap.mean(ours), *against)


def score(run: Run, wanted: Ints, bits: Doubles, bootstrap: Bootstrap) -> Scores:
    """`wanted` is from `next_items`, and `bits` has each item's novelty."""
    ranks, k = metrics.ranks_in(run.lists, wanted[:, 0]), run.lists.shape[1]
    listed = run.lists != MISSED
    return Scores(
        ndcg=bootstrap.mean(metrics.ndcg(ranks, k)),
        recall=bootstrap.mean(metrics.recall(run.lists, wanted)),
        mrr=bootstrap.mean(metrics.reciprocal_rank(ranks)),
        hit_rate=bootstrap.mean(ranks != MISSED),
        novelty=bootstrap.ratio((bits[run.lists] * listed).sum(axis=1), listed.sum(axis=1)),
        cold_start=bootstrap.mean(run.cold),
        coverage=len(np.unique(run.lists[listed])) / len(bits),
        hit_rates=(np.bincount(ranks[ranks != MISSED], minlength=k).cumsum() / len(ranks)).tolist(),
        settings=run.settings,
        fit_seconds=run.fit_seconds,
    )


def next_items(timeline: LocalTimeline, cases: Cases) -> Ints:
    """By case: its item, then the other items of the user's next few predictable events."""
    events = np.sort(timeline.order[timeline.predictable()])
    places = events.searchsorted(timeline.order[cases.positions])[:, None] + np.arange(RECALL_DEPTH)
    own = places < events.searchsorted(timeline.histories.offsets[cases.users + 1])[:, None]
    rows = timeline.encoded.row[events.take(places, mode="clip")]
    repeated = np.tril(rows[:, :, None] == rows[:, None, :], -1).any(axis=2)
    return np.where(own & ~repeated, rows, MISSED).astype(np.int32)


def _rarity(timeline: LocalTimeline) -> Doubles:
    """By item row: -log2 of its share of the log's events. One that nobody liked counts once."""
    counts = np.bincount(timeline.encoded.row[timeline.order], minlength=len(timeline.engine.items))
    return np.asarray(np.log2(len(timeline) / counts.clip(1)))


def _date(microseconds: int) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(microseconds))
    return moment.isoformat(timespec="seconds")
