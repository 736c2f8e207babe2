"""Filling an empty store from a backup file."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from headrace.data.catalog import Listing
from headrace.errors import HeadraceError
from headrace.settings import Settings
from headrace.store import journal
from headrace.store.backup import Archive, counted
from headrace.store.catalog import StoredItem, pack
from headrace.store.histories.codec import Records
from headrace.store.histories.dead_letters import DeadLetter
from headrace.store.histories.names import name_commands
from headrace.store.histories.suppression import HORIZON, ErasureRecord, set_erasure_field
from headrace.store.journal import erasures, links, listings, placements
from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.lists.counts import SavedKey, restore_keys
from headrace.store.placements import PlacementSet
from headrace.store.redis.connection import Server
from headrace.store.redis.guard import FORMAT_SECONDS, RESTORING, check_server, store_format
from headrace.store.redis.session import Command, Session, if_holds, scan_keys, scan_users
from headrace.store.store import Store
from headrace.store.users.credits import restore_closed

_Field = tuple[bytes, bytes]

# The sections that hold journal entries, with the type of a row and the entries that it stands for.
# Only the first is still written. Earlier releases had a section for each kind of entry.
_ENTRIES: dict[str, tuple[Any, Callable[[Any], Iterable[JournalEntry]]]] = {
    "journal": (tuple[str, bytes], lambda entry: [entry]),
    "erasures": (_Field, lambda field: erasures.purge_entries([field])),
    "marks": (_Field, lambda row: erasures.record_entries(row[0], ErasureRecord.unpack(row[1]))),
    "aliases": (links.LinkEntry, lambda link: [links.entry(link)]),
    "catalog": (Listing, lambda each: listings.entries([StoredItem(each.item, pack(each))])),
    "placements": (PlacementSet, placements.entries),
}


def restore(settings: Settings, path: Path, positions: bool = True) -> Counter[str]:
    """Until it ends the store cannot be opened, and another restore starts it afresh.

    Without the Kafka `positions`, the store no longer expects a Kafka.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise HeadraceError(f"{path} cannot be read: {error.strerror}") from None
    with file, closing(Server(settings)) as server:
        archive = Archive(file)
        check_server(server)
        with server.session() as session:
            return _Restore(Store(server, settings), session, settings).run(archive, positions)


class _Restore:
    def __init__(self, store: Store, session: Session, settings: Settings) -> None:
        self._store, self._session, self._settings = store, session, settings
        self._keys = store.server.keys
        self._claim = RESTORING + secrets.token_hex(8).encode()
        self._names: dict[int, bytes] = {}
        """Held back until histories show which buckets need them."""

    def run(self, archive: Archive, positions: bool) -> Counter[str]:
        keys = self._keys
        writers: dict[str, tuple[Any, Callable[[Any], object]]] = {
            "clock": (_Field, partial(self._put_fields, [keys.state])),
            "erasures": (_Field, self._put_horizon),
            "names": (_Field, self._put_names),
            "histories": (tuple[str, bytes], self._put_histories),
            "outcomes": (_Field, partial(self._put_fields, [keys.outcomes])),
            "outcome-keys": (SavedKey, partial(restore_keys, self._session)),
            "closed-outcomes": (tuple[str, dict[str, int]], partial(restore_closed, self._session)),
            "dead-letters": (tuple[DeadLetter, int], self._put_letters),
            "positions": (_Field, partial(self._put_fields, keys.watermarks if positions else [])),
        }
        if unknown := sorted(archive.places.keys() - writers.keys() - _ENTRIES.keys()):
            raise HeadraceError(
                f"the backup holds {', '.join(unknown)}, which this Headrace does not know; "
                "restore it with the Headrace that wrote it, or a later one"
            )
        self._begin()
        counts: Counter[str] = Counter()
        for kind, (row_type, write) in writers.items():
            for rows in filter(None, archive.sections(kind, row_type)):
                self._swap_format(self._claim, self._claim)
                write(rows)
                counts[kind] += len(rows)
        self._store.outcomes.restored()
        # Last, since a user may have been forgotten after the backup read their history.
        entries: dict[str, bytes | None] = {}
        for kind, (row_type, entries_of) in _ENTRIES.items():
            for row in chain.from_iterable(archive.sections(kind, row_type)):
                entries.update(entries_of(row))
        journal.redo(Recovery(self._store, self._settings), entries)
        self._store.outcomes.recount()
        self._swap_format(self._claim, store_format(len(keys.buckets)))
        return counts + counted("journal", list(entries.items()))

    def _begin(self) -> None:
        session, keys = self._session, self._keys
        found = session.call(("GET", keys.format)) or b""
        if not found.startswith(RESTORING) and self._has_data():
            raise HeadraceError(
                f"the store at {keys.format} in Redis at {self._store.server.address} is not "
                "empty; restore into another Redis or key_prefix, before any worker starts on it"
            )
        self._swap_format(found, self._claim)
        time.sleep(2 * FORMAT_SECONDS)  # By then every other process has seen it, and stopped.
        for page in scan_keys(session, *keys.stems):
            if left_over := [key for key in page if key != keys.format.encode()]:
                session.call(("UNLINK", *left_over))
        session.call(("HSET", keys.state, "restore", self._claim))

    def _has_data(self) -> bool:
        session, keys = self._session, self._keys
        sources = self._store.watermarks.everything()
        if sources and all(source.endswith("/journal") for source in sources):
            # A running API has filled it from the journal, which can do so again.
            return any(scan_users(session))
        # What a running API, or a refit that found nothing, leaves in a store that has no data.
        idle: tuple[str, ...] = keys.format, keys.state, keys.outcomes, keys.monitoring, keys.cursor
        traces = tuple(map(str.encode, (*idle, *(bucket.sweep for bucket in keys.buckets))))
        held = chain.from_iterable(scan_keys(session, *keys.stems))
        return not all(key.startswith(traces) for key in held)

    def _swap_format(self, old: bytes, new: bytes) -> None:
        if not self._session.call(if_holds(old, "SET", self._keys.format, new)):
            raise HeadraceError("another process has taken the store over, so this restore stops")

    def _put_fields(self, keys: Sequence[str], rows: list[_Field]) -> None:
        commands: list[Command] = [("HSET", key, *chain.from_iterable(rows)) for key in keys]
        self._session.pipeline(*commands)

    def _put_horizon(self, rows: list[_Field]) -> None:
        if horizon := dict(rows).get(HORIZON):
            set_erasure_field(self._session, self._keys.buckets, HORIZON, horizon)

    def _put_names(self, rows: list[_Field]) -> None:
        if len(buckets := self._keys.buckets) == 1:
            self._put_fields([buckets[0].names], rows)
        else:
            self._names.update((int(key), text) for key, text in rows)

    def _put_letters(self, rows: list[tuple[DeadLetter, int]]) -> None:
        letters, arrivals = zip(*rows, strict=True)
        self._store.dead_letters.add_through(self._session, letters, arrivals)

    def _put_histories(self, rows: list[tuple[str, bytes]]) -> None:
        session, keys, users = self._session, self._keys, [user for user, _ in rows]
        if self._names:
            records = Records.decode(users, [history for _, history in rows])
            columns = records.owners(), records.item, records.kind
            session.pipeline(*name_commands(keys, self._names, users, *columns))
        for group in keys.groups(users):
            pairs: list[Command] = [(group.bucket.history + u, own) for u, own in group.pick(rows)]
            session.call(("MSET", *chain.from_iterable(pairs)))
