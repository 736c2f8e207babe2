"""The optimistic append: read histories, encode what they lack, write where nothing changed."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from headrace.arrays import Longs
from headrace.events.batch import Events
from headrace.store.clock import take_stamp
from headrace.store.keys import KeyNames
from headrace.store.long_cache import Loan
from headrace.store.reading import STEP, read_command, read_reply, read_short
from headrace.store.records import Arrivals, Records
from headrace.store.server import Command, Session, script
from headrace.store.watermarks import CHECK_WATERMARKS, Progress, Rewound, packed_spans

_EVENTS_A_STEP = 50_000

# KEYS: the watermarks, each user's history and, if they are to be dropped, each user's list.
# ARGV: the spans, the revisions that were read, each user's block.
# Returns the users whose history changed meanwhile, or nil if Redis was rewound.
_APPEND = rf"""#!lua{CHECK_WATERMARKS}
local KEYS, ARGV, call, sub = KEYS, ARGV, redis.call, string.sub
local revisions, users, lost = ARGV[2], #ARGV - 2, {{}}
-- Lua hashes every byte that it is handed, so a worker rewrites less than an import does.
local short = #KEYS > 1 + users and 2048 or 256
local from = tostring(-short)
for user = 1, users do
  local key, block = KEYS[1 + user], ARGV[2 + user]
  if block ~= '' then
    local tail = call('GETRANGE', key, from, '-1')
    local revision = tail == '' and '\0\0\0\0\0\0\0\0' or sub(tail, -8)
    if revision == sub(revisions, 8 * user - 7, 8 * user) then
      -- APPEND doubles a string's allocation, so a short history is rewritten at its exact size.
      if #tail < short then call('SET', key, tail .. block) else call('APPEND', key, block) end
      local list = KEYS[1 + users + user]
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
        steps, raced = _steps(counts), []

        def ask(rows: Longs) -> list[str]:
            users = self._named(rows)
            session.send(read_command(self._keys, users), take_stamp(self._keys))
            return users

        def confirm(rows: Longs, added: Longs) -> tuple[int, int]:
            if lost := session.receive():
                raced.append(rows[lost])
                counts[rows[lost]] = added[lost] = 0
            return int(counts[rows].sum()), int(added.sum())

        following, unconfirmed = ask(steps[0]), None
        for rows, next_rows in zip(steps, [*steps[1:], None], strict=True):
            users, reply, stamp = following, session.receive(), session.receive()
            if next_rows is not None:
                following = ask(next_rows)
            known = Records.decode(users, read_reply(reply))
            blocks, added = self._arrivals.blocks(rows, known, stamp)
            session.send(self._write(users, known.revisions(), blocks, None))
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
        session, users = self._session, self._named(rows)
        # The stamp is taken after the read, so it is later than every block that was read.
        before, stamp = read_short(session, self._keys, users, loan, take_stamp(self._keys))
        known = Records.decode(users, before)
        blocks, added = self._arrivals.blocks(rows, known, stamp, loan.fingerprints(users))
        session.send(self._write(users, loan.revisions(users, known), blocks, progress))
        after = list(map(bytes.__add__, before, blocks))
        appended = Appended(after, np.diff(known.offsets), added, stamp)
        if (lost := session.receive()) is None:
            raise Rewound
        return appended, np.array(lost, np.int64)

    def _named(self, rows: Longs) -> list[str]:
        return list(map(self._users.__getitem__, rows.tolist()))

    def _write(
        self, users: list[str], revisions: Longs, blocks: list[bytes], progress: Progress | None
    ) -> Command:
        touched = [self._keys.watermarks, *map(self._keys.history.__add__, users)]
        if self._drop_lists:
            touched += map(self._keys.list.__add__, users)
        return script(_APPEND, touched, packed_spans(progress), revisions.tobytes(), *blocks)


def _steps(counts: Longs) -> list[Longs]:
    """One or more runs of users, each short enough not to hold Redis for long."""
    step = np.cumsum(np.maximum(counts, _EVENTS_A_STEP // STEP)) // _EVENTS_A_STEP
    return np.split(np.arange(len(counts)), np.flatnonzero(np.diff(step)) + 1)
