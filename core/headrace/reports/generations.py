"""Generations in words: what each holds, how it passed the gate, and what needs attention."""

from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec

from headrace.reports.findings import Finding, State
from headrace.reports.table import Rows
from headrace.reports.words import counted, duration
from headrace.store.generations.manifest import Generation, Manifest, Pair, Verdict
from headrace.store.generations.refit_lock import RefitOutcome

OVERDUE_SECONDS = 36 * 3600
"""As in the alert HeadraceRefitOverdue."""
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
    manifest: Manifest, last: RefitOutcome | None, now: float, damaged: Mapping[int, str] = {}
) -> list[Finding]:
    """All that needs attention, the gravest first, or else one finding that all is well."""
    intact = [each for each in manifest.generations if each.number not in damaged]
    if not intact:
        detail = "Lists follow recent events only, and know nothing of long-term taste."
        advice = "Run `headrace refit`, and keep `headrace refit --nightly` running."
        headline = "No generation is intact" if damaged else "No generation yet"
        state: State = "trouble" if damaged else "warning"
        return [Finding("Model", state, headline, detail, advice), *_refit_failure(last, now)]
    served = intact[0]
    serving = f"Generation {served.number} is serving, made {duration(now - served.created)} ago."
    found = [*_concerns(manifest, served, serving, last, now), *_refit_failure(last, now, serving)]
    if skipped := _not_compared(served.gate):
        checks = f"There was too little data to check {' or '.join(skipped)}."
    else:
        checks = "It passed the checks that a refit must pass."
    return found or [Finding("Model", "good", f"Generation {served.number}", f"{serving} {checks}")]


def _not_compared(gate: Verdict) -> list[str]:
    """The lists that the gate should have compared with a rival's, and could not."""
    scores = gate.scores
    if scores.counted is None:  # There was no generation before it.
        return [] if scores.trending else ["for-you"]
    asked = {name: each for name, each in scores.placements.items() if each.events}
    return [name for name, each in {"for-you": scores, **asked}.items() if not each.current]


def _concerns(
    manifest: Manifest, served: Generation, serving: str, last: RefitOutcome | None, now: float
) -> Iterator[Finding]:
    if served.number != manifest.served:
        headline = f"Generation {manifest.served} is damaged"
        yield Finding("Model", "trouble", headline, serving, "Run `headrace refit` to replace it.")
    if faults := served.gate.faults:
        detail = f"{serving} It failed the checks, so its lists may be worse, but was forced."
        back = served is not manifest.generations[-1]
        mend = "run `headrace rollback`" if back else "mend the cause and run `headrace refit`"
        advice = f"Unless that was meant, {mend}."
        yield Finding("Model", "trouble", "Forced past the checks", detail, advice, faults)
    if served.gate.scores.trending and "for-you" in _not_compared(served.gate):
        detail = f"{serving} Too few events could be scored for both, so its lists may be worse."
        advice = "Look at some lists, and if they are worse, run `headrace rollback`."
        yield Finding("Model", "warning", "Not compared with the generation before", detail, advice)
    for change in manifest.changes[:1]:
        if change.kind == "rollback":
            detail = (
                f"Generation {change.replaced} was dropped {duration(now - change.time)} ago. "
                f"{serving}"
            )
            advice = (
                f"Mend what spoiled generation {change.replaced} before the next refit, which "
                "learns from the same events. Then run `headrace refit`."
            )
            yield Finding("Model", "warning", "Rolled back", detail, advice)
    # A refit that ran lately and failed, or was rolled back, has a finding of its own.
    if (idle := now - max(served.created, last.started if last else 0)) > OVERDUE_SECONDS:
        detail = f"{serving} It still learns from events, but a refit is due every night."
        advice = "Run `headrace refit`, and see why `headrace refit --nightly` is not running."
        yield Finding("Model", "warning", f"No refit for {duration(idle)}", detail, advice)


def _refit_failure(last: RefitOutcome | None, now: float, serving: str = "") -> Iterator[Finding]:
    if not last or last.succeeded:
        return
    began = f"{serving} The refit of {duration(now - last.started)} ago changed nothing".lstrip()
    if last.gate:
        advice = (
            "Look for a changed setting or bad data, such as a crawler, and run `headrace refit`. "
            "If the change was meant, run `headrace refit --force`."
        )
        detail = f"{began}, since its model failed the checks."
        headline = "The last refit was rejected"
        yield Finding("Model", "warning", headline, detail, advice, last.gate.faults)
    else:
        advice = "Mend the cause, which the refit's log tells more of, and run `headrace refit`."
        yield Finding(
            "Model", "warning", "The last refit failed", f"{began}: {last.error}.", advice
        )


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
