"""What predicted ratings and challengers add to the lists, as rows for docs/benchmarks.md.

python bench/signals.py LOG --challengers ease,bpr         # each as one more signal
python bench/signals.py LOG --scale 1-5 --challengers fm   # the same, and the ratings' own rows
"""

import argparse
import time
from pathlib import Path

import numpy as np

from headrace import Settings
from headrace.data.catalog import Catalog
from headrace.data.profile import EncodedHistories
from headrace.events.formats.catalog_files import read_listings
from headrace.events.formats.files import read_events
from headrace.signals.rating import predict, resized
from headrace.store.users.memory import MemoryHistories
from headrace.training.cases import Cases
from headrace.training.recipe import ExtrasRecipe, fit_until
from headrace_batch.evaluation.evaluate import LEARNED_SHARE
from headrace_batch.evaluation.metrics import Bootstrap, ndcg, ranks_in
from headrace_batch.evaluation.protocol import Log, between_refits, cases_between, run_engine

K = 10
SAMPLES = 20_000
TIMED_LISTS = 5_000


def gains(log: Log, settings: Settings, cases: Cases) -> np.ndarray:
    """Each case's NDCG. Two refits a run keep this short."""
    halves = [slice(0, len(cases) // 2), slice(len(cases) // 2, len(cases))]
    return ndcg(ranks_in(run_engine(log, settings, cases, K, halves).lists, cases.answers), K)


def costs(log: Log, settings: Settings) -> list[str]:
    """CPU time of a refit without its gate, and of a list."""
    replay, started = log.replay(settings), time.process_time()
    fit_until(replay, len(replay), log.catalog if "fm" in settings.challengers else None)
    refit, offsets, lists = time.process_time() - started, log.histories.offsets, []
    offsets = offsets[-TIMED_LISTS:]
    for _ in range(3):
        started = time.process_time()
        replay.engine.rank(replay.encoded, offsets, K, int(replay.times[-1]))
        lists.append((time.process_time() - started) / (len(offsets) - 1))
    return [f"{refit:.1f} s", f"{min(lists) * 1e6:.0f} µs"]


def print_lists(log: Log, plain: Settings, variants: dict[str, Settings]) -> None:
    cases = cases_between(log.replay(plain), LEARNED_SHARE, 1, SAMPLES)
    without = gains(log, plain, cases)
    print_row("nothing", f"{without.mean():.4f}", "", *costs(log, plain))
    for name, settings in variants.items():
        ours = gains(log, settings, cases)
        gain = Bootstrap(cases.users).mean((ours - without) / without.mean())
        change = f"{gain.value:+.1%} ({gain.low:+.1%} to {gain.high:+.1%})"
        print_row(name, f"{ours.mean():.4f}", change, *costs(log, settings))


def print_errors(log: Log, settings: Settings, one_refit: bool) -> None:
    """The RMSE of the last tenth's ratings, each predicted from strictly earlier events."""
    replay = log.replay(settings)
    cases = cases_between(replay, LEARNED_SHARE, 1, len(replay))
    starts = [cases.instants[period.start] for period in between_refits(replay, cases)]
    starts = starts[:1] if one_refit else starts
    engine, past, offsets = replay.engine, replay.encoded, log.histories.offsets
    recipe, errors = ExtrasRecipe(replay, len(replay), None), []
    events = np.flatnonzero(~np.isnan(past.rating) & (past.time >= replay.time_at(starts[0])))
    learned, refits = 0, [replay.time_at(start) for start in starts]
    for event in events[np.argsort(past.time[events], kind="stable")]:
        now = int(past.time[event])
        while refits and refits[0] <= now:
            engine.use_extras(recipe.before(starts.pop(0)))
            learned, frozen = refits.pop(0), resized(engine.signals.rating.model, len(engine.items))
        engine.learn_ratings(replay.rating_updates(learned, now))
        learned, start = now, offsets[offsets.searchsorted(event, "right") - 1]
        own = slice(start, start + past.time[start:event].searchsorted(now))
        earlier, item = (
            EncodedHistories._make(column[own] for column in past),
            past.row[event : event + 1],
        )
        guesses = [
            predict(model, earlier, item)[0] for model in (frozen, engine.signals.rating.model)
        ]
        errors.append(np.array(guesses) - past.rating[event])
    rmse = np.sqrt(np.square(errors, dtype=float).mean(0))
    label = "one refit" if one_refit else "a refit every tenth"
    print_row(label, *(f"{each:.4f}" for each in rmse), f"{rmse[1] / rmse[0] - 1:+.1%}")


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--scale")
    parser.add_argument("--catalog", type=Path, help="features for fm")
    parser.add_argument("--challengers", default="")
    arguments = parser.parse_args()
    asked = Settings(rating_scale=arguments.scale, challengers=arguments.challengers)
    usual, histories = Settings(rating_scale=asked.rating_scale), MemoryHistories()
    histories.append(read_events(arguments.log, usual).events, time.time_ns() // 1000)
    log = Log(*histories.everything(), Catalog())
    if arguments.catalog:
        log.catalog.update(edit.onto(None) for edit in read_listings(arguments.catalog, usual)[0])
    variants = {
        name: usual.model_copy(update={"challengers": [name]}) for name in asked.challengers
    }
    if usual.rating_scale:
        for one_refit in (False, True):
            print_errors(log, usual, one_refit)
        variants = {"predicted rating": usual} | variants
    signals = [name for name in usual.signals if name != "rating"]
    print_lists(log, usual.model_copy(update={"signals": signals}), variants)


if __name__ == "__main__":
    main()
