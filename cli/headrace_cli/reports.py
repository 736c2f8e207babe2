"""Wording that several commands share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

from headrace_cli.terminal import warn

if TYPE_CHECKING:
    from headrace.events.decoding import Refusal
    from headrace.store.generations import Generation
    from headrace_batch.status import Status

REFUSALS_SHOWN = 5
TYPES_SHOWN = 10


def describe(generation: "Generation") -> str:
    return (
        f"generation {generation.number}: {generation.events:,} events, "
        f"{generation.users:,} users, {generation.items:,} items"
    )


def warn_of_refusals(path: Path, refused: int, refusals: Sequence["Refusal"]) -> None:
    for refusal in refusals[:REFUSALS_SHOWN]:
        warn(f"{path}:{refusal.position}: {refusal.reason}")
    if refused > REFUSALS_SHOWN:
        warn(f"{path}: and {refused - REFUSALS_SHOWN:,} more rows refused")


def warn_of_unknown_types(counts: Mapping[str, int]) -> None:
    if counts:
        found = ", ".join(f"{name} ({n:,})" for name, n in Counter(counts).most_common(TYPES_SHOWN))
        more = f" and {len(counts) - TYPES_SHOWN:,} more" if len(counts) > TYPES_SHOWN else ""
        warn(f"Unknown event types, stored at weight 0: {found}{more}. Name them in `weights`.")


def status_rows(status: "Status") -> Iterator[tuple[str, str]]:
    if not status.generations:
        yield "Serving", "no generation yet; `headrace refit` makes one"
    for place, generation in enumerate(status.generations):
        yield "Kept" if place else "Serving", f"{describe(generation)}; {_date(generation.created)}"
    if last := status.last_refit:
        outcome = "succeeded" if last.succeeded else f"failed: {last.error}"
        yield "Last refit", f"{_date(last.started)}, {last.seconds:.1f} s, {outcome}"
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


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
