"""Giving every event back."""

from typing import BinaryIO

from headrace.events.encoding import json_records
from headrace.store.store import Store


def export_events(store: Store, out: BinaryIO) -> int:
    """Writes JSON Lines that `import` reads back exactly, and returns how many."""
    count = 0
    for events in store.histories.events():
        out.write(b"\n".join([*json_records(events), b""]))
        count += len(events)
    return count
