"""Users' histories in Redis: the source of truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from headrace.arrays import Keys, Longs
from headrace.errors import HeadraceError
from headrace.events.batch import Events
from headrace.model.histories import Histories
from headrace.store.appending import STEP, Appender, read_command, read_reply
from headrace.store.dead_letters import DeadLetter, DeadLetters
from headrace.store.records import Records
from headrace.store.server import Server, Session
from headrace.store.watermarks import Progress


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Some users' histories at one moment."""

    users: list[str]
    histories: Histories
    revisions: Longs
    """A list made from these histories is stored only while these still hold."""
    stamp: int
    """The moment, in Unix microseconds by Redis's clock."""


class StoredHistories:
    def __init__(self, server: Server, dead_letters: DeadLetters) -> None:
        self._server, self._keys, self._dead_letters = server, server.keys, dead_letters

    def append(
        self,
        events: Events,
        progress: Progress | None = None,
        dead_letters: Sequence[DeadLetter] = (),
    ) -> Snapshot:
        """Stores a batch, then raises its watermarks. The caller must republish its users' lists.

        Safe to redo. Raises `Rewound` if a watermark is lower than `progress` expects.
        """
        with self._server.session() as session:
            self._dead_letters.add_through(session, dead_letters)
            appender = Appender(session, self._keys, events, drop_lists=False)
            appended = appender.append(np.arange(len(events.users)), progress)
        records = Records.decode(events.users, appended.stored)
        histories = records.histories_after(appended.known)
        return Snapshot(events.users, histories, records.revisions(), appended.stamp)

    def load(self, events: Events) -> int:
        """Stores any number of events, in small steps, and returns how many were new.

        No one republishes after a load, so the lists that it outdates are dropped.
        """
        rows = np.arange(len(events.users))
        with self._server.session() as session:
            appender = Appender(session, self._keys, events, drop_lists=True)
            return sum(
                int(appender.append(rows[start : start + STEP], None).added.sum())
                for start in range(0, len(rows), STEP)
            )

    def read(self, users: list[str]) -> Snapshot:
        """Writes nothing."""
        reply, (seconds, micros) = self._server.pipeline(read_command(self._keys, users), ("TIME",))
        records = Records.decode(users, read_reply(reply))
        now = int(seconds) * 1_000_000 + int(micros)
        return Snapshot(users, records.histories(), records.revisions(), now)

    def everything(self, until: int) -> tuple[Histories, dict[int, str]]:
        """What had arrived by the stamp `until`, with users sorted by id, and the keys' text."""
        with self._server.session() as session:
            parts = [records.histories(until) for _, records in self._scan(session)]
            whole = _concatenated(parts or [Records.decode([], []).histories()])
            return whole, self._names(session, whole.item, whole.kind)

    def events(self) -> Iterator[Events]:
        """Every event as it was given, some users at a time."""
        with self._server.session() as session:
            for users, records in self._scan(session):
                yield records.events(users, self._names(session, records.item, records.kind))

    def _scan(self, session: Session) -> Iterator[tuple[list[str], Records]]:
        prefix, cursor = self._keys.history, None
        found: set[bytes] = set()  # SCAN may name a key twice.
        while cursor != b"0":
            cursor, keys = session.call(("SCAN", cursor or 0, "MATCH", prefix + "*", "COUNT", STEP))
            found.update(keys)
        everyone = [key[len(prefix) :].decode() for key in sorted(found)]
        for start in range(0, len(everyone), STEP):
            users = everyone[start : start + STEP]
            reply = session.call(read_command(self._keys, users))
            yield users, Records.decode(users, read_reply(reply))

    def _names(self, session: Session, items: Keys, kinds: Keys) -> dict[int, str]:
        keys = np.union1d(np.unique(items), np.unique(kinds)).tolist()
        texts: list[bytes] = []
        for start in range(0, len(keys), STEP):
            texts += session.call(("HMGET", self._keys.names, *keys[start : start + STEP]))
        if None in texts:
            raise HeadraceError(
                f"the Redis key {self._keys.names} lacks item ids that histories hold; "
                "restore it, or import the events again"
            )
        return dict(zip(keys, map(bytes.decode, texts), strict=True))


def _concatenated(parts: list[Histories]) -> Histories:
    """Leaves out users with no events: those who first came after the cut."""
    lengths = np.concatenate([np.diff(part.offsets) for part in parts])
    offsets = np.concatenate(([0], np.cumsum(lengths[lengths > 0])))
    columns = ("item", "kind", "time", "value", "fresh")
    return Histories(offsets, *(np.concatenate([getattr(p, c) for p in parts]) for c in columns))
