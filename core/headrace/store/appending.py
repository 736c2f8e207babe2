"""The optimistic append: read histories, encode what they lack, write where nothing changed."""

from dataclasses import dataclass

import numpy as np

from headrace.arrays import Longs
from headrace.events.batch import Events
from headrace.store.clock import take_stamp
from headrace.store.keys import KeyNames
from headrace.store.records import Arrivals, Records
from headrace.store.server import Command, Session, script
from headrace.store.watermarks import Progress, Rewound, packed_spans

STEP = 1000
"""How many keys or fields a bulk command takes, so that others never wait long for Redis."""

# KEYS: the watermarks, each user's history and, if they are to be dropped, each user's list.
# ARGV: the spans, the revisions that were read, each user's block.
# Returns the users whose history changed meanwhile, or nil if Redis was rewound.
_APPEND = r"""#!lua
local spans, revisions, users = cjson.decode(ARGV[1]), ARGV[2], #ARGV - 2
for _, span in ipairs(spans) do
  span.watermark = tonumber(redis.call('HGET', KEYS[1], span[1]) or -1)
  if span.watermark < span[2] then return false end
end
local call, sub, lost = redis.call, string.sub, {}
for user = 1, users do
  local key, block = KEYS[1 + user], ARGV[2 + user]
  if block ~= '' then
    local tail = call('GETRANGE', key, '-2048', '-1')
    local revision = tail == '' and '\0\0\0\0\0\0\0\0' or sub(tail, -8)
    if revision == sub(revisions, 8 * user - 7, 8 * user) then
      -- APPEND doubles a string's allocation, so a short history is rewritten at its exact size.
      if #tail < 2048 then call('SET', key, tail .. block) else call('APPEND', key, block) end
      local list = KEYS[1 + users + user]
      if list then call('DEL', list) end
    else
      lost[#lost + 1] = user - 1
    end
  end
end
if #lost == 0 then
  for _, span in ipairs(spans) do
    if span.watermark < tonumber(span[3]) then call('HSET', KEYS[1], span[1], span[3]) end
  end
end
return lost
"""


@dataclass(slots=True)
class Appended:
    """By user: the history's bytes after the append, and how many records it had and gained."""

    stored: list[bytes]
    known: Longs
    added: Longs
    stamp: int


def read_command(keys: KeyNames, users: list[str]) -> Command:
    # The extra key keeps the command valid when there are no users.
    return ("MGET", *map(keys.history.__add__, users), keys.list_promotion)


def read_reply(reply: list[bytes | None]) -> list[bytes]:
    return [history or b"" for history in reply[:-1]]


class Appender:
    """Appends one batch. Its names go in first, so that no record ever lacks its text."""

    def __init__(self, session: Session, keys: KeyNames, events: Events, drop_lists: bool) -> None:
        self._session, self._keys, self._drop_lists = session, keys, drop_lists
        self._users, self._arrivals = events.users, Arrivals(events)
        names = [part for pair in events.names.items() for part in pair]
        for start in range(0, len(names), 2 * STEP):
            session.call(("HSET", keys.names, *names[start : start + 2 * STEP]))

    def append(self, rows: Longs, progress: Progress | None) -> Appended:
        """Appends the events of the users at `rows`. Watermarks rise with the last of them."""
        result, lost = self._attempt(rows, progress)
        while len(lost):
            again, lost_again = self._attempt(rows[lost], progress)
            result.known[lost], result.added[lost] = again.known, again.added
            for place, stored in zip(lost.tolist(), again.stored, strict=True):
                result.stored[place] = stored
            lost = lost[lost_again]
        return result

    def _attempt(self, rows: Longs, progress: Progress | None) -> tuple[Appended, Longs]:
        keys, users = self._keys, list(map(self._users.__getitem__, rows.tolist()))
        # The stamp is taken after the read, so it is later than every block that was read.
        reply, stamp = self._session.pipeline(read_command(keys, users), take_stamp(keys))
        before = read_reply(reply)
        known = Records.decode(users, before)
        blocks, added = self._arrivals.blocks(rows, known, stamp)

        touched = [keys.watermarks, *map(keys.history.__add__, users)]
        if self._drop_lists:
            touched += map(keys.list.__add__, users)
        revisions = known.revisions().tobytes()
        lost = self._session.call(
            script(_APPEND, touched, packed_spans(progress), revisions, *blocks)
        )
        if lost is None:
            raise Rewound("Redis came back with older data than this worker had stored")
        after = list(map(bytes.__add__, before, blocks))
        return Appended(after, np.diff(known.offsets), added, stamp), np.array(lost, np.int64)
