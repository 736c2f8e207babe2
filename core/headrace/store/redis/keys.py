"""The name of every Redis key, and the bucket that a user's keys are in."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from zlib import crc32

if TYPE_CHECKING:
    from headrace.arrays import Longs

CLUSTER_BUCKETS = 64
"""A store made on a cluster spreads its users over this many. One made on a single Redis has 1."""

Value = TypeVar("Value")


class Bucket:
    """Keys with the same text in braces share a cluster slot, so one script may touch them."""

    def __init__(self, stem: str) -> None:
        self.stem = stem

        # A user's id follows these.
        self.history = stem + "history:"
        self.list = stem + "list:"

        self.names = stem + "names"
        self.active = stem + "active"
        self.erasure_records = stem + "marks"
        self.erasures = stem + "erasures"
        self.joint_revisions = stem + "joint-revisions"
        self.watermarks = stem + "watermarks"
        self.list_promotion = stem + "list-promotion"
        self.credits = stem + "credits"
        self.credits_due = stem + "credits-due"
        self.sweep = stem + "sweep"
        self.sweep_pages = stem + "sweep-pages"


class BucketUsers(NamedTuple):
    """Those of a call's users who share a bucket."""

    bucket: Bucket
    users: Sequence[str]
    places: Sequence[int]

    def pick(self, by_place: Sequence[Value]) -> Sequence[Value]:
        whole = len(self.places) == len(by_place)
        return by_place if whole else [by_place[at] for at in self.places]

    def take(self, by_place: "Longs") -> "Longs":
        return by_place if len(self.places) == len(by_place) else by_place.take(self.places)


def gathered(groups: Sequence[BucketUsers], replies: Iterable[list[Any]]) -> list[Any]:
    """From a list for each group to one list, in the order of the call's users."""
    if len(groups) == 1:
        return next(iter(replies))
    found: list[Any] = [None] * sum(len(group.places) for group in groups)
    for group, reply in zip(groups, replies, strict=True):
        for at, value in zip(group.places, reply, strict=True):
            found[at] = value
    return found


def placed(groups: Sequence[BucketUsers], replies: Iterable[list[int]]) -> list[int]:
    """From places within each group to places among the call's users."""
    pairs = zip(groups, replies, strict=True)
    return sorted(group.places[at] for group, some in pairs for at in some)


class KeyNames:
    def __init__(self, prefix: str, buckets: int = 1) -> None:
        self.buckets = [Bucket(f"{prefix}:{{{number}}}:") for number in range(buckets)]
        first, meta = self.buckets[0].stem, f"{prefix}:{{meta}}:"

        self.stems = [*(bucket.stem for bucket in self.buckets), meta]
        """Every key of this store starts with one of these, and no key of another store does."""
        self.watermarks = [bucket.watermarks for bucket in self.buckets]
        """One for each hash tag, `meta` included, since a cluster may lose one tag's data alone."""
        if buckets > 1:
            self.watermarks.append(meta + "watermarks")

        self.dead_letters = first + "dead-letters"
        self.dead_letter_order = first + "dead-letter-order"
        self.dead_letter_totals = first + "dead-letter-totals"

        self.blob = meta + "blob:"
        """A blob's id follows."""
        self.receipt = meta + "receipt:"
        """A hash of the request follows."""
        self.cursor = meta + "cursor:"
        """A random name follows."""
        self.format = meta + "format"
        self.state = meta + "state"
        self.trail = meta + "trail"
        self.catalog = meta + "catalog"
        self.catalog_changes = meta + "catalog-changes"
        self.catalog_stamps = meta + "catalog-stamps"
        self.placements = meta + "placements"
        self.worker = meta + "worker:"
        """A worker's name in its consumer group follows."""
        self.accounts = meta + "accounts"
        self.aliases = meta + "aliases"
        self.outcomes = meta + "outcomes"
        """The counts of lists for all time. With a colon, it starts the other keys of outcomes."""
        self.outcome_rows = meta + "outcomes:rows"
        self.crediting = meta + "outcomes:crediting"
        self.earlier_experiments = meta + "outcomes:experiments"
        self.refit_lock = meta + "refit-lock"
        self.checkpoint_lease = meta + "checkpoint-lease"
        self.monitoring = meta + "monitoring:"
        """Starts the keys behind the fleet's metrics, which no backup holds."""

    def numbers(self, users: Iterable[str]) -> list[int]:
        """Each user's bucket."""
        count = len(self.buckets)
        return [checksum % count for checksum in map(crc32, map(str.encode, users))]

    def of(self, user: str) -> Bucket:
        return self.buckets[self.numbers([user])[0]]

    def groups(self, users: Sequence[str]) -> list[BucketUsers]:
        """The users by bucket. A bucket that has none of them is left out."""
        if len(self.buckets) == 1:
            return [BucketUsers(self.buckets[0], users, range(len(users)))] if users else []
        places: dict[int, list[int]] = {}
        for at, number in enumerate(self.numbers(users)):
            places.setdefault(number, []).append(at)
        return [
            BucketUsers(self.buckets[number], [users[at] for at in some], some)
            for number, some in places.items()
        ]
