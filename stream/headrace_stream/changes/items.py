"""Changing the catalogue, for the API, the command and the catalogue's topic alike."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from headrace.data.catalog import Listing
from headrace.events.edits import MAX_ATTRIBUTES, BadField, Edit
from headrace.store.catalog import StoredItem, pack
from headrace.store.journal import listings
from headrace.store.redis.clock import own_time
from headrace.store.redis.session import pages
from headrace_stream.changes.journal import Journal

NO_SUCH_ITEM = "the catalogue has no such item"


class Mode(Enum):
    REPLACE = auto()
    """Each edit describes the whole item."""
    MERGE = auto()
    """What an edit leaves out stays as it was."""
    PATCH = auto()
    """As `MERGE`, but the item must exist."""
    RECALL = auto()
    """Each edit sets only `recalled`, which no site's record can."""


class Change(NamedTuple):
    item: str
    edit: Edit | None
    """None removes the item."""
    record: tuple[int, int] | None = None
    """If it comes from the catalogue's topic: the record's time in microseconds, and its offset."""

    @property
    def hides(self) -> bool:
        fields = self.edit.fields if self.edit else {}
        return True in (fields.get("hidden"), fields.get("recalled"))


class Changed(NamedTuple):
    items: int
    refused: dict[int, BadField]
    """By their place among the changes."""


def change_items(
    journal: Journal, changes: Sequence[Change], mode: Mode, all_or_none: bool = False
) -> Changed:
    """Makes the changes in order. `all_or_none` holds for up to 1,000."""
    count, refused = 0, dict[int, BadField]()
    is_urgent = all(change.hides for change in changes)
    for page in pages(enumerate(changes)):
        with journal.changing(urgent=is_urgent):
            step = _Step(journal, dict(page), mode, all_or_none)
            items = list({change.item for _, change in page})
            count += journal.store.catalog.edit(items, step.decide, even_if_full=is_urgent)
            # Unchanged items too, so that a second try fills the journal after a failure.
            journal.append(listings.entries(step.written))
        refused |= step.refused
    return Changed(count, refused)


def set_recalled(journal: Journal, items: Sequence[str], recalled: bool) -> None:
    changes = [Change(item, Edit(item, {"recalled": recalled}, {})) for item in items]
    change_items(journal, changes, Mode.RECALL)


class _Step:
    """The changes that Redis takes in one write."""

    def __init__(
        self, journal: Journal, changes: dict[int, Change], mode: Mode, all_or_none: bool
    ) -> None:
        self._journal, self._changes = journal, changes
        self._mode, self._all_or_none = mode, all_or_none
        self.written: list[StoredItem] = []
        self.refused: dict[int, BadField] = {}

    def decide(self, found: dict[str, StoredItem]) -> list[StoredItem]:
        self._journal.confirm()
        now, written, self.refused = own_time(), dict[str, StoredItem](), {}
        for at, change in self._changes.items():
            old = written.get(change.item) or found[change.item]
            if _is_outdated(change, old):
                continue
            try:
                new = old._replace(packed=_packed(change, old.listing, self._mode, now / 1e6))
            except BadField as error:
                self.refused[at] = error
            else:
                written[change.item] = _stamped(new, change, now) if self._journal.is_kept else new
        self.written = [] if self.refused and self._all_or_none else list(written.values())
        return self.written


def _packed(change: Change, old: Listing | None, mode: Mode, seconds: float) -> bytes:
    """The item's listing after the change; empty if it has none."""
    if not (edit := change.edit):
        rest = old and old.after_removal(seconds)
        return pack(rest) if rest else b""
    if mode is Mode.RECALL:
        # An item that the catalogue lacks has a listing only for as long as it is recalled.
        absent = Listing(change.item, removed=True)
        new = replace(old or absent, **edit.fields)
        return b"" if new == absent else pack(new)
    if mode is Mode.PATCH and (not old or old.removed):
        raise BadField("item", f"{NO_SUCH_ITEM}; add it with POST")
    new = edit.in_place_of(old, seconds) if mode is Mode.REPLACE else edit.onto(old)
    if len(new.attributes) > max(MAX_ATTRIBUTES, len(old.attributes) if old else 0):
        raise BadField("attributes", f"it would have over {MAX_ATTRIBUTES} attributes; clear some")
    packed = pack(new)
    # An item that was stored before there was a limit can still be hidden.
    if len(packed) > listings.MOST_BYTES and (edit.fields, edit.attributes) != _ONLY_HIDING:
        raise BadField(
            "attributes",
            f"{change.item!r} would take {len(packed):,} bytes, and an item may take "
            f"{listings.MOST_BYTES:,}; shorten or clear some of its attributes",
        )
    return packed


_ONLY_HIDING: tuple[object, object] = {"hidden": True}, {}


def _is_outdated(change: Change, stored: StoredItem) -> bool:
    """A record that is read again must undo neither a later record, nor a command or the API.

    A record is later if its offset or its time is. Producers' clocks may differ, and offsets start
    again in a new topic.
    """
    if not change.record:
        return False
    time, offset = change.record
    was_read = time <= stored.record_time and offset <= stored.record_offset
    return was_read or time // 1000 < _edited(stored) // 1000  # Kafka keeps milliseconds.


def _stamped(stored: StoredItem, change: Change, now: int) -> StoredItem:
    stamp = max(now, stored.stamp + 1)
    if not change.record:
        return stored._replace(stamp=stamp, edited=now)
    time, offset = change.record
    newest = max(time, stored.record_time)
    return StoredItem(stored.item, stored.packed, stamp, _edited(stored), newest, offset)


def _edited(stored: StoredItem) -> int:
    return stored.stamp if stored.edited < 0 else stored.edited
