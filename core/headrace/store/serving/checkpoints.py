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
from headrace.store.redis.connection import script
from headrace.store.serving.loaded_engine import LoadedEngine
from headrace.store.store import Store

log = structlog.get_logger()

_SHORTEST_LEASE_SECONDS = 30

_TAKE_LEASE = """#!lua
if (redis.call('GET', KEYS[1]) or ARGV[1]) ~= ARGV[1] then return false end
return redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
"""
_GIVE_UP_LEASE = """#!lua flags=allow-oom
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end
"""


class Checkpointer:
    def __init__(self, store: Store, seconds: float, position: int) -> None:
        self._store, self._seconds = store, seconds
        self._lease = Lock(store.server.keys.checkpoint_lease, secrets.token_hex(16))
        self._last_time, self._last_position = time.monotonic(), position

    def prepare(self, loaded_engine: LoadedEngine) -> Callable[[], None] | None:
        """If it is time and the lease is ours: copies the engine, and returns how to save it."""
        growth = abs(loaded_engine.position - self._last_position)
        waited = time.monotonic() - self._last_time >= self._seconds
        if loaded_engine.fell_back or not growth:
            return None
        if not waited and growth < self._store.trail.most_bytes / 8:
            return None
        self._last_time, self._last_position = time.monotonic(), loaded_engine.position
        lifetime_ms = int(1000 * max(2 * self._seconds, _SHORTEST_LEASE_SECONDS))
        key, token = self._lease
        if not self._store.server.call(script(_TAKE_LEASE, [key], token, lifetime_ms)):
            return None
        state = {name: array.copy() for name, array in loaded_engine.engine.state().items()}
        return partial(self._save, state, replace(loaded_engine))

    def resign(self) -> None:
        key, token = self._lease
        self._store.server.call(script(_GIVE_UP_LEASE, [key], token))

    def _save(self, state: dict[str, Array], then: LoadedEngine) -> None:
        generations, promoted = self._store.generations, then.manifest.promoted
        try:
            checkpoint = Checkpoint(generations.write(state), then.cut, then.position)
            if self._store.server.epoch != then.epoch:
                raise Outage("Redis has restarted or failed over")
            self._store.trail.trim(generations.set_checkpoint(self._lease, promoted, checkpoint))
        except HeadraceError as error:
            log.warning("the checkpoint was not saved; the next one will be", reason=str(error))
