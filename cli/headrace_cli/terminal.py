"""Results go to stdout; warnings and progress go to stderr. Neither reads text as markup."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from rich.console import Console
from rich.table import Table as RichTable

from headrace.reports.table import Estimate, Table

_MOST_COLUMNS_WITH_INTERVALS = 3


def printable(text: str) -> str:
    r"""One line with nothing that a terminal would act on, or that its encoding lacks.

    >>> print(printable("café\x1b[2J\n"))
    café\x1b[2J\n
    """
    line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
    return line.encode(out.encoding, "backslashreplace").decode(out.encoding)


out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)
if not out.is_terminal:
    out.width = 10_000  # A pipe gets each row of a table as one line.


def say(text: str = "", style: str | None = None) -> None:
    out.print(printable(text), style=style, soft_wrap=True)


def warn(text: str) -> None:
    err.print(printable(text), style="yellow", soft_wrap=True)


def show_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value)))


def show_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    table = RichTable(*header, box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    for column in table.columns:
        column.overflow = "fold"
    with out.capture() as drawn:
        out.print(table)
    lines = drawn.get().splitlines()  # rich pads every line to the longest one.
    out.file.writelines(f"{line.rstrip()}\n" for line in lines)


def show_report(tables: Iterable[Table]) -> None:
    """Confidence intervals are left out of a table that has too many columns to fit them."""
    for table in tables:
        fits = len(table.header) <= _MOST_COLUMNS_WITH_INTERVALS
        rows = [
            [cell.value if isinstance(cell, Estimate) and not fits else cell for cell in row]
            for row in table.rows
        ]
        say()
        say(table.title, "bold")
        show_table(rows, table.header)
        for note in table.notes:
            say(note)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with (done, total). Shows nothing unless stderr is a terminal."""
    from rich import progress  # It would slow down `headrace --help`.

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=err,
        transient=True,
        redirect_stdout=False,
        disable=not err.is_terminal,
    ) as bar:
        task = bar.add_task(printable(label), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
