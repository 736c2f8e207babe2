"""Which ids are one person. An alias points straight at its account, so there are no chains."""

from collections.abc import Sequence

import msgspec

from headrace.store.redis.connection import Command, Session, script
from headrace.store.redis.keys import KeyNames
from headrace.store.redis.session import STEP

MAX_ALIASES = 64

LinkedIds = tuple[str, ...]
"""An account, and then its aliases."""

# KEYS: each alias's account, each account's aliases.
_LINKS = """
local function account_of(user) return redis.call('HGET', KEYS[1], user) or user end
local function aliases_of(account)
  local packed = redis.call('HGET', KEYS[2], account)
  return packed and cmsgpack.unpack(packed) or {}
end
"""

# ARGV: the alias, the user, the most aliases.
# Returns the alias's account and whether the link is new, or nil if the account is full.
_LINK = f"""#!lua{_LINKS}
local alias, account = ARGV[1], account_of(ARGV[2])
if alias == account or account_of(alias) ~= alias then return {{account_of(alias), 0}} end
local aliases, moving = aliases_of(account), aliases_of(alias)
table.insert(moving, alias)
if #aliases + #moving > tonumber(ARGV[3]) then return false end
for _, each in ipairs(moving) do
  redis.call('HSET', KEYS[1], each, account)
  table.insert(aliases, each)
end
redis.call('HDEL', KEYS[2], alias)
redis.call('HSET', KEYS[2], account, cmsgpack.pack(aliases))
return {{account, 1}}
"""

# ARGV: the aliases.
_UNLINK = f"""#!lua flags=allow-oom{_LINKS}
for _, alias in ipairs(ARGV) do
  local account, rest = account_of(alias), {{}}
  if redis.call('HDEL', KEYS[1], alias) == 1 then
    for _, each in ipairs(aliases_of(account)) do
      if each ~= alias then table.insert(rest, each) end
    end
    if #rest == 0 then redis.call('HDEL', KEYS[2], account)
    else redis.call('HSET', KEYS[2], account, cmsgpack.pack(rest)) end
  end
end
"""

# ARGV: users. Returns the account and the packed aliases of each who is linked.
_FIND = f"""#!lua flags=no-writes{_LINKS}
local found = {{}}
for _, user in ipairs(ARGV) do
  local account = account_of(user)
  local packed = redis.call('HGET', KEYS[2], account)
  if packed then table.insert(found, {{account, packed}}) end
end
return found
"""


def any_links_command(keys: KeyNames) -> Command:
    return ("EXISTS", keys.aliases)


def link_command(keys: KeyNames, alias: str, user: str) -> Command:
    return script(_LINK, [keys.accounts, keys.aliases], alias, user, MAX_ALIASES)


def unlink_command(keys: KeyNames, aliases: Sequence[str]) -> Command:
    return script(_UNLINK, [keys.accounts, keys.aliases], *aliases)


def find_linked(session: Session, keys: KeyNames, users: Sequence[str]) -> dict[str, LinkedIds]:
    """By member, for those of `users` who are linked and for all whom they are linked with."""
    linked: dict[str, LinkedIds] = {}
    for start in range(0, len(users), STEP):
        command = script(_FIND, [keys.accounts, keys.aliases], *users[start : start + STEP])
        for account, packed in session.call(command):
            linked_ids = (account.decode(), *msgspec.msgpack.decode(packed))
            linked |= dict.fromkeys(linked_ids, linked_ids)
    return linked
