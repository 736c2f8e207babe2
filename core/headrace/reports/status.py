"""What the store holds, how the last refit went, and what the served lists led to."""

from importlib.metadata import version

import msgspec
from rich.filesize import decimal

from headrace.errors import HeadraceError, Outage
from headrace.outcomes.report import Report
from headrace.reports.findings import Finding, redis_finding
from headrace.reports.generations import (
    Judgement,
    describe,
    gate_rows,
    judgements,
    model_findings,
    ratings_row,
)
from headrace.reports.outcomes import outcome_rows
from headrace.reports.table import Rows
from headrace.reports.words import utc_time
from headrace.settings.model import ModelSettings
from headrace.store.generations.blobs import checked_chunks
from headrace.store.generations.manifest import Checkpoint, Generation, Promotion
from headrace.store.generations.refit_lock import RefitOutcome
from headrace.store.redis.guard import why_writes_fail
from headrace.store.store import Store


class Status(msgspec.Struct, frozen=True):
    promotion: int
    generations: list[Generation]
    """The promoted one first."""
    serving: int | None
    """The generation that a process starting now would load: the first that is intact."""
    damaged: dict[int, str]
    """By generation, why it cannot be loaded."""
    last_refit: RefitOutcome | None
    refit_running: bool
    trail_bytes: int
    dead_letters: int
    dead_letters_evicted: int
    watermarks: dict[str, dict[int, int]]
    redis_bytes: int
    outcomes: Report
    findings: list[Finding]
    """What is serving, how it came to be, and what to do."""
    judgements: dict[int, list[Judgement]]
    """By generation. Two generations' own scores are of different events, and do not compare."""
    changes: list[Promotion]


def status(store: Store) -> Status:
    manifest, dead_letters = store.generations.manifest(), store.dead_letters.counts()
    intact, damaged = [], {}
    for saved, number in manifest.saved():
        if not (damage := _damage(store, saved)):
            intact.append(number)
        elif number and saved is not manifest.checkpoint:
            damaged[number] = str(damage)
    serving, last_refit = next(iter(intact), None), store.refits.last_outcome()
    unusable = {number: why for number, why in damaged.items() if number != serving}
    findings = model_findings(manifest, last_refit, store.seconds(), unusable)
    if cause := why_writes_fail(store.server):
        findings.insert(0, redis_finding(cause))
    return Status(
        promotion=manifest.promotion,
        generations=list(manifest.generations),
        serving=serving,
        damaged=damaged,
        last_refit=last_refit,
        refit_running=store.refits.running(),
        trail_bytes=store.trail.size(),
        dead_letters=dead_letters.kept,
        dead_letters_evicted=dead_letters.evicted,
        watermarks=store.watermarks.everything(),
        redis_bytes=store.used_memory(),
        outcomes=store.outcomes.report().summary(),
        findings=findings,
        judgements={each.number: [*judgements(each.gate)] for each in manifest.generations},
        changes=list(manifest.changes),
    )


def _damage(store: Store, saved: Checkpoint) -> HeadraceError | None:
    """A checksum is enough for what this version saved. Loading it would have to import numba."""
    if saved.blob.version != version("headrace"):
        from headrace.store.serving.loaded_engine import load_saved

        loaded = load_saved(store, saved, ModelSettings())
        return loaded if isinstance(loaded, HeadraceError) else None
    try:
        checked_chunks(store.server, saved.blob)
    except Outage:
        raise
    except HeadraceError as error:
        return error
    return None


def status_rows(status: Status) -> Rows:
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
