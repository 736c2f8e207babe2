"""The time, and the stamps that put writes in order. Both are in Unix microseconds.

Stamps follow the time, but never go back and are never reused. After one that was too late, they
are all too late, so a stamp must never be taken for the present time.
"""

import time

from headrace.store.redis.connection import Server
from headrace.store.redis.keys import KeyNames
from headrace.store.redis.session import Command, Session, script

TIME: Command = ("TIME",)
_MOST_AHEAD = 300_000_000

# Processes share Redis's clock. But what a late time does cannot be undone: it ends embargoes, and
# removes events for their age. So the caller's clock, `own`, stands in for a reading that is far
# ahead of both it and the last stamp.
NEXT_STAMP = f"""
local function read_clock(state, own)
  local time, last = redis.call('TIME'), tonumber(redis.call('HGET', state, 'stamp') or 0)
  local now = time[1] * 1000000 + time[2]
  if own and now > math.max(own, last) + {_MOST_AHEAD} then now = tonumber(own) end
  return now, last
end
local function next_stamp(state, own)
  local now, last = read_clock(state, own)
  local stamp = math.max(now, last + 1)
  redis.call('HSET', state, 'stamp', string.format('%.0f', stamp))
  return stamp
end
"""

_READ = f"#!lua flags=no-writes{NEXT_STAMP}return (read_clock(KEYS[1], ARGV[1]))"
_NEXT = f"{NEXT_STAMP}return next_stamp(KEYS[1], ARGV[1])"
_AFTER = f"""#!lua flags=allow-oom
local last = tonumber(redis.call('HGET', KEYS[1], 'stamp') or 0)
if last < tonumber(ARGV[2]) then redis.call('HSET', KEYS[1], 'stamp', ARGV[2]) end{_NEXT}
"""


def own_time() -> int:
    return time.time_ns() // 1000


def read_time(redis: Server | Session) -> int:
    return int(redis.call(script(_READ, [redis.keys.state], own_time())))


def time_from(session: Session, reply: list[bytes]) -> int:
    """As `read_time`, from the reply to a `TIME` that went with other commands, which is faster."""
    now = int(reply[0]) * 1_000_000 + int(reply[1])
    return now if now <= own_time() + _MOST_AHEAD else read_time(session)


def take_stamp(keys: KeyNames) -> Command:
    return script(f"#!lua{_NEXT}", [keys.state], own_time())


def erasure_stamp(keys: KeyNames) -> Command:
    """Works on a full Redis too."""
    return script(f"#!lua flags=allow-oom{_NEXT}", [keys.state], own_time())


def later_than(session: Session, stamp: int, revision: int) -> int:
    """`stamp`, or a new one if a history that was read along with it already has a later one.

    A cluster keeps the last stamp on another node, which may answer first or have gone back.
    """
    if stamp > revision:
        return stamp
    return int(session.call(script(_AFTER, [session.keys.state], own_time(), revision)))
