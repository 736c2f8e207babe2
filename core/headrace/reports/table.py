"""A table of a report. The terminal and the HTML page each draw it in their own way."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

Rows = Iterator[tuple[str, str]]
"""A table with no header, in which each row is a label and its text."""


class Estimate(NamedTuple):
    """A figure and its confidence interval, both as text."""

    value: str
    interval: str

    def __str__(self) -> str:
        return f"{self.value} ({self.interval})"


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Estimate]]
    """Each begins with its label."""
    notes: Sequence[str] = ()
