"""The text behind item and type keys. A bucket holds that of its own histories."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise

import numpy as np

from headrace.arrays import Array, Keys, Longs
from headrace.errors import HeadraceError
from headrace.store.redis.keys import Bucket, KeyNames
from headrace.store.redis.session import STEP, Command, Session, pages


def name_commands(
    keys: KeyNames,
    names: Mapping[int, str | bytes],
    users: Sequence[str],
    owners: Array,
    *columns: Keys,
) -> Iterator[Command]:
    """Store the names in `columns`, whose rows belong to the users at the places `owners`."""
    by_bucket = {keys.buckets[0]: names}
    if len(keys.buckets) > 1:
        numbers = np.array(keys.numbers(users), np.uint8)[owners]
        rows = np.column_stack(columns)[np.argsort(numbers, kind="stable")]
        stops = np.bincount(numbers, minlength=len(keys.buckets)).cumsum().tolist()
        for bucket, (start, stop) in zip(keys.buckets, pairwise([0, *stops]), strict=True):
            used = set(rows[start:stop].ravel().tolist())
            by_bucket[bucket] = {key: names[key] for key in used if key in names}
    for bucket, own in by_bucket.items():
        for page in pages(own.items()):
            yield ("HSET", bucket.names, *chain.from_iterable(page))


def read_names(
    session: Session, users: Sequence[str], offsets: Longs, *columns: Keys
) -> dict[int, str]:
    """The names in `columns`, of which user `u` has the rows `offsets[u]:offsets[u + 1]`."""
    buckets = session.keys.buckets
    if len(buckets) == 1:
        wanted = np.unique(np.concatenate(list(map(np.unique, columns))))
        return names_in_any_bucket(session, wanted.tolist())
    # Each name is read from one bucket: that of the first user who has it.
    numbers = np.repeat(np.array(session.keys.numbers(users), np.uint8), np.diff(offsets))
    wanted, rows = np.unique(np.concatenate(columns), return_index=True)
    homes = np.tile(numbers, len(columns))[rows]
    asked = [(buckets[at], wanted[homes == at].tolist()) for at in np.unique(homes)]
    return _read(session, asked, len(wanted))


def names_in_any_bucket(session: Session, wanted: list[int]) -> dict[int, str]:
    """`wanted` has each key once."""
    return _read(session, [(bucket, wanted) for bucket in session.keys.buckets], len(wanted))


def _read(session: Session, asked: list[tuple[Bucket, list[int]]], count: int) -> dict[int, str]:
    names: dict[int, str] = {}
    for start in range(0, max((len(some) for _, some in asked), default=0), STEP):
        step = [(bucket, page) for bucket, some in asked if (page := some[start : start + STEP])]
        commands: list[Command] = [("HMGET", bucket.names, *page) for bucket, page in step]
        replies = session.pipeline(*commands)
        found = zip(chain(*(page for _, page in step)), chain(*replies), strict=True)
        names.update({key: text.decode() for key, text in found if text is not None})
    if len(names) < count:
        lacking = next(bucket for bucket, some in asked if not names.keys() >= set(some))
        raise HeadraceError(
            f"the Redis key {lacking.names} lacks item ids that histories hold; "
            "restore it, or import the events again"
        )
    return names
