"""Top-k lists, as columns."""

from dataclasses import dataclass
from typing import NamedTuple

from headrace.arrays import Bytes, Floats, Ints

SOURCES = ("personal", "trending")
"""`trending` is the fallback, for a user with no usable history."""
PERSONAL, TRENDING = range(2)


class Entry(NamedTuple):
    item: str
    score: float


@dataclass(frozen=True, slots=True)
class Lists:
    """User `u`'s list is `rows[u, :lengths[u]]`, best first."""

    rows: Ints
    """Positions in `names`."""
    scores: Floats
    lengths: Ints
    sources: Bytes
    """Positions in `SOURCES`."""
    names: list[str]
    """The engine's own list of item ids. It only ever grows."""

    def __len__(self) -> int:
        return len(self.lengths)

    def entries(self, user: int) -> list[Entry]:
        length = self.lengths[user]
        rows, scores = self.rows[user, :length].tolist(), self.scores[user, :length].tolist()
        return [Entry(self.names[row], score) for row, score in zip(rows, scores, strict=True)]
