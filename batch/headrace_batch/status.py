"""What the store holds and how the last refit went."""

import msgspec

from headrace.model.engine import Engine
from headrace.settings.model import ModelSettings
from headrace.store.following import saved_engines
from headrace.store.generations import Generation
from headrace.store.refits import RefitOutcome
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


def status(store: Store) -> Status:
    catalogue, dead_letters = store.generations.catalogue(), store.dead_letters.counts()
    intact, damaged = [], {}
    for saved, number, loaded in saved_engines(store, catalogue, ModelSettings()):
        if isinstance(loaded, Engine):
            intact.append(number)
        elif number and saved is not catalogue.checkpoint:
            damaged[number] = str(loaded)
    return Status(
        promotion=catalogue.promotion,
        generations=list(catalogue.generations),
        serving=next(iter(intact), None),
        damaged=damaged,
        last_refit=store.refits.last_outcome(),
        refit_running=store.refits.running(),
        trail_bytes=store.trail.size(),
        dead_letters=dead_letters.kept,
        dead_letters_evicted=dead_letters.evicted,
        watermarks=store.watermarks.everything(),
        redis_bytes=store.used_memory(),
    )
