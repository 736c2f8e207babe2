"""Taking records out of histories, safely beside workers that add to them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bools
from headrace.store.histories.codec import Records
from headrace.store.histories.reading import read_whole
from headrace.store.histories.suppression import ErasureRecord, pseudonym, read_erasure_records
from headrace.store.redis.clock import new_stamp
from headrace.store.redis.keys import placed
from headrace.store.redis.session import Argument, Session, script
from headrace.store.users.credits import ADD_TABLES, MARK_DUE

# KEYS: the erasures, the erasure records, the joint revisions, the credit records, the users who
# are due to be credited again, the active users, then each user's history and list.
# ARGV: the stamp, whether to keep lists, then for each user: the id, the revisions of the history
# and of the erasure record as they were read, the new history, the erasure record's field and its
# new value, if any.
# Returns the users whose history or erasure record changed meanwhile.
_REWRITE = rf"""#!lua flags=allow-oom{ADD_TABLES}{MARK_DUE}
local call, sub, none, conflicts = redis.call, string.sub, '\0\0\0\0\0\0\0\0', {{}}
local function head(revision) return string.format('{{"revision":%.0f,', revision) end
for user = 0, (#ARGV - 2) / 5 - 1 do
  local history, list = KEYS[7 + 2 * user], KEYS[8 + 2 * user]
  local id, revisions, rest, field, erasure = unpack(ARGV, 3 + 5 * user, 7 + 5 * user)
  local revision = call('GETRANGE', history, -8, -1)
  if revision == '' then revision = none end
  if revision .. sub(call('HGET', KEYS[2], field) or none, 1, 8) ~= revisions then
    conflicts[#conflicts + 1] = user
  else
    if erasure ~= '' then call('HSET', KEYS[2], field, erasure) end
    if rest == '' then call('DEL', history) else call('SET', history, rest) end
    local credited = call('HGET', KEYS[4], id)
    if rest == '' then
      if credited then add_tables(KEYS[4] .. ':', cmsgpack.unpack(credited)[1], -1) end
      call('HDEL', KEYS[4], id)
      call('HDEL', KEYS[5], id)
      call('ZREM', KEYS[6], id)
    elseif credited then
      mark_due(KEYS[5], id)
    end
    local old = head(struct.unpack('<i8', revision))
    local kept = ARGV[2] == '1' and rest ~= '' and call('GET', list)
    if kept and sub(kept, 1, #old) == old then
      call('SET', list, head(tonumber(ARGV[1])) .. sub(kept, #old + 1), 'KEEPTTL')
    elseif not (kept and call('HEXISTS', KEYS[3], id) == 1) then
      call('DEL', list)
    end
  end
end
call('HSET', KEYS[1], 'last', ARGV[1])
return conflicts
"""


class Decision(NamedTuple):
    gone: Bools
    """By record."""
    erasures: dict[int, ErasureRecord]
    """Those that change, by the user's place."""


Decide = Callable[[list[str], Records, list[ErasureRecord]], Decision]
"""Is given users, their records and their erasure records."""


def rewrite(
    session: Session, users: list[str], decide: Decide, keep_lists: bool = False
) -> dict[str, int]:
    """Returns how many records each changed user lost. Their lists are dropped.

    With `keep_lists`, a list that was current stays, and takes the history's new revision.
    """
    removed: dict[str, int] = {}
    while users:
        records, erasures = read_whole(session, users), read_erasure_records(session, users)
        revisions = records.revisions()
        stamp = new_stamp(session, after=int(revisions.max()))
        gone, noted = decide(users, records, erasures)
        counts = np.bincount(records.owners()[gone], minlength=len(users))
        changed = sorted({*np.flatnonzero(counts).tolist(), *noted})
        if not changed:
            break
        rests, commands = records.without(gone, stamp), []
        groups = session.keys.groups([users[at] for at in changed])
        for group in groups:
            bucket = group.bucket
            touched = [bucket.erasures, bucket.erasure_records, bucket.joint_revisions]
            touched += bucket.credits, bucket.credits_due, bucket.active
            arguments: list[Argument] = [stamp, int(keep_lists)]
            for at in group.pick(changed):
                read = np.array([revisions[at], erasures[at].revision], np.int64).tobytes()
                erasure = noted[at]._replace(revision=stamp).pack() if at in noted else b""
                touched += bucket.history + users[at], bucket.list + users[at]
                arguments += users[at], read, rests[at], pseudonym(users[at]), erasure
            commands.append(script(_REWRITE, touched, *arguments))
        conflicts = {changed[at] for at in placed(groups, session.pipeline(*commands))}
        removed |= {users[at]: int(counts[at]) for at in changed if at not in conflicts}
        users = [users[at] for at in conflicts]
    return removed
