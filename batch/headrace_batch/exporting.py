"""Giving every event and every link back."""

from typing import BinaryIO

from headrace.events.batch import InputRows
from headrace.events.cells.values import LINK
from headrace.events.export import json_records
from headrace.events.records import read_records
from headrace.settings.events import EventSettings
from headrace.store.redis.session import STEP
from headrace.store.store import Store


def export_events(store: Store, out: BinaryIO) -> int:
    """Writes JSON Lines that `import` reads back exactly, and returns how many."""
    count = 0
    for events in store.histories.events():
        _write(events, out)
        count += len(events)
    return count


def export_links(store: Store, out: BinaryIO) -> None:
    """As JSON Lines too, which `import` reads if `identify_event` is set."""
    links = sorted(store.aliases.everything().items())
    reading = EventSettings(identify_event="identify")
    for start in range(0, len(links), STEP):
        # Dated 1970, so that an old export never links again an id that was forgotten since.
        records = [
            {"user": account, "item": alias, "event": LINK, "timestamp": 0}
            for alias, account in links[start : start + STEP]
        ]
        _write(read_records(records, reading).accepted, out)


def _write(events: InputRows, out: BinaryIO) -> None:
    out.write(b"\n".join([*json_records(events), b""]))
