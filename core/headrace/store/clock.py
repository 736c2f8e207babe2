"""Stamps: Unix microseconds by Redis's clock, strictly increasing and never reused."""

from headrace.store.keys import KeyNames
from headrace.store.server import Command, script

NEXT_STAMP = """
local function next_stamp(state)
  local now = redis.call('TIME')
  local last = tonumber(redis.call('HGET', state, 'stamp') or 0)
  local stamp = math.max(now[1] * 1000000 + now[2], last + 1)
  redis.call('HSET', state, 'stamp', string.format('%.0f', stamp))
  return stamp
end
"""


def take_stamp(keys: KeyNames) -> Command:
    return script(f"#!lua{NEXT_STAMP}return next_stamp(KEYS[1])", [keys.state])


def erasure_stamp(keys: KeyNames) -> Command:
    """Works on a full Redis too: erasing is a way to make room."""
    return script(f"#!lua flags=allow-oom{NEXT_STAMP}return next_stamp(KEYS[1])", [keys.state])
