"""The count of a file's rows that were skipped, since their type carries no item."""

from collections import Counter
from dataclasses import dataclass, field

FIRST_ROWS = 10
"""How many records a dry run shows."""
REFUSALS_KEPT = 100
_TYPES_NAMED = 1000


@dataclass(slots=True)
class Skips:
    by_type: Counter[str] = field(default_factory=Counter)
    lines: dict[int, str] = field(default_factory=dict)
    """The type on each of the first skipped lines, and on the first line of every type."""

    def __len__(self) -> int:
        return self.by_type.total()

    def add(self, line: int, kind: str) -> None:
        if kind not in self.by_type and len(self.by_type) >= _TYPES_NAMED:
            kind = "(other types)"
        if kind not in self.by_type or len(self.lines) < FIRST_ROWS:
            self.lines[line] = kind
        self.by_type[kind] += 1
