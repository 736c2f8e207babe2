"""Generations in words: what each holds, how it passed the gate, and what needs attention."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from headrace.reports.findings import Finding, State
from headrace.reports.table import Rows
from headrace.reports.words import counted, duration
from headrace.store.generations.manifest import Generation, Manifest, Pair, Verdict
from headrace.store.generations.refit_lock import RefitOutcome, Refits
from headrace.store.workers import Process

OVERDUE_SECONDS = 36 * 3600
"""As in the alert HeadraceRefitOverdue."""
LOADING_SECONDS = 120
"""How long a process may take to load a generation that was just promoted."""
_CURRENT = "the current generation"


class Judgement(msgspec.Struct, frozen=True):
    """A refit beside a rival, on the same events."""

    placement: str
    rival: Literal["the generation before", "trending"]
    verdict: Literal["better", "worse", "no clear difference"]
    change: float | None
    """Its NDCG@10 over the rival's, less 1. None if the rival scored nothing."""
    events: int


def judgements(gate: Verdict) -> Iterator[Judgement]:
    for placement, scores in gate.scores.by_placement().items():
        trending = gate.scores.trending if scores is gate.scores else None
        for found in filter(None, (scores.current, trending)):
            yield Judgement(
                placement,
                "trending" if found is trending else "the generation before",
                "better" if found.low > 0 else "worse" if found.high < 0 else "no clear difference",
                found.ours / found.theirs - 1 if found.theirs else None,
                found.events,
            )


def model_findings(
    refits: Refits, manifest: Manifest, damaged: list[int], processes: list[Process], now: float
) -> list[Finding]:
    """One on the model that answers, and one on the refit that is running or ran last."""
    last, step = refits.last_outcome(), "Run `headrace refit`."
    if refits.running():
        step = "Wait for the refit that is running."
        detail = "Its model will be served only if it passes the checks."
        found = [Finding("Refit", "unknown", "Running now", detail)]
    elif last and not last.succeeded:
        found = [_refit_failure(last, now)]
        step = "Follow the step under Refit, since the last one made no model."
    else:
        newest = manifest.generations[:1] if last and last.generation == manifest.served else ()
        found = [_refit_success(each) for each in newest if not each.gate.faults]
    intact = [each for each in manifest.generations if each.number not in damaged]
    if not manifest.generations:
        detail = "The store has events, but no model has been fitted to them."
        return [Finding("Model", "warning", "No generation yet", detail, step), *found]
    answering = {each.generation for each in processes if each.generation is not None}
    serving = _serving(manifest, answering, now)
    if manifest.served in damaged:
        fallback = f"generation {intact[0].number}" if intact else "no model"
        detail = f"{serving} A process that starts now gets {fallback}."
        headline = f"Generation {manifest.served} is damaged"
        return [Finding("Model", "trouble", headline, detail, step), *found]
    served = intact[0]
    state: State = "good" if answering == {served.number} else "unknown"
    concerns = _concerns(manifest, answering, serving, step, last, refits.last_import(), now)
    return [next(concerns, Finding("Model", state, f"Generation {served.number}", serving)), *found]


def _serving(manifest: Manifest, answering: set[int], now: float) -> str:
    """What the running processes say, whatever was promoted."""
    served = manifest.generations[0]
    if answering == {served.number}:
        return f"Generation {served.number} is serving, made {duration(now - served.created)} ago."
    if not answering:
        return "No API server or worker is running, so nothing serves it."
    names = (f"generation {number}" if number else "no model" for number in sorted(answering))
    return f"Running processes answer with {' and '.join(names)}."


def _not_compared(gate: Verdict) -> list[str]:
    """The lists that the gate should have compared with a rival's, and could not."""
    scores = gate.scores
    if scores.counted is None:  # There was no generation before it.
        return [] if scores.trending else ["for-you"]
    asked = {name: each for name, each in scores.placements.items() if each.events}
    return [name for name, each in {"for-you": scores, **asked}.items() if not each.current]


def _concerns(
    manifest: Manifest,
    answering: set[int],
    serving: str,
    refit_step: str,
    last: RefitOutcome | None,
    imported: int,
    now: float,
) -> Iterator[Finding]:
    """About an intact model, the gravest first."""
    served, change = manifest.generations[0], next(iter(manifest.changes), None)
    since = now - (change.time if change else served.created)
    if answering - {served.number} and since > LOADING_SECONDS:
        advice = "Restart the process whose `headrace_generation` metric differs."
        headline = f"Generation {served.number} is not loaded"
        yield Finding("Model", "trouble", headline, serving, advice)
    if faults := served.gate.faults:
        detail = f"{serving} It failed the checks, so its lists may be worse, but was forced."
        back = len(manifest.generations) > 1
        mend = "run `headrace rollback`" if back else "mend the cause and run `headrace refit`"
        advice = f"Unless that was meant, {mend}."
        yield Finding("Model", "trouble", "Forced past the checks", detail, advice, faults)
    if change and change.kind == "rollback":
        detail = f"Generation {change.replaced} was dropped {duration(since)} ago. {serving}"
        advice = (
            f"Mend what spoiled generation {change.replaced} before the next refit, which "
            "learns from the same events. Then run `headrace refit`."
        )
        yield Finding("Model", "warning", "Rolled back", detail, advice)
    if imported > served.cut:
        detail = f"{serving} Events were imported since, and only a refit learns from those."
        yield Finding("Model", "warning", "Older than the last import", detail, refit_step)
    # A refit that ran lately and failed has a finding of its own.
    if (idle := now - max(served.created, last.started if last else 0)) > OVERDUE_SECONDS:
        detail = (
            f"{serving} It still learns from events, but a refit is due every night, as "
            "`headrace refit --nightly` does it."
        )
        yield Finding("Model", "warning", f"No refit for {duration(idle)}", detail, refit_step)


def _refit_success(made: Generation) -> Finding:
    skipped, began = _not_compared(made.gate), f"It made generation {made.number}."
    if made.gate.scores.trending and "for-you" in skipped:
        detail = (
            f"{began} Too few events could be scored for both it and the generation before, so "
            "its lists may be worse."
        )
        advice = "Look at some lists, and if they are worse, run `headrace rollback`."
        return Finding("Refit", "warning", "Could not be judged", detail, advice)
    checks = "It passed the checks that a refit must pass."
    if skipped:
        checks = f"There was too little data to check {' or '.join(skipped)}."
    if "for-you" in skipped:
        return Finding("Refit", "unknown", "Could not be judged", f"{began} {checks}")
    first = next(judgements(made.gate))
    words = {"better": "Better than", "worse": "Worse than"}.get(first.verdict, "About as good as")
    return Finding("Refit", "good", f"{words} {first.rival}", f"{began} {checks}")


def _refit_failure(last: RefitOutcome, now: float) -> Finding:
    began = f"The refit of {duration(now - last.started)} ago changed nothing"
    if last.gate:
        advice = (
            "Look for a changed setting or bad data, such as a crawler, and run `headrace refit`. "
            "If the change was meant, add `--force`."
        )
        detail = f"{began}, since its model failed the checks."
        headline = "The last refit was rejected"
        return Finding("Refit", "warning", headline, detail, advice, last.gate.faults)
    advice = "Mend that cause, and run `headrace refit`."
    return Finding("Refit", "warning", "The last refit failed", f"{began}: {last.error}.", advice)


def ratings_row(generation: Generation) -> tuple[str, str]:
    if not generation.rating_scale:
        return "  Ratings", "none (they are events of type rating, or values under rating_scale)"
    low, high = generation.rating_scale
    rule = rating_rule(generation.settings.get("rating_scale"))
    return "  Ratings", f"{generation.ratings:,}, predicted from {low:g} to {high:g}; {rule}"


def rating_rule(scale: tuple[float, float] | None) -> str:
    if not scale:
        return "with no rating_scale, a low one is a like too"
    return f"one below {sum(scale) / 2:g} is a dislike"


def describe(generation: Generation) -> str:
    counts = {"event": generation.events, "user": generation.users, "item": generation.items}
    sizes = ", ".join(counted(count, thing) for thing, count in counts.items())
    return f"generation {generation.number}: {sizes}"


def gate_rows(verdict: Verdict) -> Rows:
    scores = verdict.scores
    compared = [(name, _CURRENT, each.current) for name, each in scores.by_placement().items()]
    for placement, baseline, found in [("for-you", "trending", scores.trending), *compared]:
        if found:
            yield (
                f"  {placement}",
                f"NDCG@10 {found.ours:.4f} against {found.theirs:.4f} for {baseline}, on "
                f"{found.events:,} events (95% interval of the difference: {found.low:+.4f} to "
                f"{found.high:+.4f})",
            )
    if scores.coverage:
        yield "  Items listed", _beside_current(scores.coverage, ",.0f")
    yield "  Longest factor", _beside_current(scores.longest_norm, ".2f")
    yield "  Excess ALS loss", f"{scores.excess_loss:.1%}"
    yield from (("  Fault", fault) for fault in verdict.faults)
    yield from (("  Note", note) for note in verdict.notes)


def _beside_current(pair: Pair, form: str) -> str:
    if pair.current is None:
        return f"{pair.ours:{form}}"
    return f"{pair.ours:{form}} against {pair.current:{form}} for {_CURRENT}"
