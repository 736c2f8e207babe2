"""The optimistic append: read histories, encode what they lack, write where nothing changed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from headrace.arrays import ODD, Bools, Keys, Longs, name_key, owners, split
from headrace.events.batch import Events
from headrace.settings.event_types import CLICK
from headrace.store.histories import details
from headrace.store.histories.codec import Records, write_blocks
from headrace.store.histories.dedupe import by_user, unseen
from headrace.store.histories.long_cache import CacheLease, KeySet
from headrace.store.histories.names import name_commands
from headrace.store.histories.reading import in_steps, read_commands, read_replies, read_short
from headrace.store.histories.suppression import (
    Suppressions,
    erasure_record_commands,
    erasures_commands,
)
from headrace.store.histories.watermarks import (
    CHECK_WATERMARKS,
    Progress,
    Rewound,
    advance,
    advance_commands,
    packed_spans,
)
from headrace.store.redis.clock import new_stamp, take_stamp
from headrace.store.redis.keys import BucketUsers, gathered, placed
from headrace.store.redis.session import STEP, Command, Session, script


class PendingBlocks:
    """A batch's events, grouped by user."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self.suppressed = np.zeros(len(events), np.bool_)
        """The events that an erasure has kept out of their blocks."""
        self._offsets, self._rows = by_user(events.user, len(events.users))
        self.newest = np.zeros(len(events.users), np.int64)
        """By user, the time of their newest event."""
        np.maximum.at(self.newest, events.user, events.time)
        self._text, self._text_spans = details.encode(events)
        self._order = None
        if events.orders:
            self._order = details.numbers(self._text.tobytes(), self._text_spans)["order"]

    def counts(self) -> Longs:
        return np.diff(self._offsets)

    def blocks(
        self,
        users: Longs,
        known: Records,
        stamp: int,
        long: dict[int, KeySet] | None = None,
        suppressions: Suppressions | None = None,
    ) -> tuple[list[bytes], Longs]:
        """For each of `users`, a block of the events that `known` lacks, and how many they are.

        `long` has, by place in `users`, the fingerprints of histories that `known` leaves out.
        """
        events = self._events
        offsets, rows = unseen(
            users, self._offsets, self._rows, events.fingerprint, known.offsets, known.fingerprint
        )
        if long or suppressions or self._order is not None:
            new, forms = np.ones(len(rows), np.bool_), [events.fingerprint[rows]]
            if self._order is not None:
                forms.append(forms[0] - self._order[rows])
                new = ~_stored_without_order(forms[0], forms[1], owners(offsets), known)
                # An earlier version's export gives fingerprints that lack their order.
                forms.append(forms[0] + self._order[rows])
                if events.former is not None:
                    forms.append(events.former[rows])
                for form in forms[2:]:
                    new &= ~np.isin(form, known.fingerprint) | (form == forms[0])
            for at, fingerprints in (long or {}).items():
                own = slice(offsets[at], offsets[at + 1])
                for form in forms:
                    new[own] &= ~fingerprints.holds(form[own])
            if suppressions:
                suppressed = suppressions.suppressed(events, rows, owners(offsets))
                for form in forms[1:]:
                    suppressed |= suppressions.removed(form, owners(offsets))
                self.suppressed[rows] = suppressed
                new &= ~suppressed
            offsets, rows = np.flatnonzero(new).searchsorted(offsets), rows[new]
        columns = (events.fingerprint, events.item, events.kind, events.time, events.value)
        blocks = write_blocks(offsets, rows, *columns, self._text, self._text_spans, stamp)
        return split(*blocks), np.diff(offsets)


def _stored_without_order(fingerprint: Keys, bare: Keys, user: Longs, known: Records) -> Bools:
    """Which events are `known` by a `bare` fingerprint, which leaves out their order.

    Histories hold those from before fingerprints covered orders, and for events sent without one.
    """
    order = details.numbers(known.data, known.text_spans).get("order", 0 * known.fingerprint)
    # A click that has only a date may well be another event than a purchase on that date.
    is_vague = (known.kind == np.uint64(name_key(CLICK))) & (known.time % _QUARTER_HOUR == 0)
    user_keys = user.astype(np.uint64) * ODD
    stored = known.fingerprint + known.owners().astype(np.uint64) * ODD
    same_order = np.isin(fingerprint + user_keys, (stored + order)[order != 0])
    return same_order | np.isin(bare + user_keys, stored[(order == 0) & ~is_vague])


_QUARTER_HOUR = 900 * 10**6
"""Midnight in every time zone is a multiple of this."""
_EVENTS_A_STEP = 50_000
ACTIVE_USERS = 10_000
"""The buckets together remember this many users, those with the newest events."""

# KEYS: the watermarks, the erasures, the active users, each user's history and, if they are to be
# dropped, lists.
# ARGV: the spans, the revisions that were read, the suppressions' version in two parts,
# whether to drop lists, where the id starts in a history's key, the users' newest times,
# the highest rank of an active user to drop, each user's block.
# Returns the users whose history or suppressions changed meanwhile, or nil if Redis was rewound.
_APPEND = rf"""#!lua{CHECK_WATERMARKS}
local KEYS, ARGV, call, sub = KEYS, ARGV, redis.call, string.sub
local revisions, users, conflicts = ARGV[2], #ARGV - 8, {{}}
local drops_lists = ARGV[5] == '1'
local same_purges = call('HLEN', KEYS[2]) == tonumber(ARGV[3])
-- An empty history has no revision to show that it was filled and erased in the meantime.
local empty = (call('HGET', KEYS[2], 'last') or '') == ARGV[4] and '\0\0\0\0\0\0\0\0' or ''
-- Lua hashes every byte that it reads, so a worker rewrites only shorter histories than an import.
local short = drops_lists and 2048 or 256
local from, lists, active, id_start = tostring(-short), {{}}, {{}}, tonumber(ARGV[6])
local function append(key, block, as_read)
  if as_read == empty and call('SET', key, block, 'NX') then return true end
  local tail = call('GETRANGE', key, from, '-1')
  if as_read ~= (tail == '' and empty or sub(tail, -8)) then return false end
  -- APPEND doubles a string's allocation, so a short history is rewritten at its exact size.
  if #tail < short then call('SET', key, tail .. block) else call('APPEND', key, block) end
  return true
end
for user = 1, users do
  local block = ARGV[8 + user]
  if block ~= '' then
    if same_purges and append(KEYS[3 + user], block, sub(revisions, 8 * user - 7, 8 * user)) then
      if drops_lists then lists[#lists + 1] = KEYS[3 + users + user] end
      active[#active + 1] = struct.unpack('<i8', ARGV[7], 8 * user - 7)
      active[#active + 1] = sub(KEYS[3 + user], id_start)
    else
      conflicts[#conflicts + 1] = user - 1
    end
  end
end
for first = 1, #lists, 1000 do call('DEL', unpack(lists, first, math.min(first + 999, #lists))) end
for first = 1, #active, 1000 do
  call('ZADD', KEYS[3], 'GT', unpack(active, first, math.min(first + 999, #active)))
  call('ZREMRANGEBYRANK', KEYS[3], 0, ARGV[8])
end
if #conflicts == 0 then raise_watermarks() end
return conflicts
"""


@dataclass(slots=True)
class AppendResult:
    """By user: the history's bytes after the append, and how many records it had and gained.

    For a history that the lease holds, only the new block counts.
    """

    stored: list[bytes]
    known: Longs
    added: Longs
    stamp: int


class Appender:
    """Appends one batch. Its names go in first, so that no record ever lacks its text."""

    def __init__(self, session: Session, events: Events, drop_lists: bool) -> None:
        self._session, self._keys, self._drop_lists = session, session.keys, drop_lists
        columns = events.user, events.item, events.kind
        self._unsent_names = list(name_commands(session.keys, events.names, events.users, *columns))
        self._users, self._pending = events.users, PendingBlocks(events)
        self.any_links = False
        """Whether the store had any links just after the last `append`."""

    def suppressed(self) -> int:
        """How many of the events an erasure has kept out."""
        return int(np.count_nonzero(self._pending.suppressed))

    def append(self, rows: Longs, progress: Progress | None, lease: CacheLease) -> AppendResult:
        """Appends the events of the users at `rows`, and then raises the watermarks."""
        result, conflicts = self._attempt(rows, progress, lease)
        while len(conflicts):
            again, new_conflicts = self._attempt(rows[conflicts], progress, lease)
            result.known[conflicts], result.added[conflicts] = again.known, again.added
            for place, stored in zip(conflicts.tolist(), again.stored, strict=True):
                result.stored[place] = stored
            conflicts = conflicts[new_conflicts]
        return result

    def load(self) -> Iterator[tuple[int, int]]:
        """Appends every user's events. Yields, step by step, how many were read and were new.

        Redis writes each step while the next is encoded.
        """
        session, counts = self._session, self._pending.counts()
        steps, raced, keys = _steps(counts), [], self._keys
        exists = [("EXISTS", bucket.erasures) for bucket in keys.buckets]
        any_erased = any(session.pipeline(*exists, *self._take_names())[: len(exists)])

        def ask(rows: Longs) -> tuple[list[str], list[BucketUsers]]:
            groups = keys.groups(users := self._named(rows))
            suppressed = groups if any_erased else []
            suppressions = (
                *erasures_commands(group.bucket for group in suppressed),
                *erasure_record_commands(suppressed),
            )
            session.send(*read_commands(groups), take_stamp(keys), *suppressions)
            return users, groups

        def confirm(rows: Longs, groups: list[BucketUsers], added: Longs) -> tuple[int, int]:
            if conflicts := placed(groups, session.receive_many(len(groups))):
                raced.append(rows[conflicts])
                counts[rows[conflicts]] = added[conflicts] = 0
            return int(counts[rows].sum()), int(added.sum())

        following, unconfirmed = ask(steps[0]), None
        for rows, next_rows in zip(steps, [*steps[1:], None], strict=True):
            users, groups = following
            replies, stamp = session.receive_many(len(groups)), session.receive()
            suppressed = groups if any_erased else []
            erasures = {group.bucket: session.receive() for group in suppressed}
            suppressions = Suppressions(
                users, erasures, gathered(suppressed, session.receive_many(len(suppressed)))
            )
            if next_rows is not None:
                following = ask(next_rows)
            known = Records.decode(users, read_replies(groups, replies))
            blocks, added = self._pending.blocks(rows, known, stamp, None, suppressions)
            revisions = known.revisions()
            revisions[revisions >= stamp] = -1  # The script refuses these, so they are redone.
            newest, spans = self._newest(rows, stamp), packed_spans(None)
            session.send(*self._writes(groups, revisions, newest, blocks, suppressions, spans))
            if unconfirmed:
                yield confirm(*unconfirmed)
            unconfirmed = rows, groups, added
        yield confirm(rows, groups, added)
        for rows in raced:
            added = self.append(rows, None, CacheLease()).added
            yield int(self._pending.counts()[rows].sum()), int(added.sum())

    def _attempt(
        self, rows: Longs, progress: Progress | None, lease: CacheLease
    ) -> tuple[AppendResult, Longs]:
        session, keys, users = self._session, self._keys, self._named(rows)
        groups = in_steps(keys.groups(users))
        buckets = list(dict.fromkeys(group.bucket for group in groups))
        # A script may raise its bucket's watermarks only if it writes all of the bucket's users.
        # If they need several scripts, those only check the watermarks, which are raised after.
        is_stepwise = len(groups) > len(buckets)
        spans = packed_spans(progress, only_check=is_stepwise)
        after_reading = take_stamp(keys), *erasures_commands(buckets), *self._take_names()
        before, (stamp, *answers) = read_short(session, users, lease, *after_reading)
        suppressions = Suppressions.read(session, users, dict(zip(buckets, answers, strict=False)))
        known = Records.decode(users, before)
        revisions = lease.revisions(users, known)
        if stamp <= (newest := int(revisions.max(initial=0))):
            stamp = new_stamp(session, after=newest)
        blocks, added = self._pending.blocks(
            rows, known, stamp, lease.fingerprints(users), suppressions
        )
        active = self._newest(rows, stamp)
        writes = self._writes(groups, revisions, active, blocks, suppressions, spans)
        if progress:  # The watermarks of buckets that get no events are checked and raised too.
            written = {bucket.watermarks for bucket in buckets}
            writes += advance_commands((k for k in keys.watermarks if k not in written), spans)
        session.send(*writes)
        after = list(map(bytes.__add__, before, blocks))
        appended = AppendResult(after, np.diff(known.offsets), added, stamp)
        session.fence()
        session.send(("EXISTS", keys.aliases))
        replies, self.any_links = session.receive_many(len(writes)), bool(session.receive())
        if None in replies:
            raise Rewound
        conflicts = placed(groups, replies[: len(groups)])
        if progress and is_stepwise and not conflicts:
            advance(session, progress)
        return appended, np.array(conflicts, np.int64)

    def _take_names(self) -> list[Command]:
        """They are sent once, with the first read, and so are stored before any history is."""
        commands, self._unsent_names = self._unsent_names, []
        return commands

    def _named(self, rows: Longs) -> list[str]:
        return list(map(self._users.__getitem__, rows.tolist()))

    def _newest(self, rows: Longs, stamp: int) -> Longs:
        return np.minimum(self._pending.newest[rows], stamp)

    def _writes(
        self,
        groups: list[BucketUsers],
        revisions: Longs,
        newest: Longs,
        blocks: list[bytes],
        suppressions: Suppressions,
        spans: bytes,
    ) -> list[Command]:
        writes, kept = [], ACTIVE_USERS // len(self._keys.buckets)
        for group in groups:
            bucket, users, own = group.bucket, group.users, group.pick(blocks)
            touched = [bucket.watermarks, bucket.erasures, bucket.active]
            touched += map(bucket.history.__add__, users)
            if self._drop_lists:
                touched += map(bucket.list.__add__, users)
            as_read = group.take(revisions).tobytes(), *suppressions.version(bucket)
            active = len(bucket.history.encode()) + 1, group.take(newest).tobytes(), -kept - 1
            drops = int(self._drop_lists)
            writes.append(script(_APPEND, touched, spans, *as_read, drops, *active, *own))
        return writes


def _steps(counts: Longs) -> list[Longs]:
    """One or more runs of users, each short enough not to hold Redis for long."""
    step = np.cumsum(np.maximum(counts, _EVENTS_A_STEP // STEP)) // _EVENTS_A_STEP
    return np.split(np.arange(len(counts)), np.flatnonzero(np.diff(step)) + 1)
