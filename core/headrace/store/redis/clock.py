"""Stamps: Unix microseconds by Redis's clock, strictly increasing and never reused."""

from headrace.store.redis.keys import KeyNames
from headrace.store.redis.session import Command, Session, script

NEXT_STAMP = """
local function next_stamp(state)
  local now = redis.call('TIME')
  local last = tonumber(redis.call('HGET', state, 'stamp') or 0)
  local stamp = math.max(now[1] * 1000000 + now[2], last + 1)
  redis.call('HSET', state, 'stamp', string.format('%.0f', stamp))
  return stamp
end
"""


_AFTER = f"""#!lua flags=allow-oom{NEXT_STAMP}
local last = tonumber(redis.call('HGET', KEYS[1], 'stamp') or 0)
if last < tonumber(ARGV[1]) then redis.call('HSET', KEYS[1], 'stamp', ARGV[1]) end
return next_stamp(KEYS[1])
"""


def take_stamp(keys: KeyNames) -> Command:
    return script(f"#!lua{NEXT_STAMP}return next_stamp(KEYS[1])", [keys.state])


def erasure_stamp(keys: KeyNames) -> Command:
    """Works on a full Redis too."""
    return script(f"#!lua flags=allow-oom{NEXT_STAMP}return next_stamp(KEYS[1])", [keys.state])


def later_than(session: Session, stamp: int, revision: int) -> int:
    """`stamp`, or a new one if a history that was read along with it already has a later one.

    A cluster keeps the clock on another node, which may answer first or have gone back.
    """
    return (
        stamp
        if stamp > revision
        else int(session.call(script(_AFTER, [session.keys.state], revision)))
    )
