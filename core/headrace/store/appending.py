"""The optimistic append: read histories, encode what they lack, write where nothing changed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from headrace.arrays import Longs
from headrace.events.batch import Events
from headrace.store.bars import Bars, erasures_command, marks_command
from headrace.store.clock import take_stamp
from headrace.store.keys import KeyNames
from headrace.store.links import any_links_command
from headrace.store.long_cache import Loan
from headrace.store.reading import read_command, read_reply, read_short
from headrace.store.records import Arrivals, Records
from headrace.store.scanning import STEP
from headrace.store.server import Command, Session, script
from headrace.store.watermarks import CHECK_WATERMARKS, Progress, Rewound, packed_spans

_EVENTS_A_STEP = 50_000

# KEYS: the watermarks, the erasures, each user's history and, if they are to be dropped, lists.
# ARGV: the spans, the revisions that were read, the bars' version in two parts, each user's block.
# Returns the users whose history or bars changed meanwhile, or nil if Redis was rewound.
_APPEND = rf"""#!lua{CHECK_WATERMARKS}
local KEYS, ARGV, call, sub = KEYS, ARGV, redis.call, string.sub
local revisions, users, lost = ARGV[2], #ARGV - 4, {{}}
local same_purges = call('HLEN', KEYS[2]) == tonumber(ARGV[3])
-- An empty history has no revision to show that it was filled and erased in the meantime.
local empty = (call('HGET', KEYS[2], 'last') or '') == ARGV[4] and '\0\0\0\0\0\0\0\0' or ''
-- Lua hashes every byte that it is handed, so a worker rewrites less than an import does.
local short = #KEYS > 2 + users and 2048 or 256
local from = tostring(-short)
for user = 1, users do
  local key, block = KEYS[2 + user], ARGV[4 + user]
  if block ~= '' then
    local tail = call('GETRANGE', key, from, '-1')
    local revision = tail == '' and empty or sub(tail, -8)
    if same_purges and revision == sub(revisions, 8 * user - 7, 8 * user) then
      -- APPEND doubles a string's allocation, so a short history is rewritten at its exact size.
      if #tail < short then call('SET', key, tail .. block) else call('APPEND', key, block) end
      local list = KEYS[2 + users + user]
      if list then call('DEL', list) end
    else
      lost[#lost + 1] = user - 1
    end
  end
end
if #lost == 0 then raise_watermarks() end
return lost
"""


@dataclass(slots=True)
class Appended:
    """By user: the history's bytes after the append, and how many records it had and gained.

    For a history that the loan holds, only the new block counts.
    """

    stored: list[bytes]
    known: Longs
    added: Longs
    stamp: int


class Appender:
    """Appends one batch. Its names go in first, so that no record ever lacks its text."""

    def __init__(self, session: Session, keys: KeyNames, events: Events, drop_lists: bool) -> None:
        self._session, self._keys, self._drop_lists = session, keys, drop_lists
        names = [part for pair in events.names.items() for part in pair]
        for start in range(0, len(names), 2 * STEP):
            session.post(("HSET", keys.names, *names[start : start + 2 * STEP]))
        self._users, self._arrivals = events.users, Arrivals(events)
        self.any_links = False
        """Whether the store had any links just after the last `append`."""

    def barred(self) -> int:
        """How many of the events an erasure has kept out."""
        return int(np.count_nonzero(self._arrivals.barred))

    def append(self, rows: Longs, progress: Progress | None, loan: Loan) -> Appended:
        """Appends the events of the users at `rows`. Watermarks rise with the last of them."""
        result, lost = self._attempt(rows, progress, loan)
        while len(lost):
            again, lost_again = self._attempt(rows[lost], progress, loan)
            result.known[lost], result.added[lost] = again.known, again.added
            for place, stored in zip(lost.tolist(), again.stored, strict=True):
                result.stored[place] = stored
            lost = lost[lost_again]
        return result

    def load(self) -> Iterator[tuple[int, int]]:
        """Appends every user's events. Yields, step by step, how many were read and were new.

        Redis writes each step while the next is encoded.
        """
        session, counts = self._session, self._arrivals.counts()
        steps, raced, keys = _steps(counts), [], self._keys
        any_erased = session.call(("EXISTS", keys.erasures))

        def ask(rows: Longs) -> list[str]:
            users = self._named(rows)
            bars = (erasures_command(keys), marks_command(keys, users)) if any_erased else ()
            session.send(read_command(keys, users), take_stamp(keys), *bars)
            return users

        def confirm(rows: Longs, added: Longs) -> tuple[int, int]:
            if lost := session.receive():
                raced.append(rows[lost])
                counts[rows[lost]] = added[lost] = 0
            return int(counts[rows].sum()), int(added.sum())

        following, unconfirmed = ask(steps[0]), None
        for rows, next_rows in zip(steps, [*steps[1:], None], strict=True):
            users, reply, stamp = following, session.receive(), session.receive()
            barring = (session.receive(), session.receive()) if any_erased else ((), ())
            bars = Bars(users, *barring)
            if next_rows is not None:
                following = ask(next_rows)
            known = Records.decode(users, read_reply(reply))
            blocks, added = self._arrivals.blocks(rows, known, stamp, None, bars)
            session.send(self._write(users, known.revisions(), blocks, bars, None))
            if unconfirmed:
                yield confirm(*unconfirmed)
            unconfirmed = rows, added
        yield confirm(rows, added)
        for rows in raced:
            added = self.append(rows, None, Loan()).added
            yield int(self._arrivals.counts()[rows].sum()), int(added.sum())

    def _attempt(
        self, rows: Longs, progress: Progress | None, loan: Loan
    ) -> tuple[Appended, Longs]:
        session, keys, users = self._session, self._keys, self._named(rows)
        # The stamp is taken after the read, so it is later than every block that was read.
        after_reading = take_stamp(keys), erasures_command(keys)
        before, (stamp, erasures) = read_short(session, keys, users, loan, *after_reading)
        bars = Bars.read(session, keys, users, erasures)
        known = Records.decode(users, before)
        blocks, added = self._arrivals.blocks(rows, known, stamp, loan.fingerprints(users), bars)
        write = self._write(users, loan.revisions(users, known), blocks, bars, progress)
        session.send(write, any_links_command(keys))
        after = list(map(bytes.__add__, before, blocks))
        appended = Appended(after, np.diff(known.offsets), added, stamp)
        lost, self.any_links = session.receive(), bool(session.receive())
        if lost is None:
            raise Rewound
        return appended, np.array(lost, np.int64)

    def _named(self, rows: Longs) -> list[str]:
        return list(map(self._users.__getitem__, rows.tolist()))

    def _write(
        self,
        users: list[str],
        revisions: Longs,
        blocks: list[bytes],
        bars: Bars,
        progress: Progress | None,
    ) -> Command:
        keys = self._keys
        touched = [keys.watermarks, keys.erasures, *map(keys.history.__add__, users)]
        if self._drop_lists:
            touched += map(keys.list.__add__, users)
        as_read = revisions.tobytes(), *bars.version
        return script(_APPEND, touched, packed_spans(progress), *as_read, *blocks)


def _steps(counts: Longs) -> list[Longs]:
    """One or more runs of users, each short enough not to hold Redis for long."""
    step = np.cumsum(np.maximum(counts, _EVENTS_A_STEP // STEP)) // _EVENTS_A_STEP
    return np.split(np.arange(len(counts)), np.flatnonzero(np.diff(step)) + 1)
