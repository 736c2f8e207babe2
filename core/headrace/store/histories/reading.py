"""Reading histories' bytes from Redis."""

from collections.abc import Sequence
from typing import Any

from headrace.store.histories.codec import TRAILER, Records
from headrace.store.histories.long_cache import CacheLease
from headrace.store.redis.clock import TIME, time_from
from headrace.store.redis.keys import BucketUsers, gathered
from headrace.store.redis.session import STEP, Command, Session


def in_steps(groups: Sequence[BucketUsers]) -> list[BucketUsers]:
    """Groups that are short enough not to hold Redis for long."""
    return [
        BucketUsers(bucket, users[at : at + STEP], places[at : at + STEP])
        for bucket, users, places in groups
        for at in range(0, len(users), STEP)
    ]


def read_commands(groups: Sequence[BucketUsers]) -> list[Command]:
    return [("MGET", *map(group.bucket.history.__add__, group.users)) for group in groups]


def read_replies(
    groups: Sequence[BucketUsers], replies: Sequence[list[bytes | None]]
) -> list[bytes]:
    return [history or b"" for history in gathered(groups, replies)]


def read_whole(session: Session, users: Sequence[str]) -> Records:
    groups = session.keys.groups(users)
    *replies, time = session.pipeline(*read_commands(groups), TIME)
    return Records.decode(users, read_replies(groups, replies), time_from(session, time))


def read_short(
    session: Session, users: list[str], lease: CacheLease, *last: Command
) -> tuple[list[bytes], list[Any]]:
    """Each user's bytes, and the replies to `last`. Long histories go into `lease` instead."""
    while True:
        held = lease.places(users)
        unheld = [user for user in users if user not in lease.held] if held else users
        groups = in_steps(session.keys.groups(unheld))
        ends = [
            ("GETRANGE", session.keys.of(users[at]).history + users[at], history.size - TRAILER, -1)
            for at, history in held.items()
        ]
        *replies, time = session.pipeline(*read_commands(groups), *ends, *last, TIME)
        lease.now = time_from(session, time)
        first, stop = len(groups), len(groups) + len(ends)
        replies, tails, answers = replies[:first], replies[first:stop], replies[stop:]
        stored, current = read_replies(groups, replies), True
        for (at, history), tail in zip(held.items(), tails, strict=True):
            stored.insert(at, tail[TRAILER:])
            if not tail.startswith(history.trailer):  # Redis was rewound, or events erased.
                del lease.held[users[at]]
                current = False
        if current:
            lease.absorb(users, stored)
            return stored, answers
