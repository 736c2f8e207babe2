"""Each user's record of what they add to the outcomes, their bucket's totals, and who is due.

A script changes a record and the totals together, so the totals are always the records' sum.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from headrace.outcomes.credit import Tables
from headrace.store.redis.session import Command, Session, as_dict, pages, scan_keys, script

DAYS_KEPT = 400
CLOSED = "closed:"
"""Starts the name of a table that holds what events past retention had added."""


class CreditRecord(msgspec.Struct, array_like=True):
    tables: Tables = {}
    since: int = 0
    """Earlier events are about to be removed by retention, and count in the closed tables."""
    prices: dict[str, float] = {}
    """The catalogue's, by fingerprint, so that a new price does not change an old purchase."""


ADD_TABLES = f"""
local function add_tables(stem, tables, sign)
  for name, fields in pairs(tables) do
    local key, day = stem .. name, string.match(name, 'day:(.+)')
    for field, amount in pairs(fields) do
      if redis.call('HINCRBY', key, field, string.format('%.0f', sign * amount)) == 0 then
        redis.call('HDEL', key, field)
      end
    end
    if day then redis.call('EXPIREAT', key, string.format('%.0f', (day + {DAYS_KEPT}) * 86400)) end
  end
end
"""
"""The tables' keys are not declared, which Redis allows since they have the bucket's tag."""

MARK_DUE = """
local function mark_due(key, user)
  redis.call('HSET', key, user, table.concat(redis.call('TIME'), '.'))
end
"""
"""The time tells whoever credits a user that they were marked again meanwhile."""

# KEYS: the records, then each user's history. ARGV: for each user the id, the history's revision
# and the record as they were read, the new record, and the changes to the totals.
# Returns the users whose history or record changed meanwhile.
_SWAP = f"""#!lua flags=allow-oom{ADD_TABLES}
local conflicts = {{}}
for at = 0, #ARGV / 5 - 1 do
  local user, revision, old, new, changes = unpack(ARGV, 1 + 5 * at, 5 + 5 * at)
  if redis.call('GETRANGE', KEYS[2 + at], -8, -1) ~= revision
      or (redis.call('HGET', KEYS[1], user) or '') ~= old then
    conflicts[#conflicts + 1] = user
  else
    if new == '' then redis.call('HDEL', KEYS[1], user)
    else redis.call('HSET', KEYS[1], user, new) end
    add_tables(KEYS[1] .. ':', cmsgpack.unpack(changes), 1)
  end
end
return conflicts
"""

# KEYS: the users who are due, then each user's history. ARGV: each user.
# The check keeps out the id of a user who has just been forgotten.
_MARK = f"""#!lua flags=allow-oom{MARK_DUE}
for at, user in ipairs(ARGV) do
  if redis.call('EXISTS', KEYS[1 + at]) == 1 then mark_due(KEYS[1], user) end
end
"""

# KEYS: the users who are due. ARGV: each user, and their mark as it was read.
_DONE = """#!lua flags=allow-oom
for at = 1, #ARGV, 2 do
  if redis.call('HGET', KEYS[1], ARGV[at]) == ARGV[at + 1] then
    redis.call('HDEL', KEYS[1], ARGV[at])
  end
end
"""

Swap = tuple[str, bytes, bytes, bytes, bytes]


def swap_records(session: Session, swaps: Sequence[Swap]) -> Iterator[Command]:
    for group in session.keys.groups([swap[0] for swap in swaps]):
        for some in pages(group.pick(swaps), 100):
            touched = [group.bucket.credits, *(group.bucket.history + swap[0] for swap in some)]
            yield script(_SWAP, touched, *(part for swap in some for part in swap))


def marking_due(session: Session, users: Sequence[str]) -> Iterator[Command]:
    for bucket, own, _ in session.keys.groups(users):
        for some in pages(own):
            yield script(_MARK, [bucket.credits_due, *map(bucket.history.__add__, some)], *some)


def some_due(session: Session, about: int) -> dict[str, bytes]:
    """With their marks. They are drawn by chance, so workers seldom share one."""
    buckets = session.keys.buckets
    count = max(about // len(buckets), 10)
    asked = (("HRANDFIELD", bucket.credits_due, count, "WITHVALUES") for bucket in buckets)
    found = (as_dict(reply).items() for reply in session.pipeline(*asked))
    return {user.decode(): marks for some in found for user, marks in some}


def no_longer_due(session: Session, due: Mapping[str, bytes]) -> Iterator[Command]:
    for bucket, users, _ in session.keys.groups(list(due)):
        yield script(_DONE, [bucket.credits_due], *(x for u in users for x in (u, due[u])))


def read_tables(session: Session, names: Sequence[str]) -> Tables:
    """The sums over all buckets, with what is closed."""
    stems = [f"{b.credits}:{closed}" for b in session.keys.buckets for closed in ("", CLOSED)]
    sums: Tables = {name: defaultdict(int) for name in names}
    for some in pages([(stem, name) for name in names for stem in stems]):
        replies = session.pipeline(*(("HGETALL", stem + name) for stem, name in some))
        for (_, name), reply in zip(some, replies, strict=True):
            for field, amount in as_dict(reply).items():
                sums[name][field.decode()] += int(amount)
    return sums


def closed_tables(session: Session) -> Iterator[list[tuple[str, dict[str, int]]]]:
    """All that a backup needs, since the rest is counted again from its histories."""
    for bucket in session.keys.buckets:
        stem = bucket.credits + ":"
        for key in {key for page in scan_keys(session, stem + CLOSED) for key in page}:
            found = as_dict(session.call(("HGETALL", key))).items()
            yield [(key[len(stem) :].decode(), {f.decode(): int(n) for f, n in found})]


def restore_closed(session: Session, rows: Iterable[tuple[str, dict[str, int]]]) -> None:
    source = f"#!lua{ADD_TABLES}add_tables(KEYS[1] .. ':', cmsgpack.unpack(ARGV[1]), 1)"
    session.call(
        script(source, [session.keys.buckets[0].credits], msgspec.msgpack.encode(dict(rows)))
    )
