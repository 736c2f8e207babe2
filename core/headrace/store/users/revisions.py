"""The revision of a linked id, which stands for the histories of all ids linked with it.

Those histories may lie in different buckets, where no one script could check them all. So whoever
changes one, or a link, afterwards raises each member's revision in that member's own bucket.
"""

from collections.abc import Sequence

from headrace.store.redis.clock import erasure_stamp
from headrace.store.redis.keys import gathered
from headrace.store.redis.session import Session, pages, script
from headrace.store.users.links import LinkedIds, find_linked

# KEYS: the joint revisions, each user's list.
# ARGV: the revision (0: the users are linked no more), whether to drop lists, each user.
_RAISE = """#!lua flags=allow-oom
local revision = tonumber(ARGV[1])
for at = 2, #KEYS do
  local user = ARGV[at + 1]
  if revision == 0 then
    redis.call('HDEL', KEYS[1], user)
  elseif tonumber(redis.call('HGET', KEYS[1], user) or 0) < revision then
    redis.call('HSET', KEYS[1], user, ARGV[1])
  end
  if ARGV[2] == '1' then redis.call('DEL', KEYS[at]) end
end
"""


def renew(
    session: Session, users: Sequence[str], drop_lists: bool
) -> tuple[dict[str, LinkedIds], int]:
    """Returns the users' linked ids, and the revision of what is read of them from now on.

    Unless their lists are dropped, the caller must publish one for every member.
    """
    raised: dict[str, LinkedIds] = {}
    revision, asked = 0, list(users)
    while True:
        # Taken first, so that a link which the look-up misses gets a later one.
        stamp = session.call(erasure_stamp(session.keys))
        linked = find_linked(session, asked)
        if linked == raised:
            return linked, revision
        part(session, [user for user in raised if user not in linked])
        _raise(session, list(linked), stamp, drop_lists or bool(raised))
        raised, revision, asked = linked, stamp, list(linked)


def part(session: Session, users: Sequence[str]) -> None:
    """Drops the users' lists. From here on, each goes by the revision of its own history."""
    _raise(session, users, 0, drop_lists=True)


def drop_orphans(session: Session, users: Sequence[str]) -> None:
    """Removes revisions whose links are gone, which would refuse their users' lists for ever.

    A cluster leaves such revisions when the links, or one bucket, go back alone.
    """
    if joint := list(read_revisions(session, users)):
        linked = find_linked(session, joint)
        if orphans := [user for user in joint if user not in linked]:
            part(session, orphans)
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
            touched = [bucket.joint_revisions, *map(bucket.list.__add__, some)]
            commands.append(script(_RAISE, touched, revision, int(drop_lists), *some))
        session.pipeline(*commands)
