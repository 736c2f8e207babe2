"""Wording that several commands share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING

from rich.filesize import decimal

from headrace_cli.outcome_rows import outcome_rows
from headrace_cli.terminal import counted, say, utc_time, warn

if TYPE_CHECKING:
    from headrace.events.batch import RejectedRow, Skips
    from headrace.reports.status import Status
    from headrace.settings.model import ModelSettings
    from headrace.store.generations.manifest import Generation, Pair, Verdict
    from headrace_batch.importing import RatingCounts

REFUSALS_SHOWN = 5
TYPES_SHOWN = 10
_CURRENT = "the current generation"
_WITHOUT = {"timestamp": "no times, so rows are dated now", "event": "no types, so rows are clicks"}


def tell_of_columns(
    path: Path,
    columns: Mapping[str, Sequence[str]],
    outsized: Mapping[str, int],
    warnings: Sequence[str],
) -> None:
    read = [f"{field} from {', '.join(names)}" for field, names in columns.items()]
    if "user" in columns:
        read += [lack for field, lack in _WITHOUT.items() if field not in columns]
    if read:
        say(f"{path}: {'; '.join(read)}")
    for warning in warnings:
        warn(f"{path} {warning}")
    for user, count in outsized.items():
        warn(
            f"{path}: the user {user!r} has {counted(count, 'event')}, an outsized share. If that "
            f"is not one person, remove them with: headrace purge --user={quote(user)}"
        )


def tell_of_ratings(path: Path, counts: "RatingCounts", settings: "ModelSettings") -> None:
    if ratings := counts.ratings:
        say(
            f"{path}: {counted(ratings.count, 'rating')}, {ratings}; {_rule(settings.rating_scale)}"
        )
    warn_of_values(path, counts, settings)


def warn_of_values(path: Path, counts: "RatingCounts", settings: "ModelSettings") -> None:
    if (unused := counts.unused) and settings.rating_scale:
        warn(f"{path}: rating_scale leaves out {counted(unused.count, 'value')}, {unused}.")
    elif unused:
        warn(
            f"{path}: the values of {counted(unused.count, 'click')}, {unused}, are not taken for "
            "ratings. If these are stars, set rating_scale, as in --rating-scale 1-5."
        )


def ratings_row(generation: "Generation") -> tuple[str, str]:
    if not generation.rating_scale:
        return "  Ratings", "none (they are events of type rating, or values under rating_scale)"
    low, high = generation.rating_scale
    rule = _rule(generation.settings.get("rating_scale"))
    return "  Ratings", f"{generation.ratings:,}, predicted from {low:g} to {high:g}; {rule}"


def _rule(scale: tuple[float, float] | None) -> str:
    if not scale:
        return "with no rating_scale, a low one is a like too"
    return f"one below {sum(scale) / 2:g} is a dislike"


def describe(generation: "Generation") -> str:
    counts = {"event": generation.events, "user": generation.users, "item": generation.items}
    sizes = ", ".join(counted(count, thing) for thing, count in counts.items())
    return f"generation {generation.number}: {sizes}"


def warn_of_refusals(path: Path, refused: int, refusals: Sequence["RejectedRow"]) -> None:
    for refusal in refusals[:REFUSALS_SHOWN]:
        warn(f"{path}:{refusal.position}: {refusal.reason}")
    if refused > REFUSALS_SHOWN:
        warn(f"{path}: and {refused - REFUSALS_SHOWN:,} more rows refused")


def skipped(count: int) -> str:
    return f"{count:,} skipped, " if count else ""


def tell_of_skips(path: Path, skips: "Skips") -> None:
    first_lines = {kind: line for line, kind in reversed(skips.lines.items())}
    for kind, count in skips.by_type.most_common(TYPES_SHOWN):
        say(f"{path}:{first_lines[kind]}: skipped {kind}, {count:,} in all")
    if len(skips.by_type) > TYPES_SHOWN:
        say(f"{path}: and {len(skips.by_type) - TYPES_SHOWN:,} more types skipped")


def warn_of_unknown_types(counts: Mapping[str, int]) -> None:
    if counts:
        found = ", ".join(f"{name} ({n:,})" for name, n in Counter(counts).most_common(TYPES_SHOWN))
        more = f" and {len(counts) - TYPES_SHOWN:,} more" if len(counts) > TYPES_SHOWN else ""
        warn(f"Unknown event types, stored at weight 0: {found}{more}. Name them in `weights`.")


def gate_rows(verdict: "Verdict") -> Iterator[tuple[str, str]]:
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


def _beside_current(pair: "Pair", form: str) -> str:
    if pair.current is None:
        return f"{pair.ours:{form}}"
    return f"{pair.ours:{form}} against {pair.current:{form}} for {_CURRENT}"


def status_rows(status: "Status") -> Iterator[tuple[str, str]]:
    if not status.generations:
        yield "Serving", "no generation yet"
    elif status.serving is None:
        yield "Serving", "no generation, since none is intact"
    for generation in status.generations:
        label = "Serving" if generation.number == status.serving else "Kept"
        text = f"{describe(generation)}; {_date(generation.created)}"
        for each in status.judgements[generation.number]:
            if each.placement == "for-you":
                text += f"; against {each.rival}: {each.verdict}"
        if generation.index_recall:
            text += f"; indexed, recall@20 {generation.index_recall:.3f}"
        if generation.gate.faults:
            text += "; forced past the gate"
        if damage := status.damaged.get(generation.number):
            served = generation.number == status.serving
            label = "Serving" if served else "Damaged"
            text += f"; {'only its checkpoint is intact: ' if served else ''}{damage}"
        yield label, text
        if label == "Serving":
            yield ratings_row(generation)
    for finding in status.findings:
        if finding.advice:
            yield "Attention", f"{finding.headline}. {finding.detail} {finding.advice}"
    if last := status.last_refit:
        outcome = "succeeded" if last.succeeded else f"failed: {last.error}"
        if last.succeeded and last.gate and last.gate.faults:
            outcome = "forced past the gate"
        if last.succeeded and all(each.number != last.generation for each in status.generations):
            outcome += ", and was rolled back"
        yield "Last refit", f"{_date(last.started)}, {last.seconds:.1f} s, {outcome}"
        if last.gate:
            yield from gate_rows(last.gate)
    if status.refit_running:
        yield "Refit", "running now"
    yield "Dead letters", f"{status.dead_letters:,} kept, {status.dead_letters_evicted:,} evicted"
    yield (
        "Redis memory",
        f"{decimal(status.redis_bytes)}; the trail has {decimal(status.trail_bytes)}",
    )
    for source, offsets in status.watermarks.items():
        places = ", ".join(f"{partition}@{offsets[partition]}" for partition in sorted(offsets))
        yield "Consumed", f"{source}: {places}"
    yield from outcome_rows(status.outcomes)


def _date(seconds: float) -> str:
    return utc_time(int(seconds * 1e6), "minutes") + " UTC"
