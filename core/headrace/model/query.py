"""What a caller asks of one list."""

from typing import NamedTuple


class Query(NamedTuple):
    k: int = 10
    categories: tuple[str, ...] = ()
    """An item must be in one of them."""
    attributes: tuple[tuple[str, str], ...] = ()
    """Names and values. An item must have, for every name, one of the values given for it."""
    exclude: tuple[str, ...] = ()
    shown: tuple[int, ...] = ()
    """The keys of earlier pages' items. They and their groups stay out."""
    candidates: tuple[str, ...] | None = None
    """If given, only these are ranked. Those that the engine does not know come last."""
    per_category: int | None = None
    """The most items of one category; the setting if None."""
    explore: bool = False
    unverified: bool = False
    """Whether it may hold ids that could be invented, as the ranker's examples do."""


class Reasons(NamedTuple):
    """Why an entry is in its list."""

    signals: dict[str, float]
    """Each signal's part of the score."""
    because: list[tuple[str, float]]
    """The user's own items that did most for it, and how much."""
