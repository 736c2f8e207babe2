"""Which ids are one person. An alias points straight at its account, so there are no chains.

A linked id has a joint revision, which stands for the histories of all ids linked with it. Those
may lie in different buckets, where no one script could check them all. So whoever changes one, or
a link, afterwards raises each member's revision in that member's own bucket.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from headrace.errors import HeadraceError
from headrace.store.redis.clock import new_stamp
from headrace.store.redis.connection import Server
from headrace.store.redis.keys import gathered
from headrace.store.redis.session import Argument, Command, Session, pages, scan_hash, script
from headrace.store.users.credits import MARK_DUE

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


# KEYS: the joint revisions, the credit records, the users who are due, each user's list.
# ARGV: the revision (0: the users are linked no more), whether to drop lists, each user.
_RAISE = f"""#!lua flags=allow-oom{MARK_DUE}
local revision = tonumber(ARGV[1])
for at = 2, #ARGV - 1 do
  local user = ARGV[at + 1]
  if revision == 0 then
    redis.call('HDEL', KEYS[1], user)
  elseif tonumber(redis.call('HGET', KEYS[1], user) or 0) < revision then
    redis.call('HSET', KEYS[1], user, ARGV[1])
  end
  if ARGV[2] == '1' then
    redis.call('DEL', KEYS[at + 2])
    -- No worker has this change in hand, so nobody is about to credit the user again.
    if redis.call('HEXISTS', KEYS[2], user) == 1 then mark_due(KEYS[3], user) end
  end
end
"""


def renew(
    session: Session, users: Sequence[str], drop_lists: bool
) -> tuple[dict[str, LinkedIds], int]:
    """Gives the linked among `users` a new joint revision. Returns their links and the revision.

    Unless their lists are dropped, the caller must publish one for every member.
    """
    raised: dict[str, LinkedIds] = {}
    revision, asked = 0, list(users)
    while True:
        # Taken first, so that a link which the look-up misses gets a later one.
        stamp = new_stamp(session)
        linked = find_linked(session, asked)
        if linked == raised:
            return linked, revision
        _drop_joint_revisions(session, [user for user in raised if user not in linked])
        _raise(session, list(linked), stamp, drop_lists or bool(raised))
        raised, revision, asked = linked, stamp, list(linked)


def _drop_joint_revisions(session: Session, users: Sequence[str]) -> None:
    """Drops the users' lists. From here on, each goes by the revision of its own history."""
    _raise(session, users, 0, drop_lists=True)


def drop_orphans(session: Session, users: Sequence[str]) -> None:
    """Removes revisions whose links are gone, which would refuse their users' lists for ever.

    A cluster leaves such revisions when the links, or one bucket, go back alone.
    """
    if joint := list(read_revisions(session, users)):
        linked = find_linked(session, joint)
        if orphans := [user for user in joint if user not in linked]:
            _drop_joint_revisions(session, orphans)
            renew(session, orphans, drop_lists=True)  # One may have been linked meanwhile.


def read_revisions(session: Session, users: Sequence[str]) -> dict[str, int]:
    groups = session.keys.groups(users)
    asked = (("HMGET", group.bucket.joint_revisions, *group.users) for group in groups)
    found = gathered(groups, session.pipeline(*asked))
    return {user: int(revision) for user, revision in zip(users, found, strict=True) if revision}


def _raise(session: Session, users: Sequence[str], revision: int, drop_lists: bool) -> None:
    for page in pages(users):
        commands = []
        for bucket, some, _ in session.keys.groups(page):
            touched = [bucket.joint_revisions, bucket.credits, bucket.credits_due]
            touched += map(bucket.list.__add__, some)
            commands.append(script(_RAISE, touched, revision, int(drop_lists), *some))
        session.pipeline(*commands)


class Aliases:
    def __init__(self, server: Server) -> None:
        self._server, self._keys = server, server.keys

    def link(self, alias: str, user: str) -> str:
        """Returns the account that `alias` ends up with: its first link wins. Safe to redo.

        The lists that a new link outdates are dropped.
        """
        with self._server.session() as session:
            if not (linked := add_links(session, [(alias, user)])[0]):
                raise HeadraceError(
                    f"user {user!r} would have more than {MAX_ALIASES} aliases, so {alias!r} is "
                    "not linked; send its events under the user's own id"
                )
            account: str = linked[0].decode()
            # An earlier try may have been cut short between the link and this.
            if linked[1] or len(read_revisions(session, [alias, account])) < 2:
                renew(session, [alias], drop_lists=True)
        return account

    def linked_ids(self, user: str) -> LinkedIds:
        """The user's account and its aliases; just the user, if there are none."""
        with self._server.session() as session:
            return find_linked(session, [user]).get(user, (user,))

    def count(self) -> int:
        return int(self._server.call(("HLEN", self._keys.accounts)))

    def everything(self) -> dict[str, str]:
        """Each alias's account."""
        with self._server.session() as session:
            pages = scan_hash(session, self._keys.accounts)
            return {alias.decode(): account.decode() for page in pages for alias, account in page}


def unlink(session: Session, aliases: Sequence[str], account: str | None = None) -> None:
    """Removes the links of `aliases`, and their lists. Name their `account` if it is to stay."""
    members = [*aliases, account] if account else aliases
    # First, because a retry finds no members once the links are gone. Then again, in case a
    # worker has raised a revision in between.
    _drop_joint_revisions(session, members)
    session.call(_script(session, _UNLINK, *aliases))
    _drop_joint_revisions(session, members)
    if account:
        renew(session, [account], drop_lists=True)
