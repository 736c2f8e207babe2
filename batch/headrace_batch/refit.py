"""The refit: histories in, a promoted generation out."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import structlog

from headrace.errors import HeadraceError, Outage
from headrace.model.engine import Engine
from headrace.model.fitting import fit
from headrace.settings import Settings
from headrace.settings.model import ModelSettings
from headrace.store.generations import Generation
from headrace.store.refits import RefitOutcome, Turn
from headrace.store.store import Store

log = structlog.get_logger()

_RETRY_SECONDS = 300.0


def refit(store: Store, settings: Settings) -> Generation:
    """Runs once, unless another refit is running, and records how it ended."""
    with store.refits.turn() as turn:
        started = time.time()
        store.refits.record_start(turn.lock, started)
        try:
            generation = _fit_and_promote(store, settings, turn)
        except Exception as error:
            reason = str(error) or type(error).__name__
            outcome = RefitOutcome(False, started, time.time() - started, error=reason)
            with suppress(Outage):
                store.refits.record_end(turn.lock, outcome)
            raise
        outcome = RefitOutcome(True, started, time.time() - started, generation.number)
        store.refits.record_end(turn.lock, outcome)
        return generation


def _fit_and_promote(store: Store, settings: Settings, turn: Turn) -> Generation:
    histories, names = store.histories.everything(until=turn.cut)
    engine = fit(histories, names, settings)
    state = engine.state()
    Engine.from_state(state, settings)  # What workers would refuse to load is never promoted.
    catalogue = store.generations.catalogue()
    generation = Generation(
        blob=store.generations.write(state),
        cut=turn.cut,
        trail_position=turn.trail_position,
        number=catalogue.last_number + 1,
        created=time.time(),
        users=len(histories),
        items=len(engine.names),
        events=len(histories.item),
        settings=settings.model_dump(mode="json", include=set(ModelSettings.model_fields)),
    )
    kept = (generation, *catalogue.generations)[: settings.generations_kept]
    store.generations.promote(turn.lock, kept)
    return generation


def refit_nightly(store: Store, settings: Settings, stop: threading.Event) -> None:
    """Refits every day at `refit_at` until `stop` is set; a failure does not end it."""
    due = _schedule(settings)
    # Short waits keep to the wall clock when the machine is suspended or its clock is set.
    while not stop.wait(min(max(due - time.time(), 0), 60)):
        if time.time() < due:
            continue
        try:
            generation = refit(store, settings)
            log.info("refit done", generation=generation.number, events=generation.events)
        except Outage as error:
            log.error("the refit failed and will be retried", reason=str(error))
            due = time.time() + _RETRY_SECONDS
            continue
        except HeadraceError as error:
            log.error("the refit failed", reason=str(error))
        except Exception:
            log.exception("the refit failed")
        due = _schedule(settings)


def next_run(now: datetime, refit_at: str) -> datetime:
    hour, minute = map(int, refit_at.split(":"))
    today = now.astimezone(UTC).replace(hour=hour, minute=minute, second=0, microsecond=0)
    return today if today > now else today + timedelta(days=1)


def _schedule(settings: Settings) -> float:
    due = next_run(datetime.now(UTC), settings.refit_at)
    log.info("next refit", at=due.isoformat())
    return due.timestamp()
