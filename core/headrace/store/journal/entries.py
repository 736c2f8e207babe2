"""What every kind of entry shares."""

from dataclasses import dataclass, field

from headrace.settings import Settings
from headrace.store.store import Store

JournalEntry = tuple[str, bytes | None]
"""A key and its value. None withdraws the key's earlier entries."""


@dataclass(slots=True)
class Recovery:
    """One application of entries to a store."""

    store: Store
    settings: Settings
    torn: bool = False
    """Part of a cluster went back alone, so half of a write may be there and look whole."""
    relisted: list[str] = field(default_factory=list)
    """The users whose stored lists it changed or dropped."""
    corrections: list[JournalEntry] = field(default_factory=list)
    """What must follow the entries that it found outdated, or compaction would keep those."""
