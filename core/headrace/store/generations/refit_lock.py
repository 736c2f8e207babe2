"""The lock that lets one refit or rollback run at a time, and how the last refit ended."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec

from headrace.errors import HeadraceError
from headrace.store.generations.manifest import Lock, Verdict
from headrace.store.redis.clock import NEXT_STAMP, new_stamp, own_time
from headrace.store.redis.connection import Server
from headrace.store.redis.session import if_holds, script

LOCK_SECONDS = 30.0

# The cut and the trail's position are taken together, so every later entry lies after it.
_ACQUIRE = f"""#!lua{NEXT_STAMP}
if not redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then return false end
local position = redis.call('HGET', KEYS[2], 'trail') or '0'
redis.call('HSET', KEYS[2], 'refit_position', position)
return {{next_stamp(KEYS[2], ARGV[3]), position}}
"""

_RECORD = """#!lua flags=allow-oom
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return end
redis.call('HSET', KEYS[2], 'refit_attempt', ARGV[2], 'refit_token', ARGV[1])
if ARGV[3] == 'final' then redis.call('HSET', KEYS[2], 'refit_outcome', ARGV[2]) end
"""


class RefitOutcome(msgspec.Struct, frozen=True):
    succeeded: bool
    started: float
    """Unix seconds."""
    seconds: float
    generation: int | None = None
    error: str | None = None
    gate: Verdict | None = None


class RefitLock(NamedTuple):
    lock: Lock
    cut: int
    trail_position: int


class Refits:
    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys

    @contextmanager
    def hold_lock(self) -> Iterator[RefitLock]:
        """Holds the lock, and keeps checkpoints from trimming the trail after the cut."""
        lock = Lock(self._keys.refit_lock, secrets.token_hex(16))
        keys, lifetime = [lock.key, self._keys.state], int(LOCK_SECONDS * 1000)
        taken = self._server.call(script(_ACQUIRE, keys, lock.token, lifetime, own_time()))
        if taken is None:
            raise HeadraceError(
                "another refit or rollback is running; wait for it to end "
                f"(the lock of one that was killed frees itself in {LOCK_SECONDS:.0f} s)"
            )
        done = threading.Event()
        keeper = threading.Thread(target=self._keep, args=(lock, done), daemon=True)
        keeper.start()
        try:
            yield RefitLock(lock, taken[0], int(taken[1]))
        finally:
            done.set()
            keeper.join()
            self._set_lifetime(lock, 0)

    def running(self) -> bool:
        return bool(self._server.call(("EXISTS", self._keys.refit_lock)))

    def record_loss(self, events: int) -> None:
        """Redis has lost a generation of so many events, which a process still has in memory."""
        self._server.call(("HSET", self._keys.state, "lost_events", events))

    def lost_events(self) -> int:
        return int(self._server.call(("HGET", self._keys.state, "lost_events")) or 0)

    def record_import(self) -> None:
        self._server.call(("HSET", self._keys.state, "imported", new_stamp(self._server)))

    def last_import(self) -> int:
        """Its stamp, to compare with a generation's cut."""
        return int(self._server.call(("HGET", self._keys.state, "imported")) or 0)

    def record_start(self, lock: Lock, started: float) -> None:
        """Records a failure, which is shown if the refit dies before `record_end`."""
        reason = "it was killed, or lost Redis, before it finished"
        self._record(lock, RefitOutcome(False, started, 0, error=reason), "pending")

    def record_end(self, lock: Lock, outcome: RefitOutcome) -> None:
        self._record(lock, outcome, "final")

    def last_outcome(self) -> RefitOutcome | None:
        holder, (token, attempt, outcome) = self._server.pipeline(
            ("GET", self._keys.refit_lock),
            ("HMGET", self._keys.state, "refit_token", "refit_attempt", "refit_outcome"),
        )
        raw = outcome if holder == token else attempt
        return msgspec.json.decode(raw, type=RefitOutcome) if raw else None

    def _record(self, lock: Lock, outcome: RefitOutcome, stage: str) -> None:
        keys = [lock.key, self._keys.state]
        self._server.call(script(_RECORD, keys, lock.token, msgspec.json.encode(outcome), stage))

    def _keep(self, lock: Lock, done: threading.Event) -> None:
        while not done.wait(LOCK_SECONDS / 6):
            self._set_lifetime(lock, LOCK_SECONDS)

    def _set_lifetime(self, lock: Lock, seconds: float) -> None:
        with suppress(HeadraceError):  # The lock then runs out, and promotion checks it.
            self._server.call(if_holds(lock.token, "PEXPIRE", lock.key, int(seconds * 1000)))
