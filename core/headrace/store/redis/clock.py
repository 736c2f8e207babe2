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
local function next_stamp(state, own, after)
  local now, last = read_clock(state, own)
  local stamp = math.max(now, last + 1, (after or 0) + 1)
  redis.call('HSET', state, 'stamp', string.format('%.0f', stamp))
  return stamp
end
"""

_READ = f"#!lua flags=no-writes{NEXT_STAMP}return (read_clock(KEYS[1], ARGV[1]))"
_TAKE = f"#!lua{NEXT_STAMP}return next_stamp(KEYS[1], ARGV[1])"
_TAKE_AFTER = f"#!lua flags=allow-oom{NEXT_STAMP}return next_stamp(KEYS[1], ARGV[1], ARGV[2])"


def own_time() -> int:
    return time.time_ns() // 1000


def read_time(redis: Server | Session) -> int:
    return int(redis.call(script(_READ, [redis.keys.state], own_time())))


def time_from(session: Session, reply: list[bytes]) -> int:
    """As `read_time`, from the reply to a `TIME` that went with other commands, which is faster."""
    now = int(reply[0]) * 1_000_000 + int(reply[1])
    return now if now <= own_time() + _MOST_AHEAD else read_time(session)


def take_stamp(keys: KeyNames) -> Command:
    return script(_TAKE, [keys.state], own_time())


def new_stamp(redis: Server | Session, after: int = 0) -> int:
    """Takes a stamp now, even on a full Redis. It is later than `after`, a history's revision.

    A cluster keeps the last stamp on another node than the history, and that may have lost data.
    """
    return int(redis.call(script(_TAKE_AFTER, [redis.keys.state], own_time(), after)))
