"""What the store holds and how the last refit went."""

import msgspec

from headrace.store.generations import Generation
from headrace.store.refits import RefitOutcome
from headrace.store.store import Store


class Status(msgspec.Struct, frozen=True):
    promotion: int
    generations: list[Generation]
    """The served one first."""
    last_refit: RefitOutcome | None
    refit_running: bool
    trail_bytes: int
    dead_letters: int
    dead_letters_evicted: int
    watermarks: dict[str, dict[int, int]]
    redis_bytes: int


def status(store: Store) -> Status:
    catalogue, dead_letters = store.generations.catalogue(), store.dead_letters.counts()
    return Status(
        promotion=catalogue.promotion,
        generations=list(catalogue.generations),
        last_refit=store.refits.last_outcome(),
        refit_running=store.refits.running(),
        trail_bytes=store.trail.size(),
        dead_letters=dead_letters.kept,
        dead_letters_evicted=dead_letters.evicted,
        watermarks=store.watermarks.everything(),
        redis_bytes=store.used_memory(),
    )
