"""One process at a time saves its engine, so that the trail can be trimmed."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import structlog

from headrace.arrays import Array
from headrace.errors import HeadraceError, Outage
from headrace.store.generations.manifest import Checkpoint, Lock
from headrace.store.redis.session import if_holds
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.store.store import Store

log = structlog.get_logger()

_SHORTEST_LEASE_SECONDS = 30


class Checkpointer:
    def __init__(self, store: Store, seconds: float, position: int) -> None:
        self._store, self._seconds = store, seconds
        self._lease = Lock(store.server.keys.checkpoint_lease, secrets.token_hex(16))
        self._last_time, self._last_position = time.monotonic(), position

    def prepare(self, loaded: LoadedEngine) -> Callable[[], None] | None:
        """If it is time and the lease is ours: copies the engine, and returns how to save it."""
        growth = abs(loaded.position - self._last_position)
        waited = time.monotonic() - self._last_time >= self._seconds
        if loaded.fell_back or not growth:
            return None
        if not waited and growth < self._store.trail.most_bytes / 4:
            return None
        self._last_time, self._last_position = time.monotonic(), loaded.position
        lifetime_ms = int(1000 * max(2 * self._seconds, _SHORTEST_LEASE_SECONDS))
        key, token = self._lease
        take = "SET", key, token, "NX", "PX", lifetime_ms
        if not any(self._store.server.pipeline(take, if_holds(token, "PEXPIRE", key, lifetime_ms))):
            return None
        state = {name: array.copy() for name, array in loaded.engine.state().items()}
        return partial(self._save, state, replace(loaded))

    def release(self) -> None:
        self._store.server.call(if_holds(self._lease.token, "DEL", self._lease.key))

    def _save(self, state: dict[str, Array], then: LoadedEngine) -> None:
        generations, promoted = self._store.generations, then.manifest.promoted
        try:
            checkpoint = Checkpoint(generations.write(state), then.cut, then.position)
            if self._store.server.epoch != then.epoch:
                raise Outage("Redis has restarted or failed over")
            self._store.trail.trim(generations.set_checkpoint(self._lease, promoted, checkpoint))
        except HeadraceError as error:
            log.warning("the checkpoint was not saved; the next one will be", reason=str(error))
