"""The refit: histories in, a promoted generation out."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

import structlog
from msgspec.structs import replace

from headrace.data.catalog import Catalog
from headrace.data.products import ProductCatalog
from headrace.engine import Engine
from headrace.errors import HeadraceError, Outage
from headrace.models.ratings.items import HIGH, LOW
from headrace.settings import Settings
from headrace.settings.model import ModelSettings
from headrace.signals.shared.tables import State
from headrace.store.catalog import load_catalog
from headrace.store.generations.manifest import Checkpoint, Generation, Verdict
from headrace.store.generations.refit_lock import RefitLock, RefitOutcome
from headrace.store.serving.loaded_engine import LoadedEngine, load_saved
from headrace.store.store import Store
from headrace.store.users.purge import apply_retention
from headrace.training.timeline import LocalTimeline, Timeline
from headrace_batch.distributed import cluster_module
from headrace_batch.gate.candidate import Candidate
from headrace_batch.gate.counts import event_types_error, store_counts
from headrace_batch.gate.incumbent import Incumbent
from headrace_batch.gate.rules import judge
from headrace_batch.schedule import RETRY_SECONDS, next_run

log = structlog.get_logger()


class Rejected(HeadraceError):
    def __init__(self, verdict: Verdict) -> None:
        faults = "; ".join(verdict.faults)
        super().__init__(f"the new model was not promoted: {faults}. `refit --force` promotes it")
        self.verdict = verdict


def refit(store: Store, settings: Settings, force: bool = False) -> Generation:
    """Runs once, unless another refit is running, and records how it ended."""
    # Retention runs before the cut is taken, because it gives shortened histories new stamps.
    days = settings.retention_days
    refusal = apply_retention(store.server, days, force, store.outcomes.close) if days else None
    with store.refits.hold_lock() as held:
        started = time.time()
        store.refits.record_start(held.lock, started)
        try:
            if refusal:
                raise HeadraceError(refusal)
            generation = _run(store, settings, held, force)
        except Exception as error:
            reason = str(error) or type(error).__name__
            gate = error.verdict if isinstance(error, Rejected) else None
            outcome = RefitOutcome(False, started, time.time() - started, error=reason, gate=gate)
            with suppress(Outage):
                store.refits.record_end(held.lock, outcome)
            raise
        seconds = time.time() - started
        outcome = RefitOutcome(True, started, seconds, generation.number, gate=generation.gate)
        store.refits.record_end(held.lock, outcome)
        return generation


def _run(store: Store, settings: Settings, held: RefitLock, force: bool) -> Generation:
    catalog = ProductCatalog.of(load_catalog(store.catalog))
    work = partial(_fit_and_promote, store, settings, held, force, catalog)
    # The gate must know which events no kept generation has seen, whatever their own times.
    cut, since = held.cut, max((g.cut for g in store.generations.manifest().generations), default=0)
    if settings.dask_address:
        generation: Generation = cluster_module().on_cluster(work, settings, cut, catalog, since)
        return generation
    events = store.histories.for_refit(settings, cut, since=since)
    return work(LocalTimeline.of(settings, *events, catalog))


def _fit_and_promote(
    store: Store,
    settings: Settings,
    held: RefitLock,
    force: bool,
    catalog: Catalog | None,
    timeline: Timeline,
) -> Generation:
    """It writes only after its last use of the timeline, so it can rerun if a shard is lost."""
    candidate, counts = Candidate.run(timeline, catalog), store_counts(timeline)
    fault = event_types_error(store.server, timeline)
    if not candidate.engine.names:
        mend = "" if counts.events else "; import some, or check redis_url and key_prefix"
        reason = fault or "no event names an item that could be listed"
        raise HeadraceError(f"the refit has nothing to learn from: {reason}{mend}")
    state = candidate.engine.state()
    Engine.from_state(state, settings)  # What workers would refuse to load is never promoted.
    manifest = store.generations.manifest()
    incumbent, earlier = _incumbent(store, manifest.generations)
    verdict = judge(candidate, incumbent)
    if not manifest.generations and counts.events < (lost := store.refits.lost_events()) / 2:
        fault = (
            f"it has {counts.events:,} events, and the model that processes have kept since Redis "
            f"lost the store had {lost:,}; restore a backup"
        )
    if fault:
        verdict = replace(verdict, faults=(fault, *verdict.faults))
    if verdict.faults and not force:
        raise Rejected(verdict)
    ratings, index = candidate.engine.signals.rating.model, candidate.engine.signals.factors.index
    generation = Generation(
        blob=store.generations.write(state),
        cut=held.cut,
        trail_position=held.trail_position,
        number=manifest.last_number + 1,
        created=time.time(),
        users=counts.users,
        items=len(candidate.engine.names),
        events=counts.events,
        newest=counts.newest,
        settings=settings.model_dump(mode="json", include=set(ModelSettings.model_fields)),
        gate=verdict,
        gate_record=store.generations.write(candidate.record()),
        index_recall=index.recall if index else None,
        ratings=round(ratings.counts.sum(dtype=float)) if ratings else 0,
        rating_scale=(ratings.scale.item(LOW), ratings.scale.item(HIGH)) if ratings else None,
    )
    store.generations.promote(held.lock, (generation, *earlier)[: settings.generations_kept])
    return generation


def _incumbent(
    store: Store, generations: tuple[Generation, ...]
) -> tuple[Incumbent | None, tuple[Generation, ...]]:
    """The newest generation that is not damaged, and the list of it and all older ones."""
    for place, generation in enumerate(generations):
        known = generation.settings.keys() & ModelSettings.model_fields.keys()
        settings = ModelSettings(**{name: generation.settings[name] for name in known})
        if isinstance(engine := load_saved(store, generation, settings), Engine):
            record = _record_of(store, generation)
            incumbent = Incumbent(engine, generation.events, generation.newest, record)
            return incumbent, generations[place:]
    return None, ()


def _record_of(store: Store, generation: Generation) -> State:
    try:
        return store.generations.read(generation.gate_record)
    except Outage:
        raise
    except HeadraceError as error:
        log.warning("the current generation's gate results are damaged", reason=str(error))
        return {}


def refit_nightly(store: Store, settings: Settings, stop: threading.Event) -> None:
    """Refits every day at `refit_at` until `stop` is set; a failure does not end it."""
    due = _schedule(settings)
    # Short waits keep to the wall clock when the machine is suspended or its clock is set.
    while not stop.wait(min(max(due - time.time(), 0), 60)):
        if time.time() < due:
            continue
        try:
            generation = refit(store, settings)
            log.info(
                "refit done",
                generation=generation.number,
                events=generation.events,
                notes=generation.gate.notes,
            )
        except Outage as error:
            log.error("the refit failed and will be retried", reason=str(error))
            due = time.time() + RETRY_SECONDS
            continue
        except HeadraceError as error:
            log.error("the refit failed", reason=str(error))
        except Exception:
            log.exception("the refit failed")
        due = _schedule(settings)


def _schedule(settings: Settings) -> float:
    due = next_run(datetime.now(UTC), settings.refit_at)
    log.info("next refit", at=due.isoformat())
    return due.timestamp()


def rollback(store: Store, settings: Settings) -> Generation:
    """Drops the served generation for the one before, with today's counts carried over."""
    with store.refits.hold_lock() as held:
        earlier = store.generations.manifest().generations[1:]
        if not earlier:
            raise HeadraceError("there is no earlier generation to roll back to")
        engine = Engine.from_state(store.generations.read(earlier[0].blob), settings)
        today = LoadedEngine.load(store, settings)
        engine.keep_counts(today.engine)
        checkpoint = Checkpoint(store.generations.write(engine.state()), today.cut, today.position)
        store.generations.promote(held.lock, earlier, checkpoint)
        return earlier[0]
