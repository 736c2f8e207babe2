"""Lists as columns, and their entries."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace.arrays import Bools, Bytes, Floats, Ints


class _Reasons(NamedTuple):
    signals: dict[str, float]
    """Each signal's part of the score."""
    because: list[tuple[str, float]]
    """The user's own items that did most for it, and how much."""


class Reasons(_Reasons):
    """Why an entry is in its list."""

    text = ""
    """The main reason in words, such as "popular now"."""
    is_personal = False
    """Whether the words tell of the user's history."""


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
    """The engine's own list of item ids, which only grows; another if a list has ids it lacks."""

    def __len__(self) -> int:
        return len(self.lengths)

    def entries(self, user: int) -> list[Entry]:
        rows, scores = self.columns(user)
        return [Entry(self.names[row], score) for row, score in zip(rows, scores, strict=True)]

    def columns(self, user: int) -> tuple[list[int], list[float]]:
        length = self.lengths[user]
        return self.rows[user, :length].tolist(), self.scores[user, :length].tolist()

    def filled(self) -> Bools:
        """By user and place: whether the list has an entry there."""
        return np.arange(self.rows.shape[1]) < self.lengths[:, None]

    def write(self, user: int, entries: dict[int, float]) -> None:
        """As many of these rows and their scores as there is room for."""
        length = self.lengths[user] = min(len(entries), self.rows.shape[1])
        self.rows[user, :length] = list(entries)[:length]
        self.scores[user, :length] = list(entries.values())[:length]

    def part(self, users: slice) -> "Lists":
        """A view of some users' lists."""
        columns = self.rows[users], self.scores[users], self.lengths[users], self.sources[users]
        return Lists(*columns, self.names)


def empty_lists(users: int, k: int, names: list[str]) -> Lists:
    rows, scores = np.zeros((users, k), np.int32), np.zeros((users, k), np.float32)
    return Lists(rows, scores, np.zeros(users, np.int32), np.zeros(users, np.uint8), names)
