"""Which saved models could not be loaded."""

import time
from importlib.metadata import version
from typing import NamedTuple

from headrace.errors import HeadraceError, Outage
from headrace.settings.model import ModelSettings
from headrace.store.generations.blobs import checked_chunks
from headrace.store.generations.manifest import Checkpoint, Manifest
from headrace.store.store import Store

CHECKING_SHARE = 0.02
"""Of the time, for a caller that keeps asking."""


class Damage(NamedTuple):
    manifest: Manifest
    serving: int | None
    reasons: dict[int, str]

    @property
    def unusable(self) -> list[int]:
        """A generation whose checkpoint is intact is still served."""
        return [number for number in self.reasons if number != self.serving]


def find_damage(store: Store) -> Damage:
    """Reads every saved model."""
    manifest, intact, reasons = store.generations.manifest(), [], {}
    for saved, number in manifest.saved():
        if not (damage := _damage(store, saved)):
            intact.append(number)
        elif number and saved is not manifest.checkpoint:
            reasons[number] = str(damage)
    return Damage(manifest, next(iter(intact), None), reasons)


class DamageWatch:
    """Large models are read again less often than small ones, and new ones at once."""

    def __init__(self, store: Store) -> None:
        self._store, self._due = store, 0.0
        self._found = Damage(Manifest(), None, {})

    def look(self) -> Damage:
        began, promoted = time.monotonic(), self._store.generations.manifest().promoted
        if began >= self._due or promoted != self._found.manifest.promoted:
            self._found = find_damage(self._store)
            self._due = began + (time.monotonic() - began) / CHECKING_SHARE
        return self._found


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
