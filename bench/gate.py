"""The gate on a real log: what it passes and what it rejects.

    python bench/gate.py LOG [--refits 20] [--trials 5]

Healthy: refits at successive cuts from 60% of LOG to its end, each judged against the last that
passed. At some of those cuts the same refit is then spoilt and judged again:

- its factors are shuffled among the items;
- each ranker that it fits gets noise in its weights, scaled until NDCG@10 falls by 10%. That true
  loss is measured on all of the refit's examples, two thirds of which the gate never scores. The
  gate sees only the spoilt refit.

Exits with 1 unless 95% of the healthy refits pass and every spoilt one is rejected.
"""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

from headrace.engine import Engine
from headrace.events.formats.files import read_events
from headrace.models.als.search import arrange
from headrace.ranking.ranker import Ranker
from headrace.settings.loading import load_settings
from headrace.store.users.memory import MemoryHistories
from headrace.training.examples import answer_ranks
from headrace.training.ranker import fit_ranker
from headrace.training.recipe import fit_until
from headrace.training.timeline import LocalTimeline
from headrace_batch.evaluation.metrics import ndcg
from headrace_batch.gate import candidate as trials
from headrace_batch.gate.candidate import Candidate, K
from headrace_batch.gate.incumbent import Incumbent
from headrace_batch.gate.rules import judge

FIRST_CUT, LOSS = 0.6, 0.1


def timed(work, *arguments):
    start = time.process_time()
    return work(*arguments), time.process_time() - start


def fit_and_try(histories, names, settings):
    """Gives the trial, the ranker's examples and the CPU seconds of the fit alone."""
    kept = []

    def keeping(*arguments):
        kept.extend(timed(fit_until, *arguments))
        return kept[0]

    with patch.object(trials, "fit_until", keeping):
        return Candidate.run(LocalTimeline(Engine(settings), histories, names)), *kept


def with_shuffled_factors(trial, incumbent, random):
    taste = trial.engine.taste
    shuffled = arrange(random.permutation(taste.factors), taste.diagonal)
    trial.engine.taste = shuffled
    verdict = judge(trial, incumbent)
    trial.engine.taste = taste
    return verdict


def with_noisy_rankers(trial, examples, incumbent, random):
    """Gives the verdict and the true loss of the ranker that would be promoted."""

    def fit_badly(*given):
        return spoil(fit_ranker(*given), examples, random)[0]

    ranker, loss = spoil(trial.engine.ranker, examples, random)
    with (
        patch.object(trials, "fit_ranker", fit_badly),
        patch.object(trial.engine, "ranker", ranker),
    ):
        return judge(Candidate.of(trial.replay, examples), incumbent), loss


def spoil(ranker, examples, random):
    """Bisects for the scale of noise that costs `LOSS`. Gives that ranker and its loss."""
    noise = [part * random.standard_normal(part.shape, np.float32) for part in ranker]
    healthy, low, high = ndcg(answer_ranks(ranker, examples), K).mean(), 0.0, 2.0
    for _ in range(9):
        scale = (low + high) / 2
        spoilt = Ranker(*(part + scale * by for part, by in zip(ranker, noise, strict=True)))
        loss = 1 - ndcg(answer_ranks(spoilt, examples), K).mean() / healthy
        low, high = (scale, high) if loss < LOSS else (low, scale)
    return spoilt, loss


def show(label, verdict):
    scores = verdict.scores
    change = scores.current.ours / scores.current.theirs - 1 if scores.current else np.nan
    print(
        f"{label:32} NDCG {change:+6.1%}  excess loss {scores.excess_loss:6.1%}  "
        + ("; ".join(verdict.faults + verdict.notes) or "passed"),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", type=Path)
    parser.add_argument("--refits", type=int, default=20)
    parser.add_argument("--trials", type=int, default=5)
    given = parser.parse_args()
    settings, random = load_settings(), np.random.default_rng(0)
    events = read_events(given.log, settings).events
    order = np.argsort(events.time, kind="stable")
    cuts = (np.linspace(FIRST_CUT, 1, given.refits + 1) * len(order)).astype(int)
    spoilt_at = np.linspace(given.refits, 0, given.trials, endpoint=False).astype(int)

    memory, incumbent = MemoryHistories(), None
    passed, caught_shuffles, caught_losses, losses, overheads = 0, 0, 0, [], []
    for number, part in enumerate(np.split(order, cuts)[:-1]):
        memory.append(events.take(part), time.time_ns() // 1000)
        histories, names = memory.everything()
        (trial, examples, fitting), trying = timed(fit_and_try, histories, names, settings)
        verdict, judging = timed(judge, trial, incumbent)
        show(f"healthy, {len(histories.item):,} events", verdict)
        if number:
            passed += not verdict.faults
            overheads.append((trying + judging) / fitting - 1)
        if number in spoilt_at:
            shuffled = with_shuffled_factors(trial, incumbent, random)
            show("  shuffled factors", shuffled)
            caught_shuffles += any("do not fit" in fault for fault in shuffled.faults)
            noisy, loss = with_noisy_rankers(trial, examples, incumbent, random)
            show(f"  true loss {loss:.1%}", noisy)
            caught_losses += bool(noisy.faults)
            losses.append(loss)
        if not verdict.faults:
            newest = int(histories.time.max())
            incumbent = Incumbent(trial.engine, len(histories.item), newest, trial.record())

    print(f"healthy refits passed: {passed} of {given.refits}")
    print(f"shuffled factors rejected by their loss: {caught_shuffles} of {len(losses)}")
    span = f"{min(losses):.1%} to {max(losses):.1%}"
    print(f"NDCG losses of {span} rejected: {caught_losses} of {len(losses)}")
    print(f"CPU that the gate adds to the fit, median: {np.median(overheads):.0%}")
    met = passed >= 0.95 * given.refits and caught_shuffles == caught_losses == len(losses)
    raise SystemExit(0 if met else 1)


if __name__ == "__main__":
    main()
