"""Stored lists: one JSON string a user, which never replaces a newer one."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from headrace.arrays import Bools, Longs, name_key
from headrace.data.lists import Lists
from headrace.store.lists.documents import Labels, StoredList, decode_list
from headrace.store.redis.connection import Server
from headrace.store.redis.keys import BucketUsers, gathered, placed
from headrace.store.redis.session import (
    Argument,
    Command,
    history_revisions,
    if_holds,
    scan_hash,
    scan_users,
    script,
)
from headrace.store.users.aliases import drop_orphans, read_revisions

if TYPE_CHECKING:
    from headrace.store.histories.snapshot import Snapshot
    from headrace.store.lists.encode import ListEncoder

_LEAST_USERS_A_SCRIPT = 16
"""A script costs as much as a few users do, so with many buckets lists are sent in larger runs."""

# KEYS: the highest promotion that has published, the joint revisions, each user's history,
# each user's list.
# ARGV: the promotion, the lists' lifetime, the revisions that were read, where in a list's key its
# user starts, each user's list. A remake adds the head of each list that it replaces, or for one
# that is missing, its lifetime.
# Returns the users whose list was not stored.
_PUBLISH = r"""#!lua
local promotion, lifetime, revisions, users = tonumber(ARGV[1]), ARGV[2], ARGV[3], #ARGV[3] / 8
local KEYS, ARGV, call, sub, refused = KEYS, ARGV, redis.call, string.sub, {}
local is_remake = lifetime == ''
local any_linked = call('EXISTS', KEYS[2]) == 1
local highest = tonumber(call('GET', KEYS[1]) or 0)
if promotion > highest then call('SET', KEYS[1], ARGV[1]) end

-- A newer history wins even under an older promotion: the stored list may hold a seen item.
local function outranked(key, list)
  local head = '^{"revision":(%d+),"promotion":(%d+)'
  local revision, stored_promotion = string.match(call('GETRANGE', key, 0, 63), head)
  return revision == string.match(list, head) and tonumber(stored_promotion) > promotion
end

local function replace(key, list, old)
  if tonumber(old) then return call('SET', key, list, 'NX', 'PX', old) end
  return call('GETRANGE', key, 0, #old - 1) == old and call('SET', key, list, 'XX', 'KEEPTTL')
end

for user = 1, users do
  local key, list = KEYS[2 + users + user], ARGV[4 + user]
  local joint = any_linked and call('HGET', KEYS[2], sub(key, ARGV[4]))
  local revision = joint and struct.pack('<i8', tonumber(joint))
    or call('GETRANGE', KEYS[2 + user], '-8', '-1')
  -- No revision equals that of an empty history, so a forgotten user never gets a list.
  local stored = revision == sub(revisions, 8 * user - 7, 8 * user)
    and not (promotion < highest and outranked(key, list))
  if stored and is_remake then stored = replace(key, list, ARGV[4 + users + user])
  elseif stored then call('SET', key, list, 'PX', lifetime) end
  if not stored then refused[#refused + 1] = user - 1 end
end
return refused
"""


class Published(NamedTuple):
    payloads: list[bytes]
    stored: Bools
    """False where the history is empty, has moved on, or has a list from a later promotion."""


class StoredLists:
    def __init__(self, server: Server, ttl_days: float) -> None:
        self._server, self._keys = server, server.keys
        self._lifetime_ms = max(1, round(ttl_days * 86_400_000))

    @cached_property
    def encoder(self) -> "ListEncoder":
        # Imported on first use: it brings in numba, which a reader of lists need not wait for.
        from headrace.store.lists.encode import ListEncoder

        return ListEncoder()

    def publish(
        self,
        snapshot: "Snapshot",
        lists: Lists,
        generation: int | None,
        promotion: int,
        ready: Iterable[slice] | None = None,
        labels: Labels | None = None,
    ) -> Published:
        """Stores the lists that were made from `snapshot`, except those already outdated.

        `ready` gives the users in order, a run at a time, for lists that are still being made.
        Redis stores some while the next are ranked and encoded.
        """
        keys, start = self._keys, 0
        least = _LEAST_USERS_A_SCRIPT * (len(keys.buckets) - 1)
        sent: list[tuple[int, BucketUsers]] = []
        model, seconds = (generation, promotion), snapshot.now // 1_000_000
        payloads: list[bytes] = []
        stored = np.ones(len(lists), np.bool_)
        with self._server.session() as session:
            for part in ready or [slice(0, len(lists))]:
                own = labels and labels._replace(arms=labels.arms[part])
                made = lists.part(part), snapshot.revisions[part], *model, own, seconds
                payloads += self.encoder.encode(*made)
                if len(payloads) < min(start + least, len(lists)):
                    continue
                run = slice(start, len(payloads))
                groups = keys.groups(snapshot.users[run])
                given = promotion, self._lifetime_ms, snapshot.revisions[run], payloads[run]
                session.send(*(_publish_command(group, *given) for group in groups))
                sent += [(start, group) for group in groups]
                start = run.stop
            refused = [
                first + group.places[at] for first, group in sent for at in session.receive()
            ]
            if refused:
                stored[refused] = False
                drop_orphans(session, [snapshot.users[at] for at in refused])
        return Published(payloads, stored)

    def replace(
        self,
        snapshot: "Snapshot",
        payloads: list[bytes],
        olds: Sequence[StoredList | None],
        promotion: int,
        anew: bool = False,
    ) -> Published:
        """As `publish`, but only in place of `olds`, and each expires when its old one would have.

        A list with no old one lives from its history's last change or, with `anew`, from now.
        """
        since = np.where(anew, 0, snapshot.now - snapshot.revisions).clip(0) // 1000
        lifetimes = (self._lifetime_ms - since).clip(1).tolist()
        heads = [old.head if old else own for old, own in zip(olds, lifetimes, strict=True)]
        groups, stored = self._keys.groups(snapshot.users), np.ones(len(olds), np.bool_)
        given = promotion, "", snapshot.revisions, payloads
        commands = (_publish_command(group, *given, *group.pick(heads)) for group in groups)
        stored[placed(groups, self._server.pipeline(*commands))] = False
        return Published(payloads, stored)

    def recently_active(self, users: list[str], seconds: int) -> list[str]:
        """Those who should still have a list, since their history changed within its lifetime."""
        with self._server.session() as session:
            revisions = history_revisions(session, users) | read_revisions(session, users)
        since = max(1000 * (1000 * (seconds + 1) - self._lifetime_ms), 0)
        return [user for user in users if revisions[user] > since]

    def users(self, listed: bool = True) -> Iterator[list[str]]:
        """Those who have a list, or else all who have a history or a link, some at a time."""
        keys = self._keys
        with self._server.session() as session:
            yield from scan_users(session, listed)
            for bucket in () if listed else keys.buckets:
                for rows in scan_hash(session, bucket.joint_revisions):
                    linked = [user.decode() for user, _ in rows]
                    known = session.pipeline(
                        *(("EXISTS", bucket.history + each) for each in linked)
                    )
                    yield [user for user, found in zip(linked, known, strict=True) if not found]

    def remove_items(self, items: Collection[int]) -> Iterator[list[str]]:
        """Takes these items out of every list. Yields, step by step, the users who had any."""
        unwanted, keys = set(items), self._keys
        for users in self.users() if unwanted else ():
            changed: list[str] = []
            while users:
                swaps = {
                    user: if_holds(payload, "SET", keys.of(user).list + user, shorter, "KEEPTTL")
                    for user, payload in zip(users, self.read(users), strict=True)
                    if payload and (shorter := _without(payload, unwanted))
                }
                replies = self._server.pipeline(*swaps.values())
                users = [user for user, reply in zip(swaps, replies, strict=True) if reply is None]
                changed += swaps
            yield changed

    def read(self, users: list[str]) -> list[bytes | None]:
        if not (groups := self._keys.groups(users)):
            return []
        asked = (("MGET", *map(group.bucket.list.__add__, group.users)) for group in groups)
        return gathered(groups, self._server.pipeline(*asked))


def _without(payload: bytes, unwanted: set[int]) -> bytes | None:
    """None if it has none of them. All else in the list keeps its bytes."""
    kept = [name_key(entry.item) not in unwanted for entry in decode_list(payload).items]
    if all(kept):
        return None
    fields = msgspec.json.decode(payload, type=dict[str, msgspec.Raw])
    entries = msgspec.json.decode(fields["items"], type=list[msgspec.Raw])
    return msgspec.json.encode({**fields, "items": list(compress(entries, kept))})


def _publish_command(
    group: BucketUsers,
    promotion: int,
    lifetime: int | str,
    revisions: Longs,
    payloads: list[bytes],
    *olds: Argument,
) -> Command:
    bucket, users = group.bucket, group.users
    touched = [
        bucket.list_promotion,
        bucket.joint_revisions,
        *map(bucket.history.__add__, users),
        *map(bucket.list.__add__, users),
    ]
    arguments = promotion, lifetime, group.take(revisions).tobytes(), len(bucket.list) + 1
    return script(_PUBLISH, touched, *arguments, *group.pick(payloads), *olds)
