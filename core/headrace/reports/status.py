"""What the store holds, how the last refit went, and what the served lists led to."""

import msgspec
from rich.filesize import decimal

from headrace.outcomes.report import Report
from headrace.reports.damage import find_damage
from headrace.reports.diagnosis import diagnose
from headrace.reports.findings import Finding, State
from headrace.reports.generations import Judgement, describe, gate_rows, judgements, ratings_row
from headrace.reports.outcomes import outcome_rows
from headrace.reports.table import Rows
from headrace.reports.traffic import Kafka
from headrace.reports.words import utc_time
from headrace.store.generations.manifest import Generation, Promotion
from headrace.store.generations.refit_lock import RefitOutcome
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
    state: State
    summary: str
    findings: list[Finding]
    """These three are the diagnosis."""
    judgements: dict[int, list[Judgement]]
    """By generation. Two generations' own scores are of different events, and do not compare."""
    changes: list[Promotion]


def status(store: Store, kafka: Kafka = None) -> Status:
    damage, dead_letters = find_damage(store), store.dead_letters.counts()
    manifest = damage.manifest
    diagnosis = diagnose(store, kafka, damage)
    return Status(
        promotion=manifest.promotion,
        generations=list(manifest.generations),
        serving=damage.serving,
        damaged=damage.reasons,
        last_refit=store.refits.last_outcome(),
        refit_running=store.refits.running(),
        trail_bytes=store.trail.size(),
        dead_letters=dead_letters.kept,
        dead_letters_evicted=dead_letters.evicted,
        watermarks=store.watermarks.everything(),
        redis_bytes=store.used_memory(),
        outcomes=store.outcomes.report().summary(),
        state=diagnosis.state,
        summary=diagnosis.summary,
        findings=diagnosis.findings,
        judgements={each.number: [*judgements(each.gate)] for each in manifest.generations},
        changes=list(manifest.changes),
    )


def status_rows(status: Status) -> Rows:
    yield "Health", status.summary
    for each in status.findings:
        if each.state in ("trouble", "warning"):
            yield f"  {each.subject}", f"{each.headline}. {each.detail} {each.advice}"
    if not status.generations:
        yield "Serving", "no generation yet"
    elif status.serving is None:
        yield "Serving", "no generation, since none is intact"
    for generation in status.generations:
        label = "Serving" if generation.number == status.serving else "Kept"
        text = f"{describe(generation)}; {_date(generation.created)}"
        for judged in status.judgements[generation.number]:
            if judged.placement == "for-you":
                text += f"; against {judged.rival}: {judged.verdict}"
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
