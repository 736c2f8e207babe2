"""Which ids are one person. An alias points straight at its account, so there are no chains."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from headrace.store.redis.session import Argument, Command, Session, pages, script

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


def add_links(session: Session, pairs: Iterable[Sequence[str]]) -> list[Any]:
    """Each pair is an alias and a user."""
    return session.pipeline(*(_script(session, _LINK, *pair, MAX_ALIASES) for pair in pairs))


def remove_links(session: Session, aliases: Sequence[str]) -> None:
    session.call(_script(session, _UNLINK, *aliases))


def find_linked(session: Session, users: Sequence[str]) -> dict[str, LinkedIds]:
    """By member, for those of `users` who are linked and for all whom they are linked with."""
    linked: dict[str, LinkedIds] = {}
    for page in pages(users):
        for account, packed in session.call(_script(session, _FIND, *page)):
            linked_ids = (account.decode(), *msgspec.msgpack.decode(packed))
            linked |= dict.fromkeys(linked_ids, linked_ids)
    return linked


def _script(session: Session, source: str, *arguments: Argument) -> Command:
    return script(source, [session.keys.accounts, session.keys.aliases], *arguments)
