"""Entries for `forget` and `purge`: their erasure records and filters, which name no user."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, starmap

import msgspec
import numpy as np
from xxhash import xxh3_64_hexdigest

from headrace.store.histories import suppression
from headrace.store.histories.codec import Records
from headrace.store.histories.suppression import ALWAYS, ErasureRecord, bucket_of, pseudonym
from headrace.store.journal.entries import JournalEntry, Recovery
from headrace.store.redis.clock import new_stamp, read_time
from headrace.store.redis.session import STEP, Session, pages, scan_hash, scan_users, script
from headrace.store.store import Store
from headrace.store.users.aliases import unlink
from headrace.store.users.forget import RESTORED
from headrace.store.users.removals import remove_events
from headrace.store.users.rewrite import Decision

USER, PURGE = "mark/", "purge/"

_BYTES_AN_ENTRY = 8 * 10_000

ErasureRecords = dict[bytes, ErasureRecord]
"""By pseudonym."""

# KEYS: the erasure records, the erasures. ARGV: the pseudonym, its record's revision as it was
# read, the new record, the stamp. Returns nil if the record changed meanwhile.
_PUT = r"""#!lua flags=allow-oom
local old = redis.call('HGET', KEYS[1], ARGV[1]) or '\0\0\0\0\0\0\0\0'
if string.sub(old, 1, 8) ~= ARGV[2] then return false end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return redis.call('HSET', KEYS[2], 'last', ARGV[4])
"""

_decode = msgspec.msgpack.Decoder(tuple[bytes, bytes]).decode


def user_entries(store: Store, users: Sequence[str]) -> list[JournalEntry]:
    """For users who have just lost events."""
    with store.server.session() as session:
        found = zip(users, suppression.read_erasure_records(session, users), strict=True)
    erased = (record_entries(pseudonym(user), own) for user, own in found if own != ErasureRecord())
    return list(chain.from_iterable(erased))


def forgotten_among(entries: Mapping[str, bytes | None], users: Sequence[str]) -> list[bool]:
    known = _decoded(value for key, value in entries.items() if value and key.startswith(USER))
    return [known[pseudonym(user)].cutoff != ALWAYS for user in users]


def _decoded(values: Iterable[bytes]) -> ErasureRecords:
    erasures: ErasureRecords = defaultdict(ErasureRecord)
    for name, packed in map(_decode, values):
        erasures[name] = erasures[name].joined(ErasureRecord.unpack(packed))
    return erasures


def stored_users(store: Store) -> Iterator[JournalEntry]:
    with store.server.session() as session:
        yield from chain.from_iterable(starmap(record_entries, _scan(session)))


def lift_ban(store: Store, user: str) -> tuple[int, list[JournalEntry]]:
    """For all the ids that were banned with `user`. Also returns how many were still banned.

    They count as forgotten now, so that nothing comes back that was sent during the ban.
    """
    with store.server.session() as session:
        if not (ban := suppression.read_erasure_records(session, [user])[0].ban):
            return 0, []
        together = {name: erasure for name, erasure in _scan(session) if erasure.ban == ban}
        banned, now = [name for name in together if together[name].is_banned], read_time(session)
        _join(session, dict.fromkeys(banned, ErasureRecord(cutoff=now, asked=now, lifted=ban)))
        # Also for those lifted before, since an earlier try may not have reached the journal.
        entries = starmap(record_entries, _read(session, together).items())
        return len(banned), list(chain.from_iterable(entries))


def _scan(session: Session) -> Iterator[tuple[bytes, ErasureRecord]]:
    for rows in scan_hash(session, *(bucket.erasure_records for bucket in session.keys.buckets)):
        yield from ((name, ErasureRecord.unpack(packed)) for name, packed in rows)


def stored_purges(store: Store) -> list[JournalEntry]:
    with store.server.session() as session:
        erasures = suppression.read_erasures(session, store.server.keys.buckets)
    return purge_entries(erasures.items())


def purge_entries(fields: Iterable[tuple[bytes, bytes]]) -> list[JournalEntry]:
    """From the fields of the hash of erasures."""
    purges = (pair for pair in fields if pair[0].startswith(suppression.PURGE))
    return [(PURGE + pair[0].decode(), msgspec.msgpack.encode(pair)) for pair in purges]


def redo_purges(recovery: Recovery, values: list[bytes]) -> None:
    store, buckets = recovery.store, recovery.store.server.keys.buckets
    with store.server.session() as session:
        due = {
            field: packed
            for field, packed in map(_decode, values)
            if not all(session.pipeline(*(("HEXISTS", b.erasures, field) for b in buckets)))
        }
        filters = dict(starmap(suppression.read_purge, due.items()))

        def decide(users: list[str], records: Records, *_: object) -> Decision:
            each = [records.matching(f, users) & (records.stamp < at) for at, f in filters.items()]
            return Decision(np.logical_or.reduce(each), {})

        if due:
            steps = scan_users(session)
            for removed in remove_events(store.server, session, recovery.settings, steps, decide):
                recovery.relisted += removed
            items = [item for wanted in filters.values() for item in wanted.items]
            recovery.relisted += chain.from_iterable(store.lists.remove_items(items))
        for purge in due.items():  # Last, since it shows that the purge was done.
            suppression.set_erasure_field(session, buckets, *purge)


def redo_users(recovery: Recovery, values: list[bytes]) -> None:
    store, erasures = recovery.store, _decoded(values)
    with store.server.session() as session:
        stored = _read(session, erasures)
        due = {
            name: erasure
            for name, erasure in erasures.items()
            if recovery.torn or not stored[name].covers(erasure)
        }
        if not due:
            return
        # The times keep events out during the scan. The fingerprints then show that it was done.
        forgotten = {name: erasure for name, erasure in due.items() if erasure.asked != ALWAYS}
        _join(session, {name: each._replace(fingerprints=b"") for name, each in forgotten.items()})
        recovery.relisted += _remove_recorded(recovery, session, due)
        recovery.relisted += _remove_traces(store, session, forgotten)
        _join(session, due)
        stamp = new_stamp(session)
        # These erasure records have no receipts.
        session.call(("HSET", session.keys.state, RESTORED, stamp))


def record_entries(name: bytes, erasure: ErasureRecord) -> Iterator[JournalEntry]:
    """The key depends on the content, so no entry replaces one that says more."""
    whole = ErasureRecord().joined(erasure)
    for start in range(0, len(whole.fingerprints) or 1, _BYTES_AN_ENTRY):
        part = whole._replace(fingerprints=whole.fingerprints[start : start + _BYTES_AN_ENTRY])
        value = msgspec.msgpack.encode((name, part.pack()))
        yield f"{USER}{name.hex()}/{xxh3_64_hexdigest(value)}", value


def _remove_recorded(recovery: Recovery, session: Session, erasures: ErasureRecords) -> list[str]:
    """Only pseudonyms are known, so every id is tried. Returns those whose lists it dropped."""

    def decide(users: list[str], records: Records, stored: list[ErasureRecord]) -> Decision:
        gone = np.zeros(len(records.item), np.bool_)
        for at, user in enumerate(users):
            erasure, own = erasures[pseudonym(user)], slice(*records.offsets[at : at + 2])
            earlier = suppression.forgotten(
                records.time[own], records.stamp[own], erasure.cutoff, erasure.asked
            )
            gone[own] = earlier | erasure.holds(user, records.fingerprint[own])
            # The stored record decides on a ban, since it may know that this one was lifted.
            gone[own] |= stored[at].is_banned
        return Decision(gone, {})

    steps = ([u for u in page if pseudonym(u) in erasures] for page in scan_users(session))
    removed = remove_events(recovery.store.server, session, recovery.settings, steps, decide)
    return list(chain.from_iterable(removed))


def _remove_traces(store: Store, session: Session, erasures: ErasureRecords) -> list[str]:
    """The dead letters and links of forgotten users. Returns those who were linked."""
    if not erasures:
        return []
    store.dead_letters.drop_forgotten(session, lambda user: pseudonym(user) in erasures)
    ends = set(chain.from_iterable(store.aliases.everything().items()))
    linked = [user for user in ends if pseudonym(user) in erasures]
    for page in pages(linked):
        unlink(session, page)
    return linked


def _read(session: Session, names: Iterable[bytes]) -> ErasureRecords:
    asked = {name: ("HGET", bucket_of(session, name).erasure_records, name) for name in names}
    found = map(ErasureRecord.unpack, session.pipeline(*asked.values()))
    return dict(zip(asked, found, strict=True))


def _join(session: Session, erasures: ErasureRecords) -> None:
    pending = list(erasures)
    while pending:
        some, pending = pending[:STEP], pending[STEP:]
        stored, stamp = _read(session, some), new_stamp(session)
        commands = []
        for name, old in stored.items():
            bucket = bucket_of(session, name)
            new = old.joined(erasures[name])._replace(revision=stamp).pack()
            given = name, old.pack()[:8], new, stamp
            commands.append(script(_PUT, [bucket.erasure_records, bucket.erasures], *given))
        replies = zip(some, session.pipeline(*commands), strict=True)
        pending += [name for name, reply in replies if reply is None]
